package congestion

import (
	"cmp"
	"time"

	"github.com/roced/roced/internal/clock"
)

// Kind says why packets are sent.
type Kind uint8

// The kinds.
const (
	Fresh  Kind = iota
	Repair      // the peer has shown that they are missing
	Guess       // after a silence; the first copies may yet arrive
)

// burst is consecutive packets that left together, less those that have arrived.
type burst struct {
	first, end uint64
	sentAt     clock.Instant
	entry      uint64
	kind       Kind
	timed      bool // its answer will give a round trip
}

// Flow is one queue pair's packets in a Window. Their sequence numbers are PSNs that do not wrap.
type Flow struct {
	window  *Window
	bursts  fifo[burst] // in the order of their sending
	repeats int         // bursts that are not Fresh

	// The first packet sent since the window's cuts numbered so many.
	cuts     uint32
	sinceCut uint64
}

// Join moves the flow to a window.
func (f *Flow) Join(w *Window) {
	f.Clear()
	f.window, f.cuts, f.sinceCut = w, w.cuts-1, 0
}

// Clear forgets all packets.
func (f *Flow) Clear() { f.drop(f.bursts.count) }

// Refused is Clear for packets that have arrived and were turned away.
func (f *Flow) Refused() {
	if f.bursts.count > 0 {
		f.window.pass(f.bursts.at(0).entry)
	}
	f.Clear()
}

// Sent records packets that have left, or responses that were asked for.
func (f *Flow) Sent(now clock.Instant, first, end uint64, kind Kind, share *Share) {
	w := f.window
	if kind == Fresh && f.cuts != w.cuts {
		f.cuts, f.sinceCut = w.cuts, first
	}
	if !f.extend(now, first, end, kind) {
		f.begin(now, first, end, kind, share)
	}
	packets := int(end - first)
	if packets > max(w.Size(), MaxTurn) { // a READ that is not split must leave room for others
		packets = max(1, w.Size()/2)
	}
	w.charge(now, packets)
}

func (f *Flow) extend(now clock.Instant, first, end uint64, kind Kind) bool {
	if f.bursts.count == 0 {
		return false
	}
	b := f.bursts.last()
	if b.end != first || b.sentAt != now || b.kind != kind || !f.window.ledger.isNewest(b.entry) {
		return false
	}
	b.end = end
	return true
}

func (f *Flow) begin(now clock.Instant, first, end uint64, kind Kind, share *Share) {
	if kind != Fresh {
		f.repeats++
		for i := range f.bursts.count {
			if b := f.bursts.at(i); b.first < end && first < b.end {
				b.timed = false
			}
		}
	}
	f.bursts.push(burst{first, end, now, f.window.ledger.open(now, share, kind == Fresh), kind, true})
}

// Acked takes an ACK, or a NAK, that newly covers some packets and all before them.
//
// The last of them to be sent has arrived, so whatever was sent before it has left the path: lost, or kept by the peer.
func (f *Flow) Acked(now clock.Instant, packets int, before uint64, byNak bool) {
	w := f.window
	cause, doubtful := -1, false
	for i := range f.bursts.count {
		b := f.bursts.at(i)
		if b.first >= before && f.repeats == 0 {
			break
		}
		if b.first >= min(before, b.end) {
			continue
		}
		if doubtful = !f.explains(b, now); !doubtful {
			cause = i
		}
		f.trim(b, before)
	}
	if cause >= 0 {
		b := f.bursts.at(cause)
		// It takes a later packet to draw a NAK, unless the peer has some already.
		late := byNak && (b.kind == Fresh || now.Sub(b.sentAt) > 2*w.patience())
		f.passed(cause, now, !doubtful && !late)
	}
	f.dropEmpty()
	w.deliver(now, packets)
}

// Arrived takes responses, in whatever order.
func (f *Flow) Arrived(now clock.Instant, first, end uint64) {
	for i := range f.bursts.count {
		b := f.bursts.at(i)
		if first < b.first || first >= b.end {
			continue
		}
		f.trim(b, end)
		if f.explains(b, now) {
			f.passed(i, now, true)
		}
		break
	}
	f.dropEmpty()
	f.window.deliver(now, int(end-first))
}

// explains reports whether an answer that covers a burst is to that burst, and not to an earlier copy.
func (f *Flow) explains(b *burst, now clock.Instant) bool {
	w, age := f.window, now.Sub(b.sentAt)
	if b.kind == Guess && b.timed && age > w.trip.smoothed {
		b.timed = false
		w.trip.smooth(age) // whichever copy it was, it took this long at least
	}
	return b.kind == Fresh || b.kind == Repair && !w.TooSoon(age)
}

// passed follows the arrival of some of the burst at an index.
func (f *Flow) passed(index int, now clock.Instant, timely bool) {
	w, b := f.window, f.bursts.at(index)
	timed := b.timed && timely
	b.timed = false
	f.drop(index)
	switch {
	case timed && b.kind == Fresh:
		w.measure(now, b.sentAt)
	case timed:
		w.trip.note(now, now.Sub(b.sentAt))
	}
	w.pass(b.entry)
}

func (f *Flow) trim(b *burst, before uint64) {
	b.first = min(before, b.end)
	f.window.ledger.reduce(b.entry, b.end-b.first)
}

func (f *Flow) dropEmpty() {
	for f.bursts.count > 0 && f.bursts.at(0).first == f.bursts.at(0).end {
		f.drop(1)
	}
}

func (f *Flow) drop(count int) {
	for range count {
		b := f.bursts.at(0)
		f.window.ledger.reduce(b.entry, 0)
		if b.kind != Fresh {
			f.repeats--
		}
		f.bursts.pop()
	}
}

// Lost reports a gap that begins at a packet.
func (f *Flow) Lost(now clock.Instant, first uint64, loss Loss) {
	w := f.window
	if !w.trip.queued() {
		w.noteSpacing(loss.Hidden)
	}
	repeat := f.repeatOf(first)
	w.lose(now, loss, f.cuts == w.cuts && first >= f.sinceCut || repeat != nil && repeat.sentAt > w.cutAt)
}

// shortQueue drains before a gap can be mended, with the time that hosts take for that.
const shortQueue = time.Millisecond

// Stalled says that no ACK will come until a gap is mended. A long queue keeps the path busy meanwhile. With a
// short one the flow's packets cease to count, and the pace alone limits what follows.
func (f *Flow) Stalled() {
	if t := &f.window.trip; t.queue() < t.least*3/4+shortQueue {
		f.Gone()
	}
}

// HeldUp says that what is on its way may be waiting at the peer, so that its answers give no round trip.
func (f *Flow) HeldUp() {
	for i := range f.bursts.count {
		f.bursts.at(i).timed = false
	}
}

// Gone says that all the flow's packets have left the path.
func (f *Flow) Gone() {
	for i := range f.bursts.count {
		f.window.ledger.reduce(f.bursts.at(i).entry, 0)
	}
}

// Patience returns how long an answer can take, or zero if that is not known.
func (f *Flow) Patience() time.Duration { return f.window.trip.patience() }

// repeatOf returns the last burst that repeated a packet, or nil.
func (f *Flow) repeatOf(sequence uint64) *burst {
	for i := f.bursts.count - 1; f.repeats > 0 && i >= 0; i-- {
		if b := f.bursts.at(i); b.kind != Fresh && b.first <= sequence && sequence < b.end {
			return b
		}
	}
	return nil
}

// JustSent reports whether a packet has been repeated too lately for any answer.
func (f *Flow) JustSent(now clock.Instant, sequence uint64) bool {
	b := f.repeatOf(sequence)
	return b != nil && f.window.TooSoon(now.Sub(b.sentAt))
}

// MovedAt returns when the queue last moved in which the oldest packet may be waiting, or zero if it is overtaken.
func (f *Flow) MovedAt(oldest uint64) clock.Instant {
	if f.bursts.count == 0 || cmp.Or(f.repeatOf(oldest), f.bursts.at(0)).entry < f.window.ledger.passed {
		return 0
	}
	return f.window.silence.heardAt
}
