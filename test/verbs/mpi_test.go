//go:build interop

package verbs

import (
	"slices"
	"strings"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

const (
	openMPIAnywhere = " --allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
	openMPIOnUCX    = " --mca pml ucx --mca osc ucx --mca pml_ucx_tls any --mca pml_ucx_devices any"
	openMPIOnOFI    = " --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm"
	noOneSided      = "-DONE_SIDED=0"
	ucxOnVerbs      = "UCX_TLS=rc_verbs,ud_verbs,self"
)

// runMPI runs testdata/mpicheck.c with a rank on each of two daemons, whose counters must show its largest messages.
// Both ranks run on the first host, so that the launcher needs no remote shell. libfabric wants the device to have
// an address of the host, so there they share the first daemon.
func runMPI(t *testing.T, launcher string, environment []string, compiler string, flags ...string) {
	t.Helper()
	words := strings.Fields(launcher)
	testenv.NeedTools(t, words[0], compiler)
	a, n, daemons := betweenDaemons(t, testbed.Options{MTU: 4200, Offloads: true})
	if strings.Contains(launcher, openMPIOnOFI) {
		daemons[1] = daemons[0]
	}
	program := compile(t, compiler, a.server.Directory, "mpicheck", "mpicheck.c", flags...)
	rank := func(d *testbed.Daemon) []string {
		return []string{"-n", "1", testbed.Roced(t), "run", "--socket", d.Socket, "--", program}
	}
	job := n.A.Start("env", slices.Concat(environment, []string{"TMPDIR=" + a.server.Directory}, words, rank(daemons[0]), []string{":"}, rank(daemons[1]))...)
	contains(t, job.Succeed(), "two-sided passed on 2 ranks", "collectives passed on 2 ranks")
	if !slices.Contains(flags, noOneSided) {
		contains(t, job.Stdout(), "one-sided passed on 2 ranks")
	}
	const leastPackets = 4 << 20 / 4096 // each of the largest messages is 1 MiB
	for _, d := range daemons {
		if c := d.Status().Counters; c.RxPackets < leastPackets || c.ICRCErrors != 0 {
			t.Errorf("the counters are %+v", c)
		}
	}
}

func TestMPI(t *testing.T) {
	t.Run("Open MPI on UCX", func(t *testing.T) {
		runMPI(t, "mpirun.openmpi"+openMPIAnywhere+openMPIOnUCX, []string{ucxOnVerbs}, "mpicc.openmpi")
	})
	t.Run("Open MPI on libfabric", func(t *testing.T) {
		runMPI(t, "mpirun.openmpi"+openMPIAnywhere+openMPIOnOFI+" --mca osc pt2pt", nil, "mpicc.openmpi")
	})
	t.Run("MPICH", func(t *testing.T) {
		runMPI(t, "mpirun.mpich", []string{ucxOnVerbs, "MPIR_CVAR_NOLOCAL=1"}, "mpicc.mpich")
	})
}
