package wire_test

import (
	"bytes"
	"context"
	"fmt"
	"testing"

	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/daemon/capture"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/link/fault"
)

// eachIDStep runs a test for IP IDs that count up, and for a fixed one. GRO merges both.
func eachIDStep(t *testing.T, test func(t *testing.T, idStep uint16)) {
	t.Run("counting", func(t *testing.T) { test(t, 1) })
	t.Run("fixed", func(t *testing.T) { test(t, 0) })
}

// merged returns the frames of packets as they were on the cable, and the train that GRO makes of them. The
// packet at index damaged, if there is one, has a bit flipped.
func (p *peer) merged(packets []packet, idStep uint16, damaged int) (frames [][]byte, train link.Frame) {
	const firstID = 0xFFFD
	var payload []byte
	head := p.address(packets[0]).envelope
	head.id = firstID
	header := len(head.ethernet()) + len(head.network(0))
	for i, k := range packets {
		k = p.address(k)
		k.id = firstID + idStep*uint16(i)
		frame := k.frame()
		if i == damaged {
			frame[len(frame)-9] ^= 1
		}
		frames, payload = append(frames, frame), append(payload, frame[header:]...)
	}
	data := append(append(head.ethernet(), head.network(len(payload))...), payload...)
	return frames, link.Frame{Data: data, Stride: len(frames[0]) - header}
}

// record returns what ends a capture, and reads the frames that came in from its file.
func (p *peer) record() (finish func() [][]byte) {
	stream, err := (&capture.Recorder{Device: p.device}).Start(0)
	p.must(err)
	return func() (frames [][]byte) {
		ended, cancel := context.WithCancel(p.t.Context())
		cancel()
		var records, file bytes.Buffer
		p.must(stream(ended, &records))
		_, err := new(capture.Saver).Save(&file, &records)
		p.must(err)
		reader, err := pcapgo.NewNgReader(&file, pcapgo.NgReaderOptions{})
		p.must(err)
		for frame, _, err := reader.ReadPacketData(); err == nil; frame, _, err = reader.ReadPacketData() {
			if bytes.Equal(frame[30:34], deviceIPv4.AsSlice()) {
				frames = append(frames, frame)
			}
		}
		return frames
	}
}

func TestATrainIsTakenWhateverItsIPIDs(t *testing.T) {
	eachIDStep(t, func(t *testing.T, idStep uint16) {
		for _, length := range []int{mtu + 4, 2 * mtu, 9*mtu + 100} {
			p, data := newPeer(t), noise(3, length)
			p.postReceive(0, length)
			packets := message(0, data)
			_, train := p.merged(packets, idStep, -1)
			p.expect(p.sendFrame(train), reply(ack, uint32(len(packets)-1)))
			p.expectMemory(0, data)
			c := p.counters()
			equal(t, "trains, packets and ICRC errors", fmt.Sprint(c.RxTrains, c.RxPackets, c.ICRCErrors), fmt.Sprint(1, len(packets), 0))
		}
	})
}

func TestOnlyTheDamagedPacketOfATrainIsRefusedAndACaptureHasTheTrueIDs(t *testing.T) {
	const count = 6
	eachIDStep(t, func(t *testing.T, idStep uint16) {
		for damaged := range count - 1 {
			for _, captured := range []bool{false, true} {
				p, data := newPeer(t), noise(3, count*mtu)
				p.postReceive(0, len(data))
				frames, train := p.merged(message(0, data), idStep, damaged)
				var finish func() [][]byte
				if captured {
					finish = p.record()
				}
				p.expect(p.judged(p.sendFrame(train)), reply(nakSequence, uint32(damaged)))
				p.expectMemory(0, data[:damaged*mtu])
				equal(t, "the ICRC errors", p.counters().ICRCErrors, 1)
				if captured && !bytes.Equal(bytes.Join(finish(), nil), bytes.Join(frames, nil)) {
					t.Errorf("with packet %d damaged, the capture differs from the cable", damaged)
				}
			}
		}
	})
}

func TestAFaultRuleCutsATrainWithItsTrueIDs(t *testing.T) {
	const count, dropped = 6, 2
	eachIDStep(t, func(t *testing.T, idStep uint16) {
		p, data := newPeer(t), noise(3, count*mtu)
		p.must(p.device.WrapLink(func(bare link.Link) link.Link {
			faulty := fault.Wrap(bare, func() clock.Instant { return p.now })
			_, err := faulty.Add(fault.Rule{Action: fault.Drop, Direction: fault.In, Skip: dropped, Count: 1, Probability: 1})
			p.must(err)
			return faulty
		}))
		p.postReceive(0, len(data))
		frames, train := p.merged(message(0, data), idStep, -1)
		finish := p.record()
		p.expect(p.sendFrame(train), reply(nakSequence, dropped))
		equal(t, "the ICRC errors", p.counters().ICRCErrors, 0)
		// The rule shows its drop before the engine sees the rest.
		want := append([][]byte{frames[dropped]}, append(frames[:dropped:dropped], frames[dropped+1:]...)...)
		if !bytes.Equal(bytes.Join(finish(), nil), bytes.Join(want, nil)) {
			t.Error("the capture differs from the cable")
		}
	})
}
