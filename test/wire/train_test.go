package wire_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/queue"
)

// FuzzTrains holds the short cut for runs of Middle packets to the ordinary path: a message with any flaws
// must have the same effect in trains as in single packets, whether its IP IDs count up or are fixed.
func FuzzTrains(f *testing.F) {
	addScripts(f)
	for seed := range byte(200) { // with few flaws, so that runs get long
		b := append(noise(seed, 7), make([]byte, 16)...)
		b[7+int(seed)%16] = 1 + seed/16
		f.Add(b)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, idStep := range []uint16{1, 0} {
			for _, mode := range []func(*setup){strict, selective} {
				singly, inTrains := playMessage(t, data, mode, idStep, false), playMessage(t, data, mode, idStep, true)
				equal(t, "the outcome", inTrains.text, singly.text)
				if !bytes.Equal(inTrains.memory, singly.memory) {
					t.Fatal("the memory differs")
				}
			}
		}
	})
}

type outcome struct {
	text   string
	memory []byte
}

func playMessage(t *testing.T, s script, mode func(*setup), idStep uint16, inTrains bool) outcome {
	const packets = 12
	transport, psn := pick(&s, bth.RC, bth.RC, bth.UC), pick(&s, 0, bth.MaxPSN-4)
	p := newPeer(t, mode, pick(&s, func(*setup) {}, overIPv6), func(u *setup) { u.transport, u.ReceivePSN, u.SendPSN = transport, psn, psn })
	data := noise(3, packets*mtu)
	room := pick(&s, len(data), len(data), 5*mtu, 5*mtu+1, 2*mtu)
	var sequence []packet
	switch kind := s.choose(3); {
	case kind == 0:
		sequence = p.write(uint32(psn), 0, data)
		sequence[0].length = uint32(room)
	case kind == 1 || transport == bth.UC:
		split := min(room, pick(&s, 0, 3*mtu, 3*mtu+7))
		p.must(p.qp.PostRecv(1, p.region.Segment(0, split), p.region.Segment(split+8, room-split)))
		sequence = message(uint32(psn), data)
	default:
		p.post(queue.Send{Op: queue.OpRead, RemoteAddr: base, RKey: 1}, 0, room)
		sequence = response(uint32(psn), data)
	}

	id := pick[uint16](&s, 1, 0xFFFB)
	var frames []link.Frame
	for i, steps := 0, 0; i < len(sequence) && steps < fuzzSteps; i, steps = i+1, steps+1 { // a train holds 64 KiB
		k := sequence[i]
		k.op |= byte(transport)
		flaw := s.choose(16)
		switch flaw {
		case 1:
			continue
		case 2:
			k.psn = (k.psn - 1) & psnMask
		case 3:
			k.ask = true
		case 4:
			k.qpn = deviceQPN + 1
		case 5:
			k.op ^= writeMiddle ^ sendMiddle
		case 6:
			k.pkey = 0x1234
		case 7:
			k.becn = true
		case 8:
			i = max(i-3, -1)
		}
		k = p.address(k)
		k.id, id = id, id+idStep
		frame := k.frame()
		if flaw == 9 {
			frame[len(frame)-9] ^= 1
		}
		frames = append(frames, link.Frame{Data: frame})
		if inTrains {
			frames = couple(frames, k.envelope, idStep)
		}
	}
	p.link.arriving = frames
	answers := p.settle()
	p.expectGuards()

	counts := p.counts()
	delete(counts, "rx_trains")
	// A run of early responses is kept whole, where single ones turn stale once the requester has gone back.
	counts["stale_response"] += counts["kept_packets"]
	delete(counts, "kept_packets")
	status, err := p.qp.Status()
	p.must(err)
	completions := make([]queue.Completion, 4)
	return outcome{fmt.Sprint(answers, counts, status.Stats, p.qp.State(), completions[:p.cq.Poll(completions)]), p.memory}
}

// couple joins the last frame, whose headers are e, to the one before it if their packets are equally long.
func couple(frames []link.Frame, e envelope, idStep uint16) []link.Frame {
	if len(frames) < 2 {
		return frames
	}
	header := len(e.ethernet()) + len(e.network(0))
	ahead, last := &frames[len(frames)-2], frames[len(frames)-1].Data[header:]
	if ahead.Stride != len(last) && (ahead.Stride != 0 || len(ahead.Data)-header != len(last)) {
		return frames
	}
	payload := slices.Concat(ahead.Data[header:], last)
	e.id -= idStep * uint16(len(payload)/len(last)-1)
	*ahead = link.Frame{Data: slices.Concat(e.ethernet(), e.network(len(payload)), payload), Stride: len(last)}
	return frames[:len(frames)-1]
}
