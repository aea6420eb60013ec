// Package congestion finds out how much a path carries, from loss and delay alone. All the queue pairs that
// reach one host share a Window for what they send and another for what they ask to be sent. An AnswerPace slows
// the READ responses to a host that has no window of its own. Time is an argument.
package congestion

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

// Sizes, in packets.
const (
	// MaxTurn is the most that one queue pair sends in a row.
	MaxTurn = 64
	// NearbyWindow is the largest window on a path of under 2 ms. More would only wait in the peer's receive ring.
	NearbyWindow = 1024

	initialWindow = 64
	largestWindow = 8 * NearbyWindow
)

const (
	// Growth speeds up with each round trip since the last cut, to an eighth of the window in each.
	calmRounds, calmDivisor = 32, 256

	// In a queue it is a packet in each round trip, and one more for each such time since the last cut. That is about
	// what CUBIC takes, so that the two share a port.
	boldness, boldest = 200 * time.Millisecond, 16

	deepestCut, firstCut, mildestCut = 0.7, 0.5, 0.95

	leastQueued = 4 // packets

	// startupQueue ends the doubling of the window before a deep buffer overflows.
	startupQueue = 4 * time.Millisecond
	// longestQueue is taken for loss. It is within twice perftest's ACK time-out.
	longestQueue = 120 * time.Millisecond
	// wariness is how long after a cut a path counts as congested.
	wariness = time.Second

	// Without a queue, loss is taken for damage unless lossSample packets are lost with fewer than leastSpacing
	// delivered for each. A very small buffer, or a policer, shows only so.
	lossSample, leastSpacing = 16, 8
	// twinSpacing is about 2% loss.
	twinSpacing = 48
	// Run is so many packets lost in a row as only a full buffer explains.
	Run = 4
)

// Window limits the packets on their way in one direction of a path.
type Window struct {
	lossless bool // the link makes senders wait instead
	size     float64
	starting bool // it doubles in each round trip
	trip     roundTrip
	ledger   ledger
	pace     pace
	silence  silence

	roundEnd         uint64 // the ledger's entry whose delivery ends the round trip
	peak, formerPeak int    // the most in flight, in this round trip and the last
	got, formerGot   int    // packets delivered in them
	calm             int    // round trips since the last cut

	cuts      uint32
	cutAt     clock.Instant
	waryUntil clock.Instant
	cutCount  *uint64

	delivered, lost int     // in this sample of losses
	sinceLoss       int     // packets delivered
	spacing         float64 // the usual number of packets between losses, or zero
}

// NewWindow returns the window of a path that is not yet known. It adds its cuts to a counter.
func NewWindow(lossless bool, cuts *uint64) Window {
	return Window{lossless: lossless, size: initialWindow, starting: true, cutCount: cuts}
}

// SetLossless changes what NewWindow was told.
func (w *Window) SetLossless(lossless bool) { w.lossless = lossless }

// Size returns how many packets may be on their way.
func (w *Window) Size() int { return int(w.size) }

// InFlight returns how many are.
func (w *Window) InFlight() int { return w.ledger.inFlight }

// RoundTrip returns the smoothed time from a request to its answer, or zero before the first.
func (w *Window) RoundTrip() time.Duration { return w.trip.smoothed }

// Span returns how many packets one queue pair may have unacknowledged. Those behind a gap have left the path, but
// more than this would add gaps faster than they are mended.
func (w *Window) Span() int { return min(w.largest()/2, max(2*w.Size(), initialWindow)) }

func (w *Window) largest() int {
	return min(max(1, int(w.trip.least/time.Millisecond))*NearbyWindow, largestWindow)
}

// Congested reports whether the path has a queue, or has lately lost packets from one.
func (w *Window) Congested(now clock.Instant) bool { return now < w.waryUntil || w.trip.queued() }

// TooSoon reports whether a request that left so long ago cannot have been answered yet.
func (w *Window) TooSoon(age time.Duration) bool { return age < w.trip.least*3/4 }

func (w *Window) used() int { return max(w.peak, w.formerPeak) }

// grow follows a delivery. A window that is less than half used has not been put to the test, and stays. So does
// one that delivers less than a third of itself.
func (w *Window) grow(now clock.Instant, packets int) {
	w.delivered, w.sinceLoss, w.got = w.delivered+packets, w.sinceLoss+packets, w.got+packets
	limit := min(2*w.used(), 3*max(w.got, w.formerGot), w.largest())
	if w.Size() >= limit {
		return
	}
	gain := float64(packets)
	switch {
	case w.starting && w.trip.deeplyQueued(): // the path is full, and a doubling would overflow its buffer
		gain /= 4
	case w.starting:
	case w.trip.deeplyQueued():
		gain *= min(1+float64(now.Sub(w.cutAt))/float64(boldness), boldest) / w.size
	default:
		gain = gain/w.size + gain*float64(w.calm)/calmDivisor
	}
	w.size = min(w.size+gain, float64(limit))
}

func (w *Window) endRound() {
	w.roundEnd, w.calm = w.ledger.next(), min(w.calm+1, calmRounds)
	w.peak, w.formerPeak, w.got, w.formerGot = w.ledger.inFlight, w.peak, 0, w.got
}

// measure takes the round trip of a packet that was sent only once.
func (w *Window) measure(now, sentAt clock.Instant) {
	w.trip.measure(now, now.Sub(sentAt), w.ledger.inFlight == 0)
	queue := w.trip.queue()
	if w.starting && queue > startupQueue {
		w.starting, w.cutAt = false, sentAt
	}
	if queue > longestQueue && sentAt > w.cutAt {
		w.cut(now, deepestCut)
	}
}

// Loss is packets that a path has dropped.
type Loss struct {
	Packets int
	InARun  bool
	// Hidden is how many packets were sent twice since the last loss, so that none of theirs could show.
	Hidden int
}

// Unheard is the loss of packets that were never answered. It counts for few, since only the answer may be lost.
func Unheard(packets int) Loss { return Loss{Packets: min(1+packets/8, Run)} }

// lose may cut the window, unless the packets left before the last cut.
func (w *Window) lose(now clock.Instant, loss Loss, sinceCut bool) {
	dense := loss.InARun
	w.delivered = max(w.delivered-loss.Hidden, 0)
	if w.lost += loss.Packets; w.lost >= lossSample {
		dense = dense || w.delivered < leastSpacing*w.lost
		w.delivered, w.lost = 0, 0
	}
	deepest := deepestCut
	if w.starting {
		deepest = firstCut
	}
	switch {
	case !sinceCut:
	case dense:
		w.cut(now, deepest)
	case w.fillsQueue():
		w.cut(now, min(max(w.trip.unqueuedShare(), deepest), mildestCut))
	}
}

// fillsQueue reports whether the window is large enough for a queue to be its doing. Late hosts look like one too.
func (w *Window) fillsQueue() bool {
	return w.trip.queued() && w.size*(1-w.trip.unqueuedShare()) >= leastQueued
}

func (w *Window) cut(now clock.Instant, share float64) {
	if w.lossless {
		return
	}
	w.size = max(1, min(w.size, max(float64(w.used()), w.size/2))*share)
	w.starting, w.calm = false, 0
	w.cuts, w.cutAt, w.waryUntil = w.cuts+1, now, now.Add(wariness)
	*w.cutCount++
}

// noteSpacing takes the packets since the last loss, less those whose loss could not have shown.
func (w *Window) noteSpacing(hidden int) {
	seen := float64(min(max(w.sinceLoss-hidden, 1), largestWindow))
	if w.spacing == 0 {
		w.spacing = seen
	}
	w.spacing, w.sinceLoss = w.spacing+(seen-w.spacing)/8, 0
}

// WorthRepeating returns how many of the packets behind a gap to send again unasked. A NAK names one gap, so
// a path that holds several at a time mends fewer than it makes, and stands half empty. Repeats fill that room.
func (w *Window) WorthRepeating(behind int) int {
	if w.spacing == 0 || w.trip.least < longPath || w.trip.queued() || float64(behind) < 2*w.spacing {
		return 0
	}
	holds := w.size * float64(w.trip.least) / float64(w.trip.smoothed)
	return min(max(int(holds-w.spacing)/2, 0), behind)
}

// WorthTwins reports whether a repair should go twice, for a queue pair with so many packets behind the gap. The path
// must lose many, and stand idle while the queue pair waits to find that the repair or its answer was among them.
func (w *Window) WorthTwins(behind int) bool {
	lossy := w.spacing > 0 && w.spacing < twinSpacing
	return lossy && w.trip.smoothed >= longPath && w.trip.queue() < shortQueue && 2*behind >= w.Size()
}
