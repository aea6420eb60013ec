package link_test

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/netlab"
)

var udp = named("udp")

func marked(from, to netip.Addr, class, hops uint8, payload []byte) []byte {
	fields := frame.Fields{Source: from, Destination: to, TrafficClass: class, HopLimit: hops, SourcePort: bth.Port, DestinationPort: bth.Port}
	headers := fields.Encode(new([frame.MaxHeaders]byte))
	headers.Network().Complete(len(payload), 0)
	return append(headers, payload...)
}

// sameDatagram leaves out the MAC addresses, the IPv6 flow label and the UDP checksum, which are the kernel's.
func sameDatagram(t *testing.T, got link.Frame, want []byte, stride int) {
	t.Helper()
	headers, _, _ := frame.Parse(got.Data)
	network := headers.Network()
	clear(headers[:frame.EtherTypeAt])
	network.SetChecksums()
	if !network.IsIPv4() {
		network[1], network[2], network[3] = network[1]&0xF0, 0, 0
	}
	if !bytes.Equal(got.Data, want) || got.Stride != stride {
		t.Fatalf("got %d bytes with stride %d: %.72x\nwant %d with %d: %.72x", len(got.Data), got.Stride, got.Data, len(want), stride, want)
	}
}

// A packet socket at the far end shows what was truly on the wire.
func TestUDPKeepsAddressesMarksAndTrains(t *testing.T) {
	group4, group6 := netip.MustParseAddr("239.1.2.3"), netip.MustParseAddr("ff0e::123")
	forEach(t, []backend{udp, packet}, func(t *testing.T, far backend) {
		a, b := newLab(t, netlab.Wire{MTU: 4200})
		from, to := udp.on(t, a), far.on(t, b)
		must(t, to.Claim([]netip.Addr{b4, b6, group4, group6}))
		for _, ends := range [][2]netip.Addr{{a4, b4}, {a6, b6}, {a4, group4}, {a6, group6}} {
			for _, marks := range [][2]uint8{{frame.ECT0, 64}, {0, 1}, {46<<2 | frame.CongestionExperienced, 255}} {
				single := marked(ends[0], ends[1], marks[0], marks[1], noise(4112))
				send(t, from, single)
				sameDatagram(t, collect(t, to, 1)[0], single, 0)
				if ends[1].IsMulticast() {
					continue
				}
				const size = 14*4112 + 100
				train := marked(ends[0], ends[1], marks[0], marks[1], noise(size))
				queue(t, from, train, len(train)-size, 4112)
				flush(t, from)
				sameDatagram(t, collect(t, to, 1)[0], train, 4112)
			}
		}
		nothingLost(t, from, to)
	})
}

func TestUDPTakesACardsPacketsWithoutChecksums(t *testing.T) {
	a, b := newLab(t, netlab.Wire{})
	from, to := packet.on(t, a), udp.on(t, b)
	for _, address := range []netip.Addr{b4, b6} {
		d := datagram{to: address, payload: noise(100)}
		send(t, from, d.frame())
		want := d.frame()
		clear(want[:frame.EtherTypeAt])
		sameDatagram(t, collect(t, to, 1)[0], want, 0)
	}
}

func TestUDPSleepsAndDoesNotAllocate(t *testing.T) {
	a, b := newLab(t, netlab.Wire{MTU: 9000})
	from, to := udp.on(t, a), udp.on(t, b)
	send(t, from, datagram{payload: noise(64)}.frame())
	collect(t, to, 1)
	nothingAllocates(t, from, to)
	if !sleeps(to) {
		t.Error("an idle link does not sleep")
	}
}

func TestUDPCountsWhatItsSocketDropsAndHoldsThePort(t *testing.T) {
	const sent = 200
	small := backend{"small", func(name string) (link.Link, error) {
		return link.Open(link.Config{Interface: name, Backend: "udp", ReceiveBuffer: 16 << 10})
	}}
	a, b := newLab(t, netlab.Wire{MTU: 9000})
	from, to := packet.on(t, a), small.on(t, b)
	send(t, from, datagram{payload: noise(link.MaxFrame)}.frame())
	for range sent {
		send(t, from, datagram{payload: noise(1040)}.frame())
	}
	if waiting, capacity := to.Backlog(); waiting > capacity || capacity >= sent {
		t.Errorf("%d of %d wait", waiting, capacity)
	}
	taken, frames := 0, make([]link.Frame, 64)
	for deadline := clock.Now().Add(patience); taken+int(to.Drops().RxOverflow) < sent && clock.Now() < deadline; {
		taken += to.Receive(frames)
	}
	if drops := to.Drops(); taken == 0 || taken == sent || taken+int(drops.RxOverflow) != sent || drops.RxOversize != 1 {
		t.Errorf("%d of %d were taken; drops %+v", taken, sent, drops)
	}
	for _, second := range []backend{udp, packet} {
		if err := b.Do(func() error { _, err := second.open("wire"); return err }); !errors.Is(err, link.ErrPortTaken) {
			t.Errorf("a second link on %s: got %v", second.name, err)
		}
	}
}

func TestUDPOpensWhileAChildStillHasThePortLock(t *testing.T) {
	a, _ := newLab(t, netlab.Wire{})
	if err := a.Do(func() error { return link.OpenUDPDuringAFork(t, "wire") }); err != nil {
		t.Fatal(err)
	}
	if err := a.Do(func() error { _, err := udp.open("wire"); return err }); !errors.Is(err, link.ErrPortTaken) {
		t.Errorf("a second link: got %v", err)
	}
}
