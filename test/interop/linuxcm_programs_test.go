//go:build interop

package interop

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/test/testbed"
)

func inEverySetting(t *testing.T, test func(*testing.T, cmSetting)) {
	t.Helper()
	for _, setting := range cmSettings {
		t.Run(setting.String(), func(t *testing.T) {
			t.Parallel()
			test(t, setting)
		})
	}
}

// play runs a server and its client, and matches the client's report.
func (r *cmRig) play(serverLine, clientLine, report string) {
	r.t.Helper()
	received := r.daemon.Status().CM.Counters.Received
	server := r.start(r.rocedServes, serverLine, nil)
	r.awaitListener(server)
	if output := r.start(!r.rocedServes, clientLine, nil).Succeed(); !regexp.MustCompile(report).MatchString(output) {
		r.t.Fatalf("%s reports:\n%s", clientLine, output)
	}
	server.Succeed()
	r.wantClean()
	equal(r.t, "that Linux's messages reached roced", r.daemon.Status().CM.Counters.Received > received, true)
}

func TestLibrdmacmsExamplesAgainstLinuxsCM(t *testing.T) {
	const complete = `test complete\nreturn status 0`
	inEverySetting(t, func(t *testing.T, setting cmSetting) {
		for i, network := range []testbed.Options{{MTU: 4200}, {Routed: true}} {
			r := newCMRig(t, setting, network, "--backend", backends[i])
			r.play("rping -s -V -C 20 -S 60000 -a SERVER", "rping -c -V -v -C 20 -S 60000 -a SERVER", "ping data: rdma-ping-19: ")
			r.play("rping -s -V -C 3 -q -a ::", "rping -c -V -v -C 3 -q -a SERVER", "ping data: rdma-ping-2: ")
			r.play("ucmatose -c 8 -m -b SERVER", "ucmatose -c 8 -m -t 104 -s SERVER", complete)
			r.play("udaddy -c 3 -b SERVER", "udaddy -c 3 -s SERVER", complete)
		}
	})
}

// perftestFamily returns perftest's flags for -R in a family. Debian 12's version has none for IPv6.
func perftestFamily(t *testing.T, ipv6 bool) string {
	t.Helper()
	if !ipv6 {
		return ""
	}
	if help, _ := exec.Command("ib_write_bw", "--help").Output(); !strings.Contains(string(help), "--ipv6-addr") {
		t.Skip("this version of perftest takes -R over IPv4 only")
	}
	return " --ipv6-addr"
}

func TestPerftestAgainstLinuxsCM(t *testing.T) {
	inEverySetting(t, func(t *testing.T, setting cmSetting) {
		family := perftestFamily(t, setting.ipv6)
		r := newCMRig(t, setting, testbed.Options{MTU: 4200})
		for _, test := range []string{"ib_write_bw", "ib_write_bw -b -q 2", "ib_read_bw", "ib_send_lat"} {
			line := test + " -R -F -n 100" + family
			r.play(line, line+" SERVER", `(?m)^ \d+ +[12]00 +`+testbed.PerftestFigure)
		}
	})
}

func TestOurPerftestAgainstLinuxsCM(t *testing.T) {
	inEverySetting(t, func(t *testing.T, setting cmSetting) {
		family := perftestFamily(t, setting.ipv6)
		r := &cmRig{Network: testbed.New(t, testbed.Options{MTU: 4200}), cmSetting: setting, t: t}
		for _, test := range []string{"write_bw -q 2 -n 50", "read_bw -n 100", "send_lat -c UD -n 100"} {
			ours := strings.Fields("perftest " + test + " -R --interface " + testbed.Interface)
			if setting.ipv6 {
				ours = append(ours, "--ipv6")
			}
			theirs := "ib_" + test + " -R -F" + family
			var roced, linux *testbed.Process
			if setting.rocedServes {
				roced = r.A.StartRoced(ours...)
				roced.AwaitOutput("Waiting for a client")
				linux = r.start(false, theirs+" SERVER", nil)
			} else {
				linux = r.start(false, theirs, nil)
				r.awaitListener(linux)
				roced = r.A.StartRoced(append(ours, r.serverAddress().String())...)
			}
			for _, report := range []string{roced.Succeed(), linux.Succeed()} {
				if row := reportLine.FindStringSubmatch(report); row == nil || row[2] != "100" {
					t.Fatalf("%s has no row of 100 messages in:\n%s", test, report)
				}
			}
		}
	})
}

func TestTheStandingTargetServesLinuxsCM(t *testing.T) {
	for _, setting := range cmSettings[:2] {
		t.Run(setting.String(), func(t *testing.T) {
			t.Parallel()
			flags := " -R -F" + perftestFamily(t, setting.ipv6) + " SERVER"
			r := newCMRig(t, setting, testbed.Options{MTU: 4200}, "--perftest")
			requests := func() uint64 {
				c := r.daemon.Status().Counters
				return c.RxWriteRequests + c.RxReadRequests + c.RxAtomicRequests
			}
			var served uint64
			serve := func(command string, want uint64) {
				t.Helper()
				before := requests()
				r.start(false, command+flags, nil).Succeed()
				served++
				equal(t, "the clients served after "+command, awaitEmptyTarget(t, r.daemon).Served, served)
				equal(t, "the requests of "+command, requests()-before, want)
			}
			serve("ib_write_bw -n 100", 100)
			serve("ib_read_bw -q 4 -n 50", 200)
			serve("ib_atomic_bw -n 100", 100)

			before, killed := requests(), r.start(false, "ib_write_bw -D 30"+flags, nil)
			killed.Await("traffic", func() bool { return requests() > before })
			killed.Signal(syscall.SIGTERM)
			killed.Wait()
			equal(t, "the failures", awaitEmptyTarget(t, r.daemon).Failed, 1)
			serve("ib_write_bw -s 1000000 -n 5", 5)
		})
	}
}

func TestLinuxsLargerMTUIsRefusedWithARemedyThatWorks(t *testing.T) {
	t.Parallel()
	r := newCMRig(t, cmSetting{rocedServes: true}, testbed.Options{})
	r.B.Run("ip", "link", "set", testbed.Interface, "mtu", "9000")
	server, client := r.startPeers()
	client.connect("")
	client.want("event", "REJECTED 26")
	client.Kill()
	r.daemon.AwaitOutput(fmt.Sprintf(`"peer": "%v", "port": %d, "peer_mtu": 4096, "our_mtu": 1024`, r.B.IPv4, cmPort))
	r.daemon.AwaitOutput("ip link set wire mtu 4192")

	advice := regexp.MustCompile(`the peer's link MTU to (\d+) or less`).FindStringSubmatch(r.daemon.Output())
	r.B.Run("ip", "link", "set", testbed.Interface, "mtu", advice[1])
	client = r.startPeer(false)
	request(server, client)
	accept(server, client)
	exchangeData(server, client)
}

func TestLinuxAcceptsAnMTUThatItsLinkCannotCarry(t *testing.T) {
	t.Parallel()
	r := newCMRig(t, cmSetting{}, testbed.Options{MTU: 4200})
	r.B.Run("ip", "link", "set", testbed.Interface, "mtu", "1500")
	server, client := r.connectedPeers()
	server.want("qp", "mtu=4096 timeout=17")
	client.want("send "+letters(3000), "transport retry counter exceeded")
}
