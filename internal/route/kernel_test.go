package route

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/testenv"
)

func TestResolve(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	narrow := via(l.our, "203.0.113.0/25", "192.0.2.2")
	narrow.MTU, narrow.Src = 1300, net.ParseIP("192.0.2.5")
	borrowing := via(l.our, "203.0.113.128/26", "192.0.2.2")
	borrowing.Src = net.ParseIP("198.51.100.1")
	overIPv6 := via(l.our, "203.0.113.192/27", "")
	overIPv6.Via = &netlink.Via{AddrFamily: unix.AF_INET6, Addr: net.ParseIP("2001:db8::2")}
	narrowIPv6 := via(l.our, "2001:db8:8::/48", "fe80::ff:fe00:b")
	narrowIPv6.MTU = 1400
	for _, route := range []*netlink.Route{
		narrow, borrowing, overIPv6, narrowIPv6,
		via(l.side, "0.0.0.0/0", "198.51.100.2"), via(l.side, "::/0", "2001:db8:1::2"),
		via(l.side, "203.0.113.9/32", "198.51.100.2"), via(l.side, "2001:db8:8::9/128", "2001:db8:1::2"),
		{Dst: ipNet("192.0.2.66/32"), Type: unix.RTN_BLACKHOLE},
	} {
		l.must(l.us.RouteAdd(route))
	}
	for mtu, resolutions := range map[int][]resolution{
		4200: {
			{"", "192.0.2.2", "192.0.2.1", peerMAC, nil},
			{"192.0.2.5", "::ffff:192.0.2.2", "192.0.2.5", peerMAC, nil},
			{"", "192.0.2.5", "192.0.2.5", ourMAC, nil},
			{"", "203.0.113.130", "192.0.2.1", peerMAC, nil},
			{"", "203.0.113.200", "192.0.2.1", peerMAC, nil},
			{"", "2001:db8::2", "2001:db8::1", peerMAC, nil},
			{"", "fe80::ff:fe00:b", "fe80::ff:fe00:a", peerMAC, nil},
			{"fe80::ff:fe00:a%our0", "fe80::ff:fe00:b%our0", "fe80::ff:fe00:a", peerMAC, nil},
			{"", "239.129.2.3", "192.0.2.1", "01:00:5e:01:02:03", nil},
			{"192.0.2.5", "239.129.2.3", "192.0.2.5", "01:00:5e:01:02:03", nil},
			{"", "ff0e::102:304", "2001:db8::1", "33:33:01:02:03:04", nil},
		},
		1300: {
			{"", "203.0.113.7", "192.0.2.5", peerMAC, nil},
			{"192.0.2.1", "203.0.113.9", "192.0.2.1", peerMAC, nil},
		},
		1400: {
			{"", "2001:db8:8::7", "2001:db8::1", peerMAC, nil},
			{"2001:db8::1", "2001:db8:8::9", "2001:db8::1", peerMAC, nil},
		},
		0: {
			{source: "198.51.100.1", destination: "192.0.2.2", wantErr: ErrNoSource},
			{destination: "198.51.100.2", wantErr: ErrNoRoute},
			{destination: "198.51.100.1", wantErr: ErrNoRoute},
			{destination: "203.0.113.250", wantErr: ErrNoRoute},
			{destination: "192.0.2.255", wantErr: ErrNoRoute},
			{destination: "192.0.2.66", wantErr: ErrNoRoute},
			{destination: "127.0.0.1", wantErr: ErrNoRoute},
			{destination: "::1", wantErr: ErrNoRoute},
			{destination: "2001:db8:9::1", wantErr: ErrNoRoute},
			{source: "2001:db8::1", destination: "2001:db8:1::2", wantErr: ErrNoRoute},
			{destination: "fe80::ff:fe00:b%side0", wantErr: ErrNoRoute},
		},
	} {
		for _, r := range resolutions {
			if hop := r.check(t, l); hop.MTU != mtu {
				t.Errorf("MTU to %s = %d, want %d", r.destination, hop.MTU, mtu)
			}
		}
	}
}

func TestResolveInUserNamespace(t *testing.T) {
	t.Parallel()
	testenv.NeedRoot(t)
	cmd := exec.Command("/proc/self/exe", "-test.v", "-test.run=^TestResolve$")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  unix.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
	}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: TestResolve") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestUnknownInterfaceListsTheOthers(t *testing.T) {
	t.Parallel()
	err := newLab(t).host.Do(func() error {
		_, err := Open("our1")
		return err
	})
	if want := `no interface "our1": choose one of ["lo" "our0" "side0"]`; err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("error %v, want %s", err, want)
	}
}

func TestManyResolveAtOnce(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	var all sync.WaitGroup
	for range 2000 {
		all.Go(func() { resolution{"", "192.0.2.2", "192.0.2.1", peerMAC, nil}.check(t, l) })
	}
	all.Wait()
}

func TestSilentNeighbourFailsAndLaterSignals(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	resolution{destination: "192.0.2.3", wantErr: ErrNoNeighbour}.check(t, l)
	l.expectSilence()
	l.setNeighbour("192.0.2.3", unix.NUD_STALE)
	l.await("the late answer", l.reaches("192.0.2.3", otherMAC))
}

func TestCancelAndCloseEndTheWait(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	if _, err := l.Resolve(ctx, ip(""), ip("192.0.2.3")); !errors.Is(err, context.Canceled) {
		t.Errorf("error %v after cancelling", err)
	}
	l.setNeighbour("192.0.2.3", unix.NUD_STALE)
	l.await("the answer to the cancelled call", l.reaches("192.0.2.3", otherMAC))
	time.AfterFunc(10*time.Millisecond, func() { l.Close() })
	resolution{destination: "192.0.2.4", wantErr: net.ErrClosed}.check(t, l)
}

func TestReprobeFindsAChangedMAC(t *testing.T) {
	for _, destination := range []string{"192.0.2.2", "2001:db8::2", "203.0.113.1"} {
		t.Run(destination, func(t *testing.T) {
			t.Parallel()
			l := newLab(t)
			l.must(l.us.RouteAdd(via(l.our, "203.0.113.0/24", "192.0.2.2")))
			hop, err := l.resolve(destination)
			l.must(err)
			l.must(l.peer.LinkSetHardwareAddr(l.peersEnd, hardware(otherMAC)))
			l.Reprobe(hop)
			l.await("the new MAC", l.reaches(destination, otherMAC))
		})
	}
}

func TestReprobeFindsADeadNeighbour(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.must(l.host.Sysctl("ipv4/neigh/our0/retrans_time_ms", "50"))
	hop, err := l.resolve("192.0.2.2")
	l.must(err)
	l.must(l.peer.AddrDel(l.peersEnd, &netlink.Addr{IPNet: ipNet("192.0.2.2/24")}))
	l.Reprobe(hop)
	l.await("the loss", func() bool {
		_, err := l.resolve("192.0.2.2")
		return errors.Is(err, ErrNoNeighbour)
	})
}

func TestPermanentNeighbourIsLeftAlone(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.setNeighbour("192.0.2.2", unix.NUD_PERMANENT)
	l.Reprobe(resolution{"", "192.0.2.2", "192.0.2.1", otherMAC, nil}.check(t, l))
	l.expectSilence()
	entries, err := l.us.NeighList(l.index, unix.AF_INET)
	if err != nil || len(entries) != 1 || entries[0].State != unix.NUD_PERMANENT {
		t.Errorf("entries %+v, %v", entries, err)
	}
}

func TestIrrelevantEventsAreSilent(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	l.Reprobe(resolution{"", "192.0.2.2", "192.0.2.1", peerMAC, nil}.check(t, l))
	l.must(l.us.LinkSetMTU(l.side, 1400))
	l.must(l.us.SetPromiscOn(l.our))
	l.must(l.us.AddrAdd(l.side, &netlink.Addr{IPNet: ipNet("198.51.100.9/24")}))
	l.must(l.us.RouteAdd(via(l.our, "203.0.113.0/24", "192.0.2.2")))
	l.setNeighbour("192.0.2.3", unix.NUD_STALE)
	l.expectSilence()
}

func TestChangesAreFollowed(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	const far = "203.0.113.1"
	unrouted := func() bool {
		_, err := l.resolve(far)
		return errors.Is(err, ErrNoRoute)
	}
	resolution{destination: far, wantErr: ErrNoRoute}.check(t, l)
	route := via(l.our, "203.0.113.0/24", "192.0.2.2")
	l.must(l.us.RouteAdd(route))
	l.await("the new route", l.reaches(far, peerMAC))

	l.must(l.us.LinkSetMTU(l.our, 1500))
	l.await("the MTU", func() bool {
		hop, _ := l.resolve(far)
		return hop.MTU == 1500 && l.Port().MTU == 1500
	})
	l.must(l.us.LinkSetHardwareAddr(l.our, hardware(otherMAC)))
	l.await("our new MAC", func() bool {
		hop, _ := l.resolve(far)
		return hop.SourceMAC.String() == otherMAC
	})

	address := &netlink.Addr{IPNet: ipNet("192.0.2.9/24")}
	l.must(l.us.AddrAdd(l.our, address))
	l.await("the new address", func() bool { return l.Port().Owns(ip("192.0.2.9")) })
	l.must(l.us.AddrDel(l.our, address))
	l.await("the address gone", func() bool { return !l.Port().Owns(ip("192.0.2.9")) })

	l.must(l.peer.LinkSetDown(l.peersEnd))
	l.await("the lost carrier", func() bool { return !l.Port().Up && unrouted() })
	l.must(l.peer.LinkSetUp(l.peersEnd))
	l.await("the carrier", func() bool { return l.Port().Up && l.reaches(far, peerMAC)() })

	l.must(l.us.RouteDel(route))
	l.await("the route gone", unrouted)

	l.must(l.us.LinkDel(l.our))
	l.await("the removal", func() bool {
		_, err := l.resolve("192.0.2.2")
		return errors.Is(err, ErrNoRoute) && strings.Contains(err.Error(), "our0 has been removed")
	})
	if port := l.Port(); port.Up || len(port.Addresses) > 0 {
		t.Errorf("the removed port is %+v", port)
	}
}

func TestLostEventsAreMadeUpFor(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	resolution{"", "192.0.2.2", "192.0.2.1", peerMAC, nil}.check(t, l)
	l.must(l.events.SetReceiveBufferSize(1, false))
	// The lock stalls the reader at the first of these, so the socket overflows before the two that matter.
	l.must(l.whileOpen(func() error {
		for host := range 100 {
			l.setNeighbour("192.0.2."+strconv.Itoa(100+host), unix.NUD_PERMANENT)
		}
		l.setNeighbour("192.0.2.2", unix.NUD_PERMANENT)
		return l.us.LinkSetMTU(l.our, 1500)
	}))
	l.await("both changes", func() bool { return l.Port().MTU == 1500 && l.reaches("192.0.2.2", otherMAC)() })
}

func TestFullCacheStillSignals(t *testing.T) {
	t.Parallel()
	l := newLab(t)
	resolution{destination: "203.0.113.1", wantErr: ErrNoRoute}.check(t, l)
	foreign := ip("2001:db8:9::")
	for range maxPaths {
		foreign = foreign.Next()
		resolution{source: foreign.String(), destination: "2001:db8::2", wantErr: ErrNoSource}.check(t, l)
	}
	l.must(l.whileOpen(func() error {
		if len(l.paths) > maxPaths {
			t.Errorf("%d paths are kept", len(l.paths))
		}
		return l.us.RouteAdd(via(l.our, "203.0.113.0/24", "192.0.2.2"))
	}))
	l.await("the new route", l.reaches("203.0.113.1", peerMAC))
}

func BenchmarkResolveKnown(b *testing.B) {
	l, destination := newLab(b), ip("192.0.2.2")
	for b.Loop() {
		if _, err := l.Resolve(b.Context(), ip(""), destination); err != nil {
			b.Fatal(err)
		}
	}
}
