package link_test

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"go.uber.org/zap"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

const patience = 5 * time.Second

var (
	macA, macB = net.HardwareAddr{2, 0, 0, 0, 0, 1}, net.HardwareAddr{2, 0, 0, 0, 0, 2}
	a4, a6     = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")
	b4, b6     = netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8::2")
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// backend is a way to open a link on an interface.
type backend struct {
	name string
	open func(name string) (link.Link, error)
}

func named(name string) backend {
	return backend{name, func(wire string) (link.Link, error) { return link.Open(link.Config{Interface: wire, Backend: name}) }}
}

// planned tries modes that Open would not on veth.
func planned(log *zap.Logger, modes ...mode.Mode) backend {
	return backend{"planned", func(name string) (link.Link, error) {
		iface, err := mode.Inspect(name)
		if err != nil {
			return nil, err
		}
		plan := mode.Choose(iface, "auto")
		plan.Modes = modes
		return link.OpenPlanned(link.Config{Log: log}, iface, plan)
	}}
}

var (
	xdp, packet = named("xdp"), named("packet")
	backends    = []backend{xdp, packet, {"generic", planned(nil, mode.Generic).open}, {"unprivileged", link.OpenPacketUnprivileged}}
)

func forEach(t *testing.T, backends []backend, test func(*testing.T, backend)) {
	t.Parallel()
	for _, kind := range backends {
		t.Run(kind.name, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// on opens the host's interface, and claims b's addresses: tests send from a to b.
func (kind backend) on(t testing.TB, host *netlab.Host) (l link.Link) {
	t.Helper()
	must(t, host.Do(func() (err error) {
		l, err = kind.open("wire")
		return err
	}))
	t.Cleanup(func() { must(t, l.Close()) })
	must(t, l.Claim([]netip.Addr{b4, b6}))
	return l
}

func newHost(t testing.TB) *netlab.Host {
	t.Helper()
	testenv.NeedRoot(t)
	host, err := netlab.NewHost()
	must(t, err)
	t.Cleanup(func() { host.Close() })
	return host
}

func endA(host *netlab.Host) netlab.End {
	return netlab.End{Host: host, Name: "wire", MAC: macA, Addresses: []string{"192.0.2.1/24", "2001:db8::1/64"}}
}

func endB(host *netlab.Host) netlab.End {
	return netlab.End{Host: host, Name: "wire", MAC: macB, Addresses: []string{"192.0.2.2/24", "2001:db8::2/64"}}
}

func newLab(t testing.TB, wire netlab.Wire) (a, b *netlab.Host) {
	t.Helper()
	a, b = newHost(t), newHost(t)
	must(t, netlab.Connect(endA(a), endB(b), wire))
	return a, b
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data)
	return data
}

// datagram describes a frame from a. Its zero fields mean RoCE to b, over IPv4.
type datagram struct {
	to         netip.Addr
	mac        net.HardwareAddr
	port, from layers.UDPPort
	tag, id    uint16
	checksum   bool
	payload    []byte
}

func (d datagram) frame() []byte {
	to := cmp.Or(d.to, b4)
	if d.mac == nil {
		d.mac = macB
	}
	udp := &layers.UDP{SrcPort: cmp.Or(d.from, 49152), DstPort: cmp.Or(d.port, 4791)}
	etherType := layers.EthernetTypeIPv4
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv4{Version: 4, Id: d.id, Flags: layers.IPv4DontFragment, TTL: 64, Protocol: layers.IPProtocolUDP, SrcIP: a4.AsSlice(), DstIP: to.AsSlice()}
	if to.Is6() {
		etherType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: layers.IPProtocolUDP, SrcIP: a6.AsSlice(), DstIP: to.AsSlice()}
	}
	ethernet := &layers.Ethernet{SrcMAC: macA, DstMAC: d.mac, EthernetType: etherType}
	stack := []gopacket.SerializableLayer{ethernet}
	if d.tag != 0 {
		ethernet.EthernetType = layers.EthernetTypeDot1Q
		stack = append(stack, &layers.Dot1Q{Priority: uint8(d.tag >> 13), VLANIdentifier: d.tag & 0xfff, Type: etherType})
	}
	buffer := gopacket.NewSerializeBuffer()
	if udp.SetNetworkLayerForChecksum(ip) != nil || gopacket.SerializeLayers(buffer,
		gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, append(stack, ip, udp, gopacket.Payload(d.payload))...) != nil {
		panic("the datagram cannot be built")
	}
	frame := buffer.Bytes()
	if !d.checksum {
		clear(frame[d.header()-2 : d.header()])
	}
	return frame
}

func (d datagram) header() int {
	size := 42
	if d.to.Is6() {
		size += 20
	}
	if d.tag != 0 {
		size += 4
	}
	return size
}

// received is the datagram as a link on an interface delivers it.
func (d datagram) received() link.Frame {
	tag := d.tag
	d.tag = 0
	return link.Frame{Data: d.frame(), Tag: tag}
}

func queue(t testing.TB, l link.Link, frame []byte, header, stride int) {
	room := l.Reserve(len(frame))
	if room == nil {
		t.Fatalf("no room for %d bytes", len(frame))
	}
	l.Commit(copy(room, frame), header, stride)
}

func flush(t testing.TB, l link.Link) {
	for deadline := clock.Now().Add(patience); l.Flush(); {
		if clock.Now() > deadline {
			t.Fatal("Flush stays pending")
		}
	}
}

func send(t testing.TB, l link.Link, frames ...[]byte) {
	for _, frame := range frames {
		queue(t, l, frame, 0, 0)
		flush(t, l)
	}
}

// collect returns copies of the frames that arrive, once there are at least count.
func collect(t testing.TB, l link.Link, count int) (got []link.Frame) {
	t.Helper()
	frames := make([]link.Frame, 64)
	for deadline := clock.Now().Add(patience); len(got) < count; {
		if clock.Now() > deadline {
			t.Fatalf("%d of %d frames arrived; drops %+v", len(got), count, l.Drops())
		}
		l.Wait(deadline)
		for _, frame := range frames[:l.Receive(frames)] {
			frame.Data = bytes.Clone(frame.Data)
			got = append(got, frame)
		}
	}
	return got
}

// expect checks that exactly these frames arrive next.
func expect(t testing.TB, l link.Link, want ...link.Frame) {
	t.Helper()
	got := collect(t, l, len(want))
	if len(got) != len(want) {
		t.Fatalf("%d frames arrived, want %d", len(got), len(want))
	}
	for i, frame := range got {
		if !bytes.Equal(frame.Data, want[i].Data) || frame.Tag != want[i].Tag || frame.Stride != want[i].Stride {
			t.Fatalf("frame %d:\n got %d bytes, tag %#x, stride %d: %.72x\nwant %d bytes, tag %#x, stride %d: %.72x", i,
				len(frame.Data), frame.Tag, frame.Stride, frame.Data, len(want[i].Data), want[i].Tag, want[i].Stride, want[i].Data)
		}
	}
}

// sleeps reports whether the link can be got to wait out a deadline. Any one Wait may return early.
func sleeps(l link.Link) bool {
	for range 20 {
		deadline := clock.Now().Add(3 * time.Millisecond)
		if l.Wait(deadline); clock.Now() >= deadline {
			return true
		}
	}
	return false
}
