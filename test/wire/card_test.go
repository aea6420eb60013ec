package wire_test

import (
	"time"
)

// perftest's defaults.
const (
	cardMessage    = 64 << 10
	cardDepth      = 128
	cardAckTimeout = 4096 << 14 * time.Nanosecond
	cardRetries    = 7
)

// wireOverhead is what a packet takes on a cable beside its payload: the preamble, headers, CRCs and gap.
const wireOverhead = 82

// card is a hardware sender of WRITEs. It has no window, and goes back N on a NAK or a time-out.
type card struct {
	mtu      int
	depth    int // the messages that a queue pair has posted at any time
	messages int // that each queue pair sends in all
	qps      []*cardQP
	turn     int
	freeAt   time.Duration // when the port has sent its last packet

	timeouts int
	failed   bool // a queue pair has run out of retries
}

// cardQP counts packets from zero, so that a packet's number is its PSN.
type cardQP struct {
	index                  int
	limiter                rateLimiter
	unacked, next, highest int
	sendAt, timeoutAt      time.Duration
	retries                int
}

// cardPacket names a packet, whose bytes are made only if it is received.
type cardPacket struct{ qp, number int }

func (c *card) packetsPerMessage() int { return cardMessage / c.mtu }

func (c *card) done() bool {
	for _, q := range c.qps {
		if q.unacked < c.messages*c.packetsPerMessage() {
			return false
		}
	}
	return true
}

// tick runs the card for the microsecond that starts now.
func (c *card) tick(now time.Duration, send func(cardPacket)) {
	for _, q := range c.qps {
		q.limiter.tick(now)
		if q.unacked < q.highest && now >= q.timeoutAt {
			c.timeouts++
			c.goBack(q, now)
		}
	}
	c.freeAt = max(c.freeAt, now)
	bits := float64(8 * (c.mtu + wireOverhead))
	for idle := 0; c.freeAt < now+time.Microsecond && idle < len(c.qps); c.turn++ {
		q := c.qps[c.turn%len(c.qps)]
		posted := min(q.unacked/c.packetsPerMessage()+c.depth, c.messages)
		if q.sendAt >= now+time.Microsecond || q.next == posted*c.packetsPerMessage() {
			idle++
			continue
		}
		if q.unacked == q.highest {
			q.timeoutAt = now + cardAckTimeout
		}
		send(cardPacket{q.index, q.next})
		q.next++
		q.highest = max(q.highest, q.next)
		q.sendAt = max(q.sendAt, now) + time.Duration(bits*1e9/q.limiter.rate())
		q.limiter.sent(c.mtu + wireOverhead)
		c.freeAt += time.Duration(bits * 1e9 / lineRate)
		idle = 0
	}
}

func (c *card) receive(q *cardQP, k packet, now time.Duration) {
	switch {
	case k.op == cnp:
		q.limiter.takeCNP(now)
	case k.syndrome == ack:
		q.advance(int(k.psn)+1, now)
	case k.syndrome == nakSequence:
		q.advance(int(k.psn), now)
		c.goBack(q, now)
	default:
		c.failed = true
	}
}

func (q *cardQP) advance(unacked int, now time.Duration) {
	if unacked > q.unacked {
		q.unacked, q.next, q.retries, q.timeoutAt = unacked, max(q.next, unacked), 0, now+cardAckTimeout
	}
}

// goBack uses a retry, for a NAK as for a time-out. Only progress gives retries back.
func (c *card) goBack(q *cardQP, now time.Duration) {
	q.retries++
	c.failed = c.failed || q.retries > cardRetries
	q.next, q.timeoutAt = q.unacked, now+cardAckTimeout
}
