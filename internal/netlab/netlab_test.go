package netlab_test

import (
	"errors"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newHost(t *testing.T) *netlab.Host {
	t.Helper()
	testenv.NeedRoot(t)
	host, err := netlab.NewHost()
	must(t, err)
	t.Cleanup(func() { host.Close() })
	return host
}

func TestConnectIsReadyAtOnce(t *testing.T) {
	a, b := newHost(t), newHost(t)
	must(t, netlab.Connect(
		netlab.End{Host: a, Name: "wire", Addresses: []string{"192.0.2.1/24", "2001:db8::1/64"}},
		netlab.End{Host: b, Name: "wire", Addresses: []string{"192.0.2.2/24", "2001:db8::2/64"}},
		netlab.Wire{MTU: 4200, Queues: 4}))
	for _, host := range []*netlab.Host{a, b} {
		link, err := host.Netlink().LinkByName("wire")
		must(t, err)
		if got := link.Attrs(); got.MTU != 4200 || got.NumRxQueues != 4 {
			t.Errorf("MTU %d and %d queues, want 4200 and 4", got.MTU, got.NumRxQueues)
		}
	}
	for _, address := range []string{"192.0.2.2:7", "[2001:db8::2]:7"} {
		must(t, b.Do(func() error {
			listener, err := net.Listen("tcp", address)
			if err != nil {
				return err
			}
			defer listener.Close()
			return a.Do(func() error {
				// A lost first packet would be sent again only after a second.
				conn, err := net.DialTimeout("tcp", address, 900*time.Millisecond)
				if err != nil {
					return err
				}
				return conn.Close()
			})
		}))
	}
}

func TestBadAddressLeavesNoInterface(t *testing.T) {
	a, b := newHost(t), newHost(t)
	err := netlab.Connect(netlab.End{Host: a, Name: "x"}, netlab.End{Host: b, Name: "y", Addresses: []string{"192.0.2.1"}}, netlab.Wire{})
	if err == nil {
		t.Fatal("an address without a length was taken")
	}
	if _, err := a.Netlink().LinkByName("x"); err == nil {
		t.Error("the pair is still there")
	}
}

func TestStartRunsInsideAndCloseKills(t *testing.T) {
	before, err := os.Readlink("/proc/self/ns/net")
	must(t, err)
	host := newHost(t)
	must(t, netlab.Connect(netlab.End{Host: host, Name: "left"}, netlab.End{Host: host, Name: "right"}, netlab.Wire{}))
	look := exec.Command("grep", "-q", "right:", "/proc/self/net/dev")
	must(t, host.Start(look))
	must(t, look.Wait())

	sleep := exec.Command("sleep", "10")
	must(t, host.Start(sleep))
	must(t, host.Close())
	if err := sleep.Wait(); err == nil {
		t.Error("the child outlived its host")
	}
	if host.Start(exec.Command("true")) == nil || host.Do(func() error { return nil }) == nil {
		t.Error("a closed host still runs things")
	}
	if after, _ := os.Readlink("/proc/self/ns/net"); after != before {
		t.Errorf("the process moved from %s to %s", before, after)
	}
}

func TestInUserNamespace(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.run=Connect|Start")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if failed := new(exec.ExitError); errors.As(err, &failed) {
		t.Fatalf("%v\n%s", err, output)
	} else if err != nil {
		testenv.Lacks(t, "user namespaces")
	}
}
