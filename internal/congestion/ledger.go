package congestion

import "github.com/roced/roced/internal/clock"

// Share counts one client's packets in a window.
type Share struct{ inFlight int }

// Idle reports whether the client has nothing on its way.
func (s *Share) Idle() bool { return s.inFlight == 0 }

// entry is what one burst still takes of the window.
type entry struct {
	sentAt  clock.Instant
	share   *Share
	packets int32
	fresh   bool
}

// ledger lists the bursts of all flows in the order of their sending, which is the order of a queue. Entries are
// numbered from zero.
type ledger struct {
	entries  fifo[entry]
	oldest   uint64
	passed   uint64 // the newest known to have arrived; those before it are overtaken
	inFlight int
}

func (l *ledger) next() uint64 { return l.oldest + uint64(l.entries.count) }

func (l *ledger) open(now clock.Instant, share *Share, fresh bool) (number uint64) {
	l.entries.push(entry{sentAt: now, share: share, fresh: fresh})
	return l.next() - 1
}

// isNewest reports whether an entry is the last, and can still be added to.
func (l *ledger) isNewest(number uint64) bool { return l.entries.count > 0 && number+1 == l.next() }

func (l *ledger) add(packets int) {
	e := l.entries.last()
	e.packets += int32(packets)
	e.share.inFlight += packets
	l.inFlight += packets
}

// reduce lets an entry take no more than some packets.
func (l *ledger) reduce(number, left uint64) {
	if number < l.oldest {
		return
	}
	e := l.entries.at(int(number - l.oldest))
	if uint64(e.packets) <= left {
		return
	}
	gone := int(e.packets) - int(left)
	e.packets, e.share.inFlight, l.inFlight = int32(left), e.share.inFlight-gone, l.inFlight-gone
	for l.entries.count > 0 && l.entries.at(0).packets == 0 {
		l.entries.pop()
		l.oldest++
	}
}

// overtaken returns the oldest entry if a later one has arrived.
func (l *ledger) overtaken() *entry {
	if l.entries.count == 0 || l.oldest >= l.passed {
		return nil
	}
	return l.entries.at(0)
}
