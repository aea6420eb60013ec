package service_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/test/testbed"
)

func startPerftest(t *testing.T, flags string) (server, client *testbed.Process) {
	n := testbed.New(t, testbed.Options{Offloads: true})
	arguments := append(strings.Fields("perftest "+flags), "--interface", testbed.Interface)
	server = n.A.StartRoced(arguments...)
	server.AwaitListener(perftest.DefaultPort)
	return server, n.B.StartRoced(append(arguments, n.A.IPv4.String())...)
}

func TestPerftestAgainstItselfPrintsPerftestsColumns(t *testing.T) {
	for flags, want := range map[string][]string{
		"write_bw -s 4K -n 100 -q 3 --report_gbits -d mlx5_0 -x 3 -F": {"BW peak[Gb/sec]", "\n 4096       300 "},
		"send_bw -a -b -n 5 --backend packet":                         {"BW average[MiB/sec]", "\n 2          5 ", "\n 8388608    5 "},
		"write_lat -a -n 5":                                           {"t_typical[usec]", "\n 8388608 5 "},
		"send_lat -c ud -D 1":                                         {"tps average", "Connection type : UD"},
	} {
		server, client := startPerftest(t, flags)
		contains(t, client.Succeed(), want...)
		contains(t, server.Succeed(), want...)
	}
}

func TestPerftestEndsWhenItsPeerDies(t *testing.T) {
	for _, flags := range []string{"write_bw -D 100", "send_bw -n 99999999", "write_lat -n 9999999"} {
		for victim := range 2 {
			server, client := startPerftest(t, flags)
			client.AwaitOutput("#bytes")
			ends := [2]*testbed.Process{server, client}
			ends[victim].Signal(syscall.SIGKILL)
			equal(t, "the exit status", ends[1-victim].Wait(), 1)
			contains(t, ends[1-victim].Stderr(), "the peer closed the connection")
		}
	}
}
