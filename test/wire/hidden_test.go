package wire_test

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/testenv"
)

// socket is a link that, like udp, does not show IPv4 IDs.
type socket struct{ tap }

func (*socket) Info() link.Info {
	return link.Info{Backend: "tap", MaxFrame: link.MaxFrame, KernelHeaders: true}
}

func newSocketPeer(t *testing.T, changes ...func(*setup)) (p *peer, refused func(link.Frame) uint64) {
	wire := &socket{tap{capacity: ringFrames}}
	p = newPeer(t, append(changes, func(s *setup) { s.wire = wire })...)
	return p, func(f link.Frame) uint64 {
		f.Data = bytes.Clone(f.Data)
		headers, payload, _ := frame.Parse(f.Data)
		headers.Network().Stamp(len(payload), 0)
		headers.Network().SetChecksums()
		before := p.counters()
		wire.arriving = append(wire.arriving, f)
		p.settle()
		after := p.counters()
		if after.RxPackets == before.RxPackets {
			t.Fatalf("the frame did not get as far as its ICRC: %+v", after)
		}
		return after.ICRCErrors - before.ICRCErrors
	}
}

func TestOnASocketTheCardsPacketsAreTakenAfterOneRepeatForEachJump(t *testing.T) {
	directory := testenv.Shared(t, "data/captures")
	mellanox, _ := filepath.Glob(filepath.Join(directory, "mlx-*.pcap"))
	packets, repeats := 0, 0
	for _, path := range append(mellanox, filepath.Join(directory, "huawei-send-imm.pcap")) {
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		reader, err := pcapgo.NewReader(bytes.NewReader(file))
		if err != nil {
			t.Fatal(err)
		}
		hosts, lastID := map[netip.Addr]func(link.Frame) uint64{}, map[netip.Addr]uint16{}
		for data, _, err := reader.ReadPacketData(); err == nil; data, _, err = reader.ReadPacketData() {
			headers, _, _ := frame.Parse(data)
			if headers == nil {
				continue // cut short
			}
			from, to, id := headers.Network().Source(), headers.Network().Destination(), headers.Network().ID()
			if hosts[to] == nil {
				_, hosts[to] = newSocketPeer(t, func(s *setup) { s.Address.Source, s.Address.Destination = to, from })
			}
			packets++
			if hosts[to](link.Frame{Data: data}) > 0 {
				repeats++
				if id-lastID[from] < 800 || hosts[to](link.Frame{Data: data}) > 0 {
					t.Errorf("%s: ID %d after %d is refused", filepath.Base(path), id, lastID[from])
				}
			}
			lastID[from] = id
		}
	}
	if t.Log(packets, "packets,", repeats, "repeats"); packets < 800 {
		t.Error("too few packets were read")
	}
}

func TestOnASocketATrainIsTakenAndCapturedWithItsTrueIDs(t *testing.T) {
	const count = 6
	eachIDStep(t, func(t *testing.T, idStep uint16) {
		for _, damaged := range []int{-1, 3} {
			p, refused := newSocketPeer(t)
			data, placed, errors := noise(3, count*mtu), count, 0
			if damaged >= 0 {
				placed, errors = damaged, 1
			}
			p.postReceive(0, len(data))
			frames, train := p.merged(message(0, data), idStep, damaged)
			finish := p.record()
			equal(t, "the ICRC errors", refused(train), uint64(errors))
			p.expectMemory(0, data[:placed*mtu])
			if !slices.EqualFunc(finish(), frames, bytes.Equal) {
				t.Errorf("with packet %d damaged, the capture differs from the cable", damaged)
			}
		}
	})
}

func TestOnASocketAFarIDPlacesNothingUntilItIsRepeated(t *testing.T) {
	p, refused := newSocketPeer(t)
	data := noise(3, 2*mtu)
	p.postReceive(0, len(data))
	packets := message(0, data)
	send := func(index int, id uint16) uint64 {
		k := packets[index]
		k.id = id
		return refused(link.Frame{Data: p.address(k).frame()})
	}
	equal(t, "the refusals", fmt.Sprint(send(0, 7000), send(1, 40000)), "0 1")
	p.expectMemory(0, data[:mtu])
	equal(t, "the refusals of the repeat", send(1, 40009), 0)
	p.expectMemory(0, data)
}

func TestOnASocketEveryFlippedBitIsRefused(t *testing.T) {
	p, refused := newSocketPeer(t)
	p.postReceive(0, mtu)
	const payloadAt = frame.EthernetSize + frame.IPv4Size + frame.UDPSize
	data := p.address(message(0, noise(3, mtu))[0]).frame()
	for bit := 8 * (payloadAt + bth.Size); bit < 8*len(data); bit++ {
		data[bit/8] ^= 1 << (bit % 8)
		equal(t, "the refusals", refused(link.Frame{Data: data}), 1)
		data[bit/8] ^= 1 << (bit % 8)
	}
	p.expectMemory(0, nil)
	equal(t, "the refusals of the intact packet", refused(link.Frame{Data: data}), 0)
}
