package ibcm

import (
	"slices"
	"syscall"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm/mad"
)

// Times are codes: t stands for 4.096 µs << t. The first five are Linux's.
const (
	responseTimeout = 20 // 4.3 s
	maxRetries      = 15
	serviceTimeout  = 24 // 69 s, which our MRA asks for
	packetLifetime  = 16 // 268 ms
	ackDelay        = 15

	maxCode = 31
	// A peer's request for a shorter or a longer wait than these gets these.
	shortestWait = 12 // 17 ms
	longestWait  = serviceTimeout

	// linkPause is the wait for room on a full link.
	linkPause = time.Millisecond
	// firstGlance is how long after a REP we look whether data has overtaken the RTU. The wait then doubles.
	firstGlance = 10 * time.Millisecond
	// answerMemory is how long a final answer is kept for a peer that lost it and asks again.
	answerMemory = 10 * time.Second
)

func wait(code uint8) time.Duration {
	return 4096 * time.Nanosecond << min(max(code, shortestWait), longestWait)
}

// ackTimeout adds a round trip and a responder's delay, rounded as Linux does.
func ackTimeout(roundTrip, delay uint8) uint8 {
	longer, shorter := max(roundTrip, delay), min(roundTrip, delay)
	if longer-shorter <= 1 {
		longer++
	}
	return min(longer, maxCode)
}

// exchange is an ID's conversation with its peer.
type exchange struct {
	localID     uint32 // zero until it has one
	peerID      uint32
	peerGUID    uint64
	transaction uint64
	qpn         bth.QPN
	agreed      bool // the attributes are complete
	extended    bool // an MRA has lengthened the wait, which only the first does
	told        bool // the program has had Disconnected, and so also learns when time-wait ends

	last     *mad.Datagram // the latest message but an MRA
	unsent   bool
	interval time.Duration
	retries  uint8 // for each message
	left     uint8
	deadline clock.Instant

	glance   time.Duration
	received uint64 // by the queue pair, when the REP left

	timer clock.Timer
}

// enrol gives the ID a fresh communication ID.
func (id *ID) enrol() {
	m := id.m
	delete(m.byLocalID, id.localID)
	id.localID = 0
	for id.localID == 0 || m.byLocalID[id.localID] != nil {
		id.localID = m.port.Random()
	}
	m.byLocalID[id.localID] = id
}

func (id *ID) beginTransaction() {
	id.transaction = uint64(id.m.port.Random())<<32 | uint64(id.localID)
}

func (id *ID) peerKey(number uint32) peerKey {
	return peerKey{id.hop.Destination, id.peerGUID, number, id.transport == bth.UD}
}

// meet records the peer's ID and queue pair, by which duplicates and stale connections are known.
func (id *ID) meet(guid uint64, peerID, qpn uint32) {
	id.peerGUID, id.peerID, id.attributes.RemoteQPN, id.agreed = guid, peerID, bth.QPN(qpn), true
	id.m.byPeerID[id.peerKey(peerID)] = id
	if id.transport != bth.UD {
		id.m.byPeerQPN[id.peerKey(qpn)] = id
	}
}

func (id *ID) leave(table map[peerKey]*ID, number uint32) {
	if key := id.peerKey(number); table[key] == id {
		delete(table, key)
	}
}

// enter changes the state, and sets or stops its timer.
func (id *ID) enter(s state, deadline clock.Instant) {
	id.state, id.deadline, id.glance = s, deadline, 0
	if !id.unsent {
		id.m.port.Timers().Stop(&id.timer)
	}
	id.m.port.Timers().FireBy(&id.timer, deadline)
}

// ask sends a message that is repeated until its answer comes.
func (id *ID) ask(s state, message mad.Message, now clock.Instant) {
	id.left, id.extended = id.retries, false
	id.enter(s, now.Add(id.interval))
	id.send(message, now)
}

func (id *ID) send(message mad.Message, now clock.Instant) {
	if id.last == nil {
		id.last = new(mad.Datagram)
	}
	id.last.Write(id.transaction, message)
	id.sendLast(now)
}

func (id *ID) sendLast(now clock.Instant) {
	id.unsent = !id.m.transmit(id.hop, id.attributes.Address.Marks, id.last)
	if id.unsent {
		id.m.port.Timers().FireBy(&id.timer, now.Add(linkPause))
	}
}

// repeat sends the latest message again if it is of one of the kinds, for a peer that seems to have lost it.
func (id *ID) repeat(now clock.Instant, kinds ...mad.Kind) {
	if id.last != nil && slices.Contains(kinds, id.last.Kind()) {
		id.m.counters.Retransmitted++
		id.sendLast(now)
	}
}

// askForTime answers a duplicate while the program is still deciding.
func (id *ID) askForTime(answers uint8) {
	s := &id.m.scratch
	s.mra = mad.MRA{LocalID: id.localID, RemoteID: id.peerID, Answers: answers, ServiceTimeout: serviceTimeout}
	s.out.Write(id.transaction, &s.mra)
	id.m.transmit(id.hop, id.attributes.Address.Marks, &s.out)
}

func (id *ID) tick(now clock.Instant) {
	timers := id.m.port.Timers()
	switch {
	case id.state == repSent && id.m.port.Received(id.qpn) > id.received:
		id.establishPassive()
	case now < id.deadline:
		if id.unsent {
			id.sendLast(now)
		}
	case id.state == timeWait:
		if id.told {
			id.report(Event{Kind: TimeWaitOver})
		}
		id.forget()
	case id.left > 0:
		id.left, id.deadline = id.left-1, now.Add(id.interval)
		id.repeat(now, id.last.Kind())
	default:
		id.timeOut(now)
	}
	if id.glance > 0 && id.glance < id.interval {
		id.glance *= 2
		timers.FireBy(&id.timer, now.Add(id.glance))
	}
	timers.FireBy(&id.timer, id.deadline)
}

func (id *ID) timeOut(now clock.Instant) {
	id.m.counters.TimedOut++
	const status = -int32(syscall.ETIMEDOUT)
	if id.state == dreqSent {
		id.reportDisconnected(status)
		id.startTimeWait(now)
		return
	}
	id.report(Event{Kind: Unreachable, Status: status})
	id.giveUp(now)
}

// giveUp withdraws our REQ or REP. The peer may not have told us its ID, so the GUID helps it to find ours.
func (id *ID) giveUp(now clock.Instant) {
	if id.transport == bth.UD {
		id.forget()
		return
	}
	rej := mad.REJ{LocalID: id.localID, RemoteID: id.peerID, Answers: mad.AnswersOther, Reason: uint16(mad.Timeout), InfoLength: 8}
	be.PutUint64(rej.Info[:], id.m.guid)
	id.conclude(&rej, now)
}

// conclude sends a last answer, and keeps it for a while.
func (id *ID) conclude(message mad.Message, now clock.Instant) {
	id.leave(id.m.byPeerQPN, uint32(id.attributes.RemoteQPN))
	id.enter(timeWait, now.Add(answerMemory))
	id.send(message, now)
}

// startTimeWait keeps the IDs for one ACK time-out, within which the connection's packets leave the network.
func (id *ID) startTimeWait(now clock.Instant) {
	id.leave(id.m.byPeerQPN, uint32(id.attributes.RemoteQPN))
	id.enter(timeWait, now.Add(wait(id.attributes.Timeout)))
}

// forget ends the exchange.
func (id *ID) forget() {
	m := id.m
	if id.channel == nil {
		m.lingering--
	}
	id.unsent, id.last = false, nil
	id.enter(over, clock.Never)
	delete(m.byLocalID, id.localID)
	id.leave(m.byPeerID, id.peerID)
	id.leave(m.byPeerQPN, uint32(id.attributes.RemoteQPN))
}
