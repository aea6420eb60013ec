package fault

import (
	"net/netip"
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
)

// MaxHeld bounds the packets that are held in each direction.
const MaxHeld = 4096

// queuedFrame is a frame in memory of our own.
type queuedFrame struct {
	link.Frame
	header int // the length of its Ethernet, IP and UDP headers
	next   *queuedFrame

	timer     clock.Timer
	flow      flow
	reordered bool
}

// flow is a queue pair's packets in one direction. Hosts may share a number.
type flow struct {
	peer netip.Addr
	qp   bth.QPN
}

// verdict is what the rules together do to a packet.
type verdict struct {
	hit, drop, mark bool
	duplicates      int
	corrupter       *activeRule
	holder          *activeRule
}

// lane is one direction: the frames that are held, and those that are ready to go on.
type lane struct {
	tap         link.Tap // may be nil
	direction   Direction
	back        *lane // where forged answers go
	streams     *streams
	first, last *queuedFrame // ready
	ready       int
	timers      clock.Timers
	held        int
	overtakable map[flow]*queuedFrame
	spare       [2]*queuedFrame // by sizeClass
}

// sizeClass keeps a held packet from taking up the memory of a train.
func sizeClass(size int) int {
	if size > link.MaxFrame {
		return 1
	}
	return 0
}

func (l *lane) take(size int) *queuedFrame {
	spare := &l.spare[sizeClass(size)]
	if p := *spare; p != nil {
		*spare, p.next = p.next, nil
		return p
	}
	p := &queuedFrame{}
	p.timer.Fire = func(clock.Instant) { l.release(p) }
	return p
}

func (l *lane) recycle(p *queuedFrame) {
	spare := &l.spare[sizeClass(len(p.Data))]
	p.next, *spare = *spare, p
}

func (l *lane) push(p *queuedFrame) {
	if l.first == nil {
		l.first = p
	} else {
		l.last.next = p
	}
	l.last = p
	l.ready++
}

func (l *lane) pop() *queuedFrame {
	p := l.first
	l.first, p.next = p.next, nil
	l.ready--
	return p
}

// pushCopy queues a frame unchanged.
func (l *lane) pushCopy(frame link.Frame) {
	p := l.take(len(frame.Data))
	frame.Data = append(p.Data[:0], frame.Data...)
	p.Frame = frame
	l.push(p)
}

func (l *lane) cut(t *train, from, to int, marked bool) *queuedFrame {
	p := l.take(len(t.header) + len(t.Packets(from, to)))
	p.Frame, p.header = t.cut(p.Data, from, to, marked), len(t.header)
	return p
}

func (l *lane) hold(p *queuedFrame, f flow, rule *activeRule, now clock.Instant) {
	l.held++
	p.flow, p.reordered = f, rule.Action == Reorder
	if p.reordered {
		l.overtakable[f] = p
	}
	l.timers.FireBy(&p.timer, rule.due(now))
}

func (l *lane) release(p *queuedFrame) {
	l.timers.Stop(&p.timer)
	l.held--
	if p.reordered {
		delete(l.overtakable, p.flow)
	}
	l.push(p)
}

// apply runs the rules over each packet of a frame. If they leave it whole, it reports false and queues
// nothing. Otherwise the runs between the packets that were hit stay trains.
func (l *lane) apply(rules []*activeRule, frame link.Frame, now func() clock.Instant) (taken bool) {
	t, ok := parse(frame)
	if !ok {
		return false
	}
	peer, count, done := t.peer(l.direction), t.Count(), 0
	follows := slices.ContainsFunc(rules, (*activeRule).needsPlace)
	var at place
	for i := range count {
		packet := t.Packets(i, i+1)
		if len(packet) < bth.Size+bth.ICRCSize {
			break
		}
		f := flow{peer, bth.Header(packet).DestQP()}
		overtaken := l.overtakable[f]
		if follows {
			at = l.streams.locate(l.direction, f, packet)
		}
		v := l.judge(rules, peer, packet, &at, overtaken != nil)
		if !v.drop && v.corrupter == nil {
			at.pass(packet)
		}
		if !v.hit && overtaken == nil {
			continue
		}
		if done < i {
			l.push(l.cut(&t, done, i, false))
		}
		done = i + 1
		if v.drop {
			l.showDrop(&t, i)
			continue
		}
		for range v.duplicates {
			l.push(l.cut(&t, i, done, v.mark))
		}
		p := l.cut(&t, i, done, v.mark)
		if v.corrupter != nil {
			// The BTH stays whole, so that a receiver finds the queue pair and gets as far as the ICRC.
			rest := p.Data[p.header+bth.Size:]
			bit := v.corrupter.random(l.direction).IntN(8 * len(rest))
			rest[bit/8] ^= 1 << (bit % 8)
		}
		if v.holder != nil {
			l.hold(p, f, v.holder, now())
			continue
		}
		l.push(p)
		if overtaken != nil {
			l.release(overtaken)
		}
	}
	if 0 < done && done < count {
		l.push(l.cut(&t, done, count, false))
	}
	return done > 0
}

// judge shows a packet to every rule, so that no rule's counting depends on another's.
func (l *lane) judge(rules []*activeRule, peer netip.Addr, h bth.Header, at *place, overtakes bool) (v verdict) {
	if at.silenced(h.PSN()) {
		v.hit, v.drop = true, true
	}
	for _, r := range rules {
		switch {
		case !r.matches(l.direction, peer, h) || !r.matchesPlace(at, h) || !r.picks(l.direction):
			continue
		case r.holds() && v.holder != nil, r.Action == Reorder && overtakes:
			continue
		case r.holds() && l.held == MaxHeld, r.forges() && l.back.ready >= MaxHeld:
			r.Overflows++
			continue
		}
		r.Hits++
		v.hit = true
		switch r.Action {
		case Drop:
			v.drop = true
		case Duplicate:
			v.duplicates++
		case Corrupt:
			v.corrupter = r
		case Mark:
			v.mark = true
		case Delay, Reorder:
			v.holder = r
		case RNRNak, Nak, StaleAck, CNP:
			l.answer(r, at, h.PSN())
			v.drop = v.drop || r.refuses()
		}
	}
	return v
}
