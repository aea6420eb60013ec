package link_test

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/vishvananda/netlink"

	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

func TestPingARPAndTCPStayWithTheKernel(t *testing.T) {
	testenv.NeedTools(t, "ping")
	forEach(t, backends, func(t *testing.T, kind backend) {
		a, b := newLab(t, netlab.Wire{})
		kind.on(t, b)
		for _, address := range []netip.Addr{b4, b6} {
			ping := exec.Command("ping", "-c", "1", "-W", "5", address.String())
			must(t, a.Start(ping))
			must(t, ping.Wait())
		}
		var listener net.Listener
		must(t, b.Do(func() (err error) { listener, err = net.Listen("tcp", ":4791"); return err }))
		defer listener.Close()
		must(t, a.Do(func() error {
			conn, err := net.DialTimeout("tcp", b4.String()+":4791", patience)
			if err != nil {
				return err
			}
			return conn.Close()
		}))
	})
}

func TestOnlyRoCEIsTaken(t *testing.T) {
	forEach(t, backends, func(t *testing.T, kind backend) {
		a, b := newLab(t, netlab.Wire{})
		from, to := packet.on(t, a), kind.on(t, b)
		fragment, wanted := datagram{payload: noise(64)}.frame(), datagram{payload: noise(32)}
		fragment[21] = 1
		send(t, from, datagram{port: 4790, payload: noise(64)}.frame(), datagram{to: b6, port: 17185, payload: noise(64)}.frame(), fragment, wanted.frame())
		expect(t, to, wanted.received())
	})
}

func TestXDPLeavesUnclaimedAddressesAlone(t *testing.T) {
	a, b := newLab(t, netlab.Wire{})
	from, to := packet.on(t, a), xdp.on(t, b)
	must(t, to.Claim([]netip.Addr{b6}))
	wanted := datagram{to: b6, payload: noise(32)}
	send(t, from, datagram{payload: noise(32)}.frame(), wanted.frame())
	expect(t, to, wanted.received())

	many := []netip.Addr{b4}
	for len(many) < 4096 {
		many = append(many, many[len(many)-1].Next())
	}
	must(t, to.Claim(many))
	if err := to.Claim(append(many, b6)); err == nil || !strings.Contains(err.Error(), "4096") {
		t.Errorf("one address past the limit: %v", err)
	}
}

func TestATakenPortIsNoReasonToFallBack(t *testing.T) {
	_, b := newLab(t, netlab.Wire{})
	xdp.on(t, b)
	err := b.Do(func() error { _, err := link.Open(link.Config{Interface: "wire"}); return err })
	if !errors.Is(err, link.ErrPortTaken) {
		t.Errorf("a second link: %v", err)
	}
}

func TestOnVethAutoTakesPacketAndXDPCopies(t *testing.T) {
	for backend, want := range map[string][3]string{
		"auto": {"packet", "raw", "xdp copy: on veth"}, "xdp": {"xdp", "copy", "xdp zero-copy: "}, "packet": {"packet", "raw", "asked for"},
	} {
		_, b := newLab(t, netlab.Wire{})
		if info := named(backend).on(t, b).Info(); info.Backend != want[0] || info.Mode != want[1] || !strings.Contains(info.Reason, want[2]) {
			t.Errorf("%s gave %+v", backend, info)
		}
	}
}

func TestAModeThatFailsGivesWayToTheNext(t *testing.T) {
	_, b := newLab(t, netlab.Wire{})
	info := planned(nil, mode.ZeroCopy, mode.Copy).on(t, b).Info()
	if info.Mode != "copy" || !strings.Contains(info.Reason, "xdp zero-copy: queue 0: bind: ") || !strings.Contains(info.Reason, "dmesg") {
		t.Errorf("the link is %+v", info)
	}
}

// A macvlan stands for a VLAN device, which a kernel need not have.
func TestThePortIsHeldOnVLANDevicesToo(t *testing.T) {
	link.TreatAsVLAN(t, "macvlan")
	_, b := newLab(t, netlab.Wire{})
	l := packet.on(t, b)
	wire, err := b.Netlink().LinkByName("wire")
	must(t, err)
	upper := &netlink.Macvlan{LinkAttrs: netlink.LinkAttrs{Name: "upper", ParentIndex: wire.Attrs().Index}}
	must(t, b.Netlink().LinkAdd(upper))
	must(t, l.Claim([]netip.Addr{netip.MustParseAddr("239.1.2.3")}))
	testenv.Eventually(t, "the group on the upper device", func() bool {
		var groups []byte
		must(t, b.Do(func() (err error) { groups, err = os.ReadFile("/proc/thread-self/net/igmp"); return err }))
		return strings.Count(string(groups), "030201EF") == 2
	})
	err = b.Do(func() error { _, err := link.Open(link.Config{Interface: "upper"}); return err })
	if !errors.Is(err, link.ErrPortTaken) {
		t.Errorf("a link on the upper device: %v", err)
	}
}

func TestAFullRingOfFramesLeavesWithNothingInbound(t *testing.T) {
	a, b := newLab(t, netlab.Wire{})
	from, to := xdp.on(t, a), xdp.on(t, b)
	for range 2 { // the second round needs every buffer back
		var want []link.Frame
		for id := range uint16(2048) {
			want = append(want, datagram{id: id, payload: noise(100)}.received())
			queue(t, from, want[id].Data, 0, 0)
		}
		if from.Flush() {
			t.Error("one Flush did not send them all")
		}
		expect(t, to, want...)
	}
}

func TestEveryFlowArrivesOnFourQueues(t *testing.T) {
	forEach(t, backends, func(t *testing.T, kind backend) {
		a, b := newLab(t, netlab.Wire{Queues: 4})
		to := kind.on(t, b)
		if queues := to.Info().Queues; queues != 4 {
			t.Fatalf("the link reads %d queues", queues)
		}
		const flows = 64
		for range flows { // the kernel picks a queue for each socket
			must(t, a.Do(func() error {
				conn, err := net.Dial("udp", b4.String()+":4791")
				if err == nil {
					t.Cleanup(func() { conn.Close() })
					_, err = conn.Write(noise(32))
				}
				return err
			}))
		}
		ports := map[layers.UDPPort]bool{}
		for _, frame := range collect(t, to, flows) {
			ports[layers.UDPPort(frame.Data[34])<<8|layers.UDPPort(frame.Data[35])] = true
		}
		if len(ports) != flows {
			t.Errorf("%d of %d flows arrived", len(ports), flows)
		}
	})
}

func TestATagInTheFrameIsReported(t *testing.T) {
	forEach(t, backends, func(t *testing.T, kind backend) {
		for _, offload := range []bool{false, true} {
			a, b := newLab(t, netlab.Wire{})
			must(t, b.SetFeatures("wire", map[string]bool{"rx-vlan-hw-parse": offload}))
			from, to := packet.on(t, a), kind.on(t, b)
			for _, d := range []datagram{{tag: 100}, {tag: 3 << 13}, {tag: 5<<13 | 4094, to: b6}} {
				d.payload = noise(1000)
				send(t, from, d.frame())
				expect(t, to, d.received())
			}
		}
	})
}

// A bridge stands for the NIC: on the way through it the tag leaves the frame.
func TestATagThatWasStrippedIsReported(t *testing.T) {
	testenv.NeedTools(t, "ip")
	forEach(t, []backend{xdp, packet}, func(t *testing.T, kind backend) {
		a, middle, b := newHost(t), newHost(t), newHost(t)
		must(t, netlab.Connect(endA(a), netlab.End{Host: middle, Name: "left"}, netlab.Wire{}))
		must(t, netlab.Connect(netlab.End{Host: middle, Name: "right"}, endB(b), netlab.Wire{}))
		bridge := exec.Command("sh", "-ec", "ip link add join up type bridge; ip link set left master join; ip link set right master join")
		must(t, middle.Start(bridge))
		must(t, bridge.Wait())
		from, to := packet.on(t, a), kind.on(t, b)
		d := datagram{tag: 3<<13 | 100, payload: noise(1000)}
		send(t, from, d.frame())
		expect(t, to, d.received())
	})
}
