package conform

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/route"
)

type fault int

const (
	none fault = iota
	silent
	badICRC
	wrongKey
	wrongData
	noPad
	fullPacketIsNeverLast
	lastIsTooLong
	restartsMessage
	stallsAtTwoPackets
	skipsPSNZero
	repeatDiffers
	goesBackToStart
	goesBackPastNak
	diesOnNak
	noTimer
	needsEveryAck
	diesOnMergedAck
	forgetsWhatItSent
	takesStaleAckAsNew
	noRNRWait
	diesOnRNR
	diesOnSecondRNR
	oneRetryTooMany
	ignoresFatalNak
	takesFatalNakAsAck
	startsAfterFatalNak
	likeOldFPGA
)

const (
	scriptedQPN = 256
	scriptedMTU = 256
	stepTime    = 5 * time.Microsecond
)

// habits are the ways in which correct senders differ.
type habits struct {
	timeout time.Duration
	// delay is how long an answer takes to reach the sender.
	delay  time.Duration
	window int
	// ackEvery packets ask for an ACK, as do those that end a message or fill the window.
	ackEvery int
}

// usual has a message out before its first answer is in.
var usual = habits{timeout: 67 * time.Millisecond, delay: 10 * stepTime, window: 64, ackEvery: 1}

type delayed struct {
	due    clock.Instant
	packet bth.Packet
}

// scripted is a go-back-N sender in virtual time, and the bench's end of the link to it. It sends a packet in each step.
type scripted struct {
	link.Link
	habits
	fault fault
	wire  wire
	now   clock.Instant
	open  int // connections
	// mangle may change a packet before its ICRC is made.
	mangle func(transport []byte) []byte

	connection
}

type connection struct {
	order                   Order
	count, end              int // the packets in the first message, and in all
	unacked, next, highest  int
	retries, rnrNaks        int
	failed                  bool
	timeoutAt, blockedUntil clock.Instant
	answers                 []delayed
}

func newBench(h habits, f fault) (*Bench, *scripted) {
	host, fpga := netip.MustParseAddr("192.0.2.11"), netip.MustParseAddr("192.0.2.10")
	near, far := link.NewMemoryPair(1 << 18)
	s := &scripted{Link: near, habits: h, fault: f, wire: wire{link: far, hop: route.Hop{Source: fpga, Destination: host}}}
	return &Bench{
		Link: s, Sender: s, Hop: route.Hop{Source: host, Destination: fpga, MTU: 1500},
		Now: func() clock.Instant { return s.now }, Random: rand.New(rand.NewPCG(1, 2)),
		Options: Options{
			MTU: scriptedMTU, RKey: 0x1234, AnyLength: true, Verify: true,
			Limits: Limits{Timeout: 3 * time.Second, Settle: 100 * time.Millisecond, Quiet: 400 * time.Millisecond, Retries: 7, RNRTimer: 20},
		},
	}, s
}

func (s *scripted) Start(_ context.Context, o Order) (bth.QPN, error) {
	count := int(bth.MTU(scriptedMTU).Packets(o.Length))
	s.connection = connection{order: o, count: count, end: count, failed: s.fault == silent, timeoutAt: clock.Never}
	if s.fault == likeOldFPGA {
		s.end = 1 << 20
	}
	s.open++
	return scriptedQPN, nil
}

func (s *scripted) Continue(Order) (bool, error) {
	if s.fault == likeOldFPGA {
		return false, nil
	}
	if s.end++; s.fault == startsAfterFatalNak && s.failed {
		s.failed, s.unacked, s.next, s.highest = false, s.count, s.count, s.count
	}
	return true, nil
}

func (s *scripted) Finish(context.Context) error {
	s.open--
	s.failed = true
	return nil
}

func (s *scripted) Overruns() bool { return s.fault == likeOldFPGA }

func (s *scripted) Receive(frames []link.Frame) int {
	s.now = s.now.Add(stepTime)
	s.step()
	return s.Link.Receive(frames)
}

func (s *scripted) Wait(deadline clock.Instant) {
	if len(s.answers) > 0 {
		deadline = min(deadline, s.answers[0].due)
	}
	if !s.failed {
		deadline = min(deadline, s.timeoutAt)
	}
	if s.ready() {
		deadline = min(deadline, s.blockedUntil)
	}
	s.now = max(s.now, deadline)
}

func (s *scripted) ready() bool {
	stalled := s.fault == stallsAtTwoPackets && s.order.Length == 2*scriptedMTU && s.next == 1
	return !s.failed && !stalled && s.next < min(s.end, s.unacked+s.window)
}

func (s *scripted) step() {
	packets, _ := s.wire.receive()
	for _, p := range packets {
		a := delayed{due: s.now.Add(s.delay)}
		if a.packet.Parse(p.transport) != nil || a.packet.DestQP() != scriptedQPN {
			panic("an answer is malformed, or for another QP, which hangs the FPGA")
		}
		s.answers = append(s.answers, a)
	}
	for ; len(s.answers) > 0 && s.answers[0].due <= s.now; s.answers = s.answers[1:] {
		p := &s.answers[0].packet
		if index := int(p.PSN().Sub(s.order.PSN)); !s.failed && index >= -1 && index < s.highest {
			s.hear(p.AETH().Syndrome, index)
		}
	}
	if s.now >= s.timeoutAt {
		limit := 7
		if s.fault == oneRetryTooMany {
			limit++
		}
		s.retries++
		s.failed = s.failed || s.retries > limit
		s.goBack(s.unacked)
	}
	if s.ready() && s.now >= s.blockedUntil {
		s.transmit()
	}
}

func (s *scripted) goBack(index int) { s.next, s.timeoutAt = index, clock.Never }

func (s *scripted) startTimer() {
	if s.timeoutAt == clock.Never && s.unacked < s.next && s.fault != noTimer && s.fault != likeOldFPGA {
		s.timeoutAt = s.now.Add(s.timeout)
	}
}

func (s *scripted) advance(to int) {
	if to > s.unacked {
		s.unacked, s.next, s.retries, s.timeoutAt = to, max(s.next, to), 0, clock.Never
		s.startTimer()
	}
}

func (s *scripted) hear(syndrome bth.Syndrome, index int) {
	switch {
	case index < s.unacked:
		if s.fault == takesStaleAckAsNew {
			s.advance(min(s.unacked+1, s.highest))
		}
	case syndrome.IsAck():
		s.hearAck(index)
	case s.fault == likeOldFPGA:
		s.end = min(s.end, max(s.next, s.count))
	case syndrome == bth.NakSequence:
		s.advance(index)
		s.goBack(index)
		switch s.fault {
		case diesOnNak:
			s.failed = true
		case goesBackToStart:
			s.unacked, s.next = 0, 0
		case goesBackPastNak:
			s.next++
		}
	case syndrome.IsRNR():
		s.goBack(index)
		s.retries, s.rnrNaks = 0, s.rnrNaks+1
		s.failed = s.fault == diesOnRNR || s.fault == diesOnSecondRNR && s.rnrNaks == 2
		if s.fault != noRNRWait {
			s.blockedUntil = s.now.Add(syndrome.RNRWait())
		}
	case s.fault == takesFatalNakAsAck:
		s.advance(s.highest)
	default:
		s.failed = s.fault != ignoresFatalNak
	}
}

func (s *scripted) hearAck(index int) {
	switch merged := index > s.unacked; {
	case merged && s.fault == needsEveryAck, index >= s.next && s.fault == forgetsWhatItSent:
	case merged && s.fault == diesOnMergedAck:
		s.failed = true
	default:
		s.advance(index + 1)
	}
}

func (s *scripted) transmit() {
	o, index := s.order, s.next%s.count
	offset := index * scriptedMTU
	if s.next >= s.count && s.fault != likeOldFPGA {
		index, offset, o.Length, o.Immediate = 0, 0, short, false
	}
	payload := make([]byte, min(scriptedMTU, int(o.Length)-offset))
	starts, ends := index == 0, offset+len(payload) == int(o.Length)
	header := bth.Fields{PKey: bth.DefaultPKey, DestQP: o.QPN, PSN: o.PSN.Add(uint32(s.next)), Pad: uint8(bth.PadFor(len(payload)))}
	header.AckReq = ends || (s.next+1)%s.ackEvery == 0 || s.next+1 == s.unacked+s.window
	pattern.Counting.Fill(payload, uint64(offset))
	switch {
	case s.fault == wrongKey:
		o.RKey = 0
	case s.fault == wrongData && index == 6, s.fault == repeatDiffers && s.next < s.highest:
		payload[9]++
	case s.fault == noPad:
		header.Pad = 0
	case s.fault == fullPacketIsNeverLast && o.Length == scriptedMTU:
		ends = false
	case s.fault == lastIsTooLong && o.Length == scriptedMTU+4:
		payload, ends = make([]byte, o.Length), true
	case s.fault == restartsMessage && o.Length == 2*scriptedMTU:
		starts = true
	case s.fault == skipsPSNZero && header.PSN < o.PSN:
		header.PSN++
	}
	header.Opcode = o.opcode(starts, ends)
	transport := header.Append(nil)
	if header.Opcode.Traits().Any(bth.HasRETH) {
		transport = bth.RETH{Addr: o.Addr, RKey: o.RKey, Length: o.Length}.Append(transport)
	}
	transport = append(transport, make([]byte, header.Opcode.HeaderSize()-len(transport))...)
	transport = append(append(transport, payload...), make([]byte, header.Pad)...)
	if s.mangle != nil {
		transport = s.mangle(transport)
	}
	p := s.wire.seal(transport)
	if s.fault == badICRC && header.Pad != 0 {
		p.data[len(p.data)-1]++
	}
	s.wire.send(p)
	s.next++
	s.highest = max(s.highest, s.next)
	s.startTimer()
}
