//go:build interop

package verbs

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/roced/roced/test/testbed"
)

// condaPrefix returns an environment that .ci/conda made. Its programs have DT_RPATH and are built for glibc 2.17.
func condaPrefix(t *testing.T, name string) string {
	t.Helper()
	root := os.Getenv("ROCED_TEST_CONDA")
	if root == "" {
		t.Skip("ROCED_TEST_CONDA is not set to a directory that .ci/conda has filled")
	}
	return filepath.Join(root, name)
}

func TestCondaProviders(t *testing.T) {
	for _, name := range []string{"rdma-core-53", "newest"} {
		libraries := filepath.Join(condaPrefix(t, name), "lib")
		coverExports(t, libraries)
		r := newHost(t).MemoryRunner()
		loading := compile(t, "cc", r.Directory, "loading", "loading.c")
		for _, provider := range []string{"libmlx5.so.1", "libefa.so.1"} {
			contains(t, r.Run(loading, filepath.Join(libraries, provider)), "found roced0")
		}
	}
}

func TestCondaPrograms(t *testing.T) {
	bin := filepath.Join(condaPrefix(t, "newest"), "bin") + "/"
	a, _, daemons := betweenDaemons(t, testbed.Options{MTU: 4200, Offloads: true})
	contains(t, a.server.Run(bin+"ibv_devinfo", "-v"), "roced0", "PORT_ACTIVE")
	moves := func(packets uint64, play func()) {
		t.Helper()
		before := daemons[0].Status().Counters.RxPackets
		play()
		if c := daemons[0].Status().Counters; c.RxPackets-before < packets || c.ICRCErrors != 0 {
			t.Errorf("from %d packets, the counters became %+v", before, c)
		}
	}
	moves(20*60000/4096, func() {
		a.play(t, cmPair{server: bin + "rping -s -V -C 20 -S 60000 -a ::", client: bin + "rping -c -V -v -C 20 -S 60000 -a HOST", report: "rdma-ping-19: "})
	})

	a.server.Env = []string{"UCX_TLS=rc_verbs,ud_verbs", "UCX_SOCKADDR_TLS_PRIORITY=rdmacm"}
	a.client.Env = a.server.Env
	moves(100*65536/4096, func() {
		a.playOverTCP(t, 13337, cmPair{server: bin + "ucx_perftest", client: bin + "ucx_perftest HOST -s 65536 -n 100 -w 10 -t tag_bw", report: `Final: +100 `})
	})
	moves(100, func() { // ucx_perftest checks no data, and this does
		server := startLine(t, a.server, bin+"io_demo -q -d 1:300000", a.address)
		defer server.Kill()
		server.Await("a listener", a.listens)
		report := startLine(t, a.client, bin+"io_demo -q -d 1:300000 -o read,write -i 100 -w 4 HOST", a.address).Succeed()
		contains(t, report, "Client exit with status 'OK'")
	})
}

func TestCondaOpenMPI(t *testing.T) {
	prefix := condaPrefix(t, "newest")
	mpirun := prefix + "/bin/mpirun" + openMPIAnywhere
	flags := []string{"-I" + prefix + "/include", "-L" + prefix + "/lib", "-lmpi", "-Wl,--disable-new-dtags,-rpath," + prefix + "/lib"}
	t.Run("on UCX", func(t *testing.T) {
		runMPI(t, mpirun+openMPIOnUCX, []string{ucxOnVerbs, "UCX_FENCE_MODE=weak"}, "cc", flags...)
	})
	t.Run("on libfabric", func(t *testing.T) {
		runMPI(t, mpirun+openMPIOnOFI, nil, "cc", append(flags, noOneSided)...)
	})
}
