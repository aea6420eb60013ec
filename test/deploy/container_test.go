//go:build packaging && container

package deploy_test

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

var debianRoot = flag.String("root", "", "a Debian system to boot, as make test-container makes it; it is not changed")

// boot starts systemd in a container on the host, and returns what runs a script there.
func boot(t *testing.T, h *testbed.Host, packages string) (shell func(script string) *testbed.Process) {
	testenv.NeedTools(t, "systemd-nspawn", "nsenter")
	container := h.Start("systemd-nspawn", "--directory", *debianRoot, "--volatile=overlay", "--boot", "--register=no", "--keep-unit",
		"--capability=CAP_NET_ADMIN,CAP_BPF,CAP_IPC_LOCK", "--system-call-filter=bpf", "--resolv-conf=off", "--link-journal=no",
		"--console=read-only", "--bind-ro", packages+":/packages")
	t.Cleanup(func() { container.Signal(syscall.SIGTERM); container.Wait() })
	container.AwaitOutput("login:")
	leader, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", container.PID()))
	must(t, err)
	return func(script string) *testbed.Process {
		return h.Start("nsenter", "--target", strings.TrimSpace(string(leader)), "--all", "env", "-i", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script)
	}
}

func TestThePackageRunsUnderSystemd(t *testing.T) {
	n, packages := testbed.New(t, testbed.Options{}), pack(t)
	shell := boot(t, n.A, packages)
	must(t, os.Chmod(packages, 0o755))
	property := func(name string) string {
		return strings.TrimSpace(shell("systemctl show -P " + name + " roced@wire").Succeed())
	}
	journal := func(text string) {
		t.Helper()
		testenv.Eventually(t, text, func() bool { return strings.Contains(shell("journalctl -u roced@wire").Succeed(), text) })
	}

	shell("dpkg -i /packages/" + deb + "; useradd -m -G roced member; useradd -m stranger").Succeed()
	contains(t, shell("roced demo --size 10MiB").Succeed(), "verified  every byte")
	contains(t, shell("runuser -u stranger -- roced run -- sh -c 'ib_write_bw & sleep 1; ib_write_bw 127.0.0.1'").Succeed(), " 65536      5000 ")

	shell("! systemctl start roced@wire").Succeed()
	journal("status=78/CONFIG")
	shell("sed 's/^# backend = .*/backend = \"xdp\"/' /usr/share/roced/example.toml >/etc/roced/wire.toml; systemctl enable --now roced@wire").Succeed()
	contains(t, shell("roced status").Succeed(), "xdp, copy mode", "control datagram    off", "perftest target     off")
	contains(t, shell("grep -E 'CapEff|Seccomp:' /proc/"+property("MainPID")+"/status").Succeed(), "0000008000007000", "Seccomp:\t2")

	// Each front end moves data within the unit's restrictions.
	shell("sed -i 's/^perftest = false/perftest = true/; s/^control-port = 0/control-port = 17185/' /etc/roced/wire.toml; systemctl reload roced@wire").Succeed()
	journal(`reloaded {"changed": ["control-port", "perftest"]}`)
	capture := shell("roced capture -c 100 -w - | roced decode --summary -")
	capture.AwaitOutput("capturing on")
	contains(t, n.B.StartRoced("receive", n.A.IPv4.String(), "--interface", testbed.Interface, "--verify", "--size", "64MiB").Succeed(), "every byte matches")
	contains(t, capture.Succeed(), "100 packets")
	n.B.StartRxe("ib_write_bw", "-x", "1", "-F", "-n", "100", n.A.IPv4.String()).Succeed()
	journal("perftest client served")
	rxe := n.B.StartRxe("ibv_rc_pingpong", "-g", "1", "-c")
	rxe.AwaitListener(18515)
	contains(t, shell("runuser -u member -- roced run -- ibv_rc_pingpong -g 0 -c "+n.B.IPv4.String()).Succeed(), "1000 iters")
	if strings.Contains(rxe.Succeed(), "invalid data") {
		t.Error(rxe.Output())
	}
	contains(t, shell("! runuser -u stranger -- roced status 2>&1").Succeed(), "no permission")
	contains(t, shell("! runuser -u member -- roced capture -w /dev/null 2>&1").Succeed(), "may not capture")
	contains(t, shell("curl -s 127.0.0.1:9791/metrics").Succeed(), `roced_perftest_served_total{interface="wire"} 1`)

	shell("echo 'mtu = 3' >>/etc/roced/wire.toml; ! systemctl reload roced@wire; sed -i '$d' /etc/roced/wire.toml; roced status").Succeed()
	journal("--mtu cannot be 3")

	replaced := func(why, script string) {
		t.Helper()
		old := property("MainPID")
		shell(script).Succeed()
		testenv.Eventually(t, "a new daemon after "+why, func() bool { return property("MainPID") != old && property("SubState") == "running" })
	}
	replaced("a hang", "kill -STOP "+property("MainPID"))
	journal("Watchdog timeout")
	shell("kill -KILL " + property("MainPID")).Succeed()
	journal(`"failed_runs": 2, "wait": "10s"`)
	shell("systemctl restart roced@wire").Succeed()
	contains(t, shell("echo count $(stat -c %s /run/roced/wire/roced.attaches).").Succeed(), "count 1.")
	replaced("an upgrade", "dpkg -i /packages/"+deb)

	left := shell("dpkg -r roced >/dev/null; pgrep -x roced -u roced || true; ip link | grep xdp || true; find /etc/systemd /run/roced /usr -name '*roced*' ! -path /run/roced").Succeed()
	if left != "" {
		t.Errorf("the removal leaves\n%s", left)
	}
}
