package wire_test

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// script deals out a fuzzer's bytes as choices, and then zeros.
type script []byte

func (s *script) choose(n int) int {
	if len(*s) == 0 {
		return 0
	}
	b := (*s)[0]
	*s = (*s)[1:]
	return int(b) % n
}

func pick[T any](s *script, options ...T) T { return options[s.choose(len(options))] }

const (
	fuzzMTU   = 256
	fuzzSize  = 8 * fuzzMTU
	fuzzSteps = 48
)

var (
	filler     = noise(1, 2*fuzzMTU)
	allOpcodes = slices.Sorted(maps.Keys(shapes))
)

func small(s *setup) { s.MTU, s.size, s.linkMTU = fuzzMTU, fuzzSize, fuzzMTU+96 }

func (s *script) length() int {
	return pick(s, 8, 0, 1, 3, fuzzMTU-1, fuzzMTU, fuzzMTU+1, 2*fuzzMTU, 2*fuzzMTU+8, fuzzSize)
}

func (s *script) payload(op byte) []byte {
	least, most := shapes[op].payload.bounds(fuzzMTU)
	return filler[:pick(s, min(max(least, 8), most), most, least, 1, 3, 0, fuzzMTU-1, fuzzMTU+1, 2*fuzzMTU)]
}

func (s *script) transport() func(*setup) {
	transport, psn := pick(s, bth.RC, bth.RC, bth.UC, bth.UD), pick(s, 0, bth.MaxPSN-2)
	return func(u *setup) { u.transport, u.ReceivePSN, u.SendPSN = transport, psn, psn }
}

func framesDropped(c rdma.Counters) uint64 {
	return c.NotRoCE + c.BadIPHeader + c.IPFragment + c.BadUDPLength + c.ForeignAddress
}

func packetsDropped(c rdma.Counters) uint64 {
	return c.ShortPacket + c.ICRCErrors + c.BadVersion + c.UnknownOpcode + c.WrongPKey + c.UnknownQP + c.WrongPeer +
		c.WrongTransport + c.WrongState + c.WrongQKey + c.OutOfSequence + c.DuplicateRequest + c.OutOfBuffer +
		c.RespInvalidRequest + c.RespRemoteAccessErrors + c.RespLocalLengthError + c.RespOperationalErrors +
		c.AbandonedMessagePackets + c.StaleResponse
}

// progress is what changes when a packet is taken rather than dropped.
type progress struct {
	requests, cnps, bytes uint64
}

func (p *peer) progress() progress {
	c := p.counters()
	status, err := p.qp.Status()
	p.must(err)
	return progress{c.RxSendRequests + c.RxWriteRequests, c.CNPHandled, status.ReceivedBytes}
}

// deliver sends one frame, which must either be taken or be counted as dropped.
func (p *peer) deliver(frame link.Frame) {
	p.t.Helper()
	before, done := p.counters(), p.progress()
	answers := p.sendFrame(frame)
	after := p.counters()
	if framesDropped(after)+packetsDropped(after) == framesDropped(before)+packetsDropped(before) &&
		p.progress() == done && len(answers) == 0 {
		p.t.Fatalf("the frame %x vanished uncounted", frame.Data)
	}
}

func (p *peer) expectGuards() {
	p.t.Helper()
	p.expectMemory(0, p.memory)
}

// FuzzFrames sends any bytes as a frame or a train. A sealed input gets headers and ICRCs that hold.
func FuzzFrames(f *testing.F) {
	for _, family := range []func(*setup){func(*setup) {}, overIPv6} {
		p := newPeer(f, small, family)
		for _, op := range allOpcodes {
			k := p.address(p.read(0, 0, 8))
			k.op, k.qkey, k.tagged, k.payload = op, qkey, op%2 == 1, new(script).payload(op)
			ipv6 := bit(k.to.Is6(), 1)
			f.Add(k.frame(), uint16(0), ipv6)
			f.Add(bytes.Repeat(k.transport(), 2), uint16(len(k.transport())+4), ipv6|2|op>>5<<2)
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, stride uint16, mode byte) {
		p := newPeer(t, small, func(s *setup) {
			if mode&1 != 0 {
				overIPv6(s)
			}
			s.transport = [...]bth.Transport{bth.RC, bth.UC, bth.RC, bth.UD}[mode>>2&3]
		})
		p.postReceive(0, fuzzSize)
		frame := link.Frame{Data: bytes.Clone(data), Stride: int(stride), Tag: uint16(mode >> 4)}
		if mode&2 != 0 {
			frame.Data = train(p.address(packet{}).envelope, data[:min(len(data), 8000)], int(stride))
		}
		p.deliver(frame)
		p.expectGuards()
	})
}

// train cuts transport bytes so that each piece and its ICRC fill a stride, behind one set of headers.
func train(e envelope, transport []byte, stride int) []byte {
	if stride <= 4 {
		return e.wrap(transport)
	}
	var payload []byte
	next := e
	for piece := range slices.Chunk(transport, stride-4) {
		frame := next.wrap(piece)
		payload = append(payload, frame[len(frame)-len(piece)-4:]...)
		next.id++
	}
	return slices.Concat(e.ethernet(), e.network(len(payload)), payload)
}

func addScripts(f *testing.F) {
	f.Add([]byte{})
	for seed := range byte(64) {
		b := noise(seed, 400)
		for i, mask := range noise(seed+64, len(b)) {
			if mask > 50 { // zero is the lawful choice, which lets a sequence go on
				b[i] = 0
			}
		}
		f.Add(b)
		f.Add(b[1:]) // an odd length is strict go-back-N
	}
}

// FuzzResponder sends well-formed requests with any order, keys and ranges.
func FuzzResponder(f *testing.F) {
	addScripts(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		s := script(data)
		p := newPeer(t, small, s.transport(), func(u *setup) { u.MaxDestRdAtomic = pick[uint8](&s, 16, 2, 0); u.goBackN = len(data)%2 == 1 })

		// Nothing may change the forbidden memory, and only its first key may read it.
		forbidden := noise(2, fuzzSize)
		readable := p.register(forbidden, mr.RemoteRead)
		secret := bytes.Repeat([]byte("secret! "), fuzzSize/8)
		foreign, err := p.newDomain().RegisterAt(secret, base, mr.LocalWrite|mr.Remote)
		p.must(err)
		closed := p.register(secret, mr.LocalWrite|mr.Remote)
		p.must(closed.Close())
		keys := []uint32{p.region.Key, readable.Key, p.register(secret, mr.LocalWrite).Key, foreign.Key, closed.Key, p.region.Key ^ 1, 0}

		for step := 0; len(s) > 0 && step < fuzzSteps; step++ {
			switch s.choose(16) {
			case 1, 2:
				segment := queue.Segment{Addr: base + fuzzSize - 2*fuzzMTU, Length: uint32(s.length()), Key: pick(&s, keys[:2]...)}
				p.must(p.qp.PostRecv(0, p.region.Segment(0, s.length()), segment))
			case 3:
				_ = p.region.Close() // it may be closed already
			case 4, 5: // these wait in the link, so that a burst meets answers that are still due
				p.link.arriving = append(p.link.arriving, link.Frame{Data: s.request(p, keys).frame()})
			case 6, 7:
				for _, k := range p.send(s.request(p, keys)) {
					if bytes.Contains(k.payload, []byte("secret")) || k.original == binary.NativeEndian.Uint64(secret) {
						t.Fatalf("%v gives away memory that the peer may not read", k)
					}
				}
			default:
				p.settle()
				p.deliver(link.Frame{Data: s.request(p, keys).frame()})
			}
		}
		p.settle()
		p.expectGuards()
		if !bytes.Equal(forbidden, noise(2, fuzzSize)) || bytes.Count(secret, []byte("secret! ")) != fuzzSize/8 {
			t.Fatal("memory changed that the peer may not write")
		}
	})
}

func (s *script) request(p *peer, keys []uint32) packet {
	a, err := p.qp.Query()
	p.must(err)
	op := allOpcodes[(writeOnly+s.choose(len(allOpcodes)))%len(allOpcodes)]
	if _, exists := shapes[op|byte(p.setup.transport)]; exists {
		op |= byte(p.setup.transport)
	}
	waiting := len(p.link.arriving)
	return p.address(packet{
		op: op, psn: uint32(int(a.ReceivePSN) + pick(s, waiting, 0, -1, -2, -3, -8, 1, 2, 1<<23, 1<<23-1)),
		ask: s.choose(2) == 0, rkey: pick(s, keys...), imm: pick(s, keys...), qkey: pick[uint32](s, qkey, 0),
		addr:   pick[uint64](s, base, base+4, base+fuzzMTU, base+fuzzSize-8, base+fuzzSize-fuzzMTU, base+fuzzSize, base-1, 0, 1<<64-4),
		length: pick(s, uint32(s.length()), 1<<31, 1<<32-1), swap: 1, feth: uint32(s.choose(64)),
		payload: s.payload(op), envelope: envelope{tos: byte(s.choose(4))},
	})
}

// FuzzRequester posts any requests and answers them with well-formed responses in any order.
func FuzzRequester(f *testing.F) {
	addScripts(f)
	f.Fuzz(func(t *testing.T, data []byte) {
		s := script(data)
		p := newPeer(t, small, func(u *setup) {
			u.SendPSN, u.MaxRdAtomic = pick(&s, 0, bth.MaxPSN-2), pick[uint8](&s, 16, 1)
			u.Retry, u.RNRRetry, u.Timeout = pick[uint8](&s, 7, 1, 0), pick[uint8](&s, 7, 1), 8
			u.goBackN = len(data)%2 == 1
		})
		const landing = fuzzSize / 2 // only what lies from here on is ever a READ's or an atomic's buffer
		spare := p.register(noise(3, fuzzSize), mr.LocalWrite)
		var posted uint64
		for step := 0; len(s) > 0 && step < fuzzSteps; step++ {
			switch s.choose(16) {
			case 1, 2, 3, 4, 5:
				request := queue.Send{ID: posted, Flags: queue.Signaled | pick(&s, 0, queue.Fence, queue.Solicited), Op: pick(&s,
					queue.OpWrite, queue.OpRead, queue.OpSend, queue.OpFetchAdd, queue.OpWriteImm, queue.OpSendInvalidate,
					queue.OpAtomicWrite, queue.OpFlush, queue.OpLocalInvalidate)}
				p.must(p.qp.PostSend(&request, pick(&s, p.region, p.region, spare).Segment(landing, s.length())))
				posted++
			case 6:
				p.wait(pick(&s, 200*time.Microsecond, time.Millisecond, 3*time.Millisecond))
			case 7:
				_ = spare.Close() // it may be closed already
			case 8:
				a := p.setup.Attributes
				a.State = pick(&s, queue.SendDrained, queue.ReadyToSend)
				_ = p.qp.Modify(t.Context(), a, rdma.SetState) // the state may refuse
			default:
				p.respond(&s)
			}
		}

		// With a silent peer every request must end, once and in order, and none succeed after a failure.
		if p.qp.State() == queue.SendDrained {
			p.setup.State = queue.ReadyToSend
			p.must(p.qp.Modify(t.Context(), p.setup.Attributes, rdma.SetState))
		}
		p.settle()
		p.wait(time.Second)
		completions := make([]queue.Completion, fuzzSteps+1)
		equal(t, "the number of completions", uint64(p.cq.Poll(completions)), posted)
		for i, c := range completions[:posted] {
			equal(t, "a completion's ID", c.ID, uint64(i))
			if i > 0 && c.Status == queue.Success && completions[i-1].Status != queue.Success {
				t.Fatalf("a success follows a failure: %+v", completions[:posted])
			}
		}
		p.expectMemory(landing, p.memory[landing:])
	})
}

// respond sends one response near the oldest outstanding PSN. It must be taken, or counted.
func (p *peer) respond(s *script) {
	p.t.Helper()
	if s.choose(8) != 1 {
		p.settle()
	}
	before, err := p.qp.Status()
	p.must(err)
	counters := p.counters()
	op := pick[byte](s, acknowledge, readOnly, readFirst, readMiddle, readLast, atomicAck)
	k := packet{
		op: op, payload: s.payload(op), original: 1,
		psn:      uint32(int(p.setup.SendPSN) + int(before.AckedPackets) + pick(s, 0, 1, 2, 3, 5, -1, -2, 1<<23)),
		syndrome: pick[byte](s, ack, 0, nakSequence, rnrNak|1, nakSequence, rnrNak|14, nakInvalid, nakAccess, 0x64, 0x40, 0xFF),
	}
	p.send(k)
	// An ACK ahead of a response that is due is noted, and counts only if that does not come.
	if op == acknowledge && k.syndrome <= ack && !p.setup.goBackN {
		return
	}
	after, err := p.qp.Status()
	p.must(err)
	if c := p.counters(); c.TransportCounters == counters.TransportCounters && after.AckedPackets == before.AckedPackets {
		p.t.Fatalf("a response with opcode %#02x vanished uncounted", op)
	}
}
