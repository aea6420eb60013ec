// Package fault makes a link misbehave on demand: rules drop, duplicate, reorder, delay, corrupt or
// ECN-mark single packets, also inside trains, or forge answers to them. An Injector serves a running
// device; Wrap serves a link that the caller steps.
package fault

import (
	"fmt"
	"slices"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/nic"
)

// Link is a link with rules. The goroutine that owns the link beneath owns it too. Frames that no rule
// hits pass in place. Held packets leave, both ways, in Receive.
type Link struct {
	link.Link
	now func() clock.Instant

	rules  []*activeRule
	lastID uint64

	in, out       lane
	streams       streams
	room          []byte         // the reservation
	lent          []*queuedFrame // until the next Receive
	unflushed     bool
	batchConsumed bool // the last batch from beneath was all dropped or held, and more may wait there
	// onIdle, if set, is called once, from a Receive that finds the link idle.
	onIdle func()
}

// Wrap returns a link with no rules yet. now is clock.Now, or a test's clock.
func Wrap(bare link.Link, now func() clock.Instant) *Link {
	tap, _ := bare.(link.Tap)
	l := &Link{
		Link: bare, now: now,
		in:  lane{tap: tap, direction: In, overtakable: map[flow]*queuedFrame{}},
		out: lane{tap: tap, direction: Out, overtakable: map[flow]*queuedFrame{}},
	}
	l.in.back, l.out.back, l.in.streams, l.out.streams = &l.out, &l.in, &l.streams, &l.streams
	return l
}

// Follow gives the link its device's connections. Without them no packet matches a rule that forges, or that
// has a relative PSN or a round.
func (l *Link) Follow(connections nic.Connections) { l.streams = streams{connections: connections} }

// setRules forgets the streams once no rule follows them, since they would fall behind.
func (l *Link) setRules(rules []*activeRule) {
	l.rules = rules
	if !slices.ContainsFunc(rules, (*activeRule).needsPlace) {
		l.Follow(l.streams.connections)
	}
}

// Add puts a rule in force. Its ID is never used again.
func (l *Link) Add(r Rule) (Status, error) {
	if err := r.Check(); err != nil {
		return Status{}, err
	}
	if len(l.rules) == MaxRules {
		return Status{}, fmt.Errorf("there are %d fault rules, which is the limit: remove some", MaxRules)
	}
	l.lastID++
	active := activate(l.lastID, r)
	l.rules = append(l.rules, active)
	return active.Status, nil
}

// List returns the rules, oldest first.
func (l *Link) List() []Status {
	list := make([]Status, len(l.rules))
	for i, r := range l.rules {
		list[i] = r.Status
	}
	return list
}

// Remove ends a rule and returns its final counts. Its held packets keep their times, unless it was the
// last rule, which is as Clear.
func (l *Link) Remove(id uint64) (Status, error) {
	i := slices.IndexFunc(l.rules, func(r *activeRule) bool { return r.ID == id })
	if i < 0 {
		return Status{}, fmt.Errorf("there is no fault rule %d: list the rules to see their IDs", id)
	}
	status := l.rules[i].Status
	l.setRules(slices.Delete(l.rules, i, i+1))
	if len(l.rules) == 0 {
		l.Clear()
	}
	return status, nil
}

// Clear ends every rule, returns their final counts, and sends each held packet on its way.
func (l *Link) Clear() []Status {
	list := l.List()
	l.setRules(nil)
	l.in.timers.Run(clock.Never - 1)
	l.out.timers.Run(clock.Never - 1)
	return list
}

// Idle reports whether the link beneath could take over with nothing lost.
func (l *Link) Idle() bool { return len(l.rules) == 0 && l.Deadline() == clock.Never }

// Deadline returns when Receive next has a packet to move on.
func (l *Link) Deadline() clock.Instant {
	if l.in.first != nil || l.out.first != nil || l.unflushed || l.batchConsumed {
		return 0
	}
	return min(l.in.timers.Next(), l.out.timers.Next())
}

// Reserve implements link.Link. The link is full while earlier frames wait for room.
func (l *Link) Reserve(size int) []byte {
	if !l.drain() {
		return nil
	}
	l.room = l.Link.Reserve(size)
	return l.room
}

// Commit implements link.Link.
func (l *Link) Commit(size, header, stride int) {
	if !l.out.apply(l.rules, link.Frame{Data: l.room[:size], Stride: stride}, l.now) {
		l.Link.Commit(size, header, stride)
	}
}

// drain reports whether every frame that was ready to leave has found room.
func (l *Link) drain() bool {
	for p := l.out.first; p != nil; p = l.out.first {
		room := l.Link.Reserve(len(p.Data))
		if room == nil {
			return false
		}
		l.Link.Commit(copy(room, p.Data), p.header, p.Stride)
		l.out.recycle(l.out.pop())
	}
	return true
}

// Flush implements link.Link.
func (l *Link) Flush() bool {
	drained := l.drain()
	l.unflushed = l.Link.Flush() || !drained
	return l.unflushed
}

// Receive implements link.Link. It ends a reservation, as Flush does.
func (l *Link) Receive(frames []link.Frame) (n int) {
	for _, p := range l.lent {
		l.in.recycle(p)
	}
	l.lent = l.lent[:0]
	// Only an empty queue takes more, which bounds it.
	takesMore := l.in.first == nil
	if l.in.held+l.out.held > 0 {
		now := l.now()
		l.in.timers.Run(now)
		l.out.timers.Run(now)
	}
	if l.out.first != nil || l.unflushed {
		l.Flush()
	}
	if takesMore {
		n = l.receiveBare(frames)
	}
	for ; n < len(frames) && l.in.first != nil; n++ {
		p := l.in.pop()
		frames[n], l.lent = p.Frame, append(l.lent, p)
	}
	l.batchConsumed = l.batchConsumed && n == 0 // a caller that gets frames comes back by itself
	if l.onIdle != nil && l.Idle() {
		l.onIdle()
		l.onIdle = nil
	}
	return n
}

// receiveBare leaves frames in place until one has to be queued. The rest then queue behind it.
func (l *Link) receiveBare(frames []link.Frame) (n int) {
	batch := frames[:l.Link.Receive(frames)]
	for _, frame := range batch {
		switch {
		case l.in.apply(l.rules, frame, l.now):
		case l.in.first != nil:
			l.in.pushCopy(frame)
		default:
			frames[n] = frame
			n++
		}
	}
	l.batchConsumed = n == 0 && len(batch) > 0
	return n
}

// Wait implements link.Link.
func (l *Link) Wait(deadline clock.Instant) { l.Link.Wait(min(deadline, l.Deadline())) }
