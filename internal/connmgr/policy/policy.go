// Package policy decides which control datagrams are obeyed. It keeps each sender's registers and who
// owns each loc_qpn, and the 64-byte format's pool, within fixed bounds. It has no socket, clock or goroutine.
package policy

import (
	"errors"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/route"
)

// The bounds.
const (
	// MaxSenders is how many addresses have registers.
	MaxSenders = 128
	// MaxQPs is how many loc_qpns are held.
	MaxQPs = 256
	// MaxBusyQPsPerSender is how many of them one sender may have transfers on.
	MaxBusyQPsPerSender = 32
	// MaxStartsPerQP is how many starts a loc_qpn holds, the running one included.
	MaxStartsPerQP = 64
	// Lease is how long an idle sender or loc_qpn is safe from others. After it, it stays until its
	// place is needed.
	Lease = time.Minute
)

// Arrival is a UDP datagram. Its addresses have no zone and are not IPv4-mapped.
type Arrival struct {
	From, To netip.Addr
	Payload  []byte
}

// Start is an accepted start, with its own copy of the registers.
type Start struct {
	datagram.Registers
	Sender netip.Addr
	// Source is the address that the datagram came to, or zero if that is of another IP version.
	Source      netip.Addr
	Destination netip.Addr
	// Port is zero for RoCE's own.
	Port uint16
	// Epoch is the same for two starts exactly if no QP information came between them. It is never zero.
	Epoch uint64
}

type sender struct {
	registers datagram.Registers
	epoch     uint64
	started   bool // since the QP information
	lost      bool // its loc_qpn has gone to another, and the PSN with it
	busy      int  // claims with starts
	activeAt  clock.Instant
}

// claim is a sender's hold on a loc_qpn.
type claim struct {
	owner    *sender
	starts   int
	activeAt clock.Instant
}

// Table is the state of all senders. It is not safe for concurrent use.
type Table struct {
	rules   Rules
	release func(bth.QPN)
	senders map[netip.Addr]*sender
	claims  map[bth.QPN]*claim
	epoch   uint64
}

// New makes an empty table. It calls release for a loc_qpn, with no start unfinished, that it gives up.
func New(rules Rules, release func(bth.QPN)) *Table {
	return &Table{rules: rules, release: release, senders: map[netip.Addr]*sender{}, claims: map[bth.QPN]*claim{}}
}

// Senders returns how many addresses have registers.
func (t *Table) Senders() int { return len(t.senders) }

// Admit takes a datagram. It returns a start, which Finish must follow, or a refusal, or neither.
func (t *Table) Admit(now clock.Instant, port route.Port, a Arrival) (*Start, Refusal) {
	if refusal := t.rules.checkSender(port, a); refusal != "" {
		return nil, refusal
	}
	d, err := datagram.Parse(a.Payload)
	if errors.Is(err, datagram.ErrNewerFormat) {
		return nil, NewerFormat
	} else if err != nil {
		return nil, WrongLength
	}
	s := t.senders[a.From]
	switch {
	case s != nil:
	case !d.QPValid && d.TransferValid && d.Start:
		return nil, NoQPInformation
	case !d.QPValid: // every start brings its own transfer, so there is nothing to keep
		return nil, ""
	case len(t.senders) >= MaxSenders && !t.evictSender(now):
		return nil, TooManySenders
	default:
		s = &sender{}
		t.senders[a.From] = s
	}
	s.activeAt = now
	if d.QPValid {
		t.epoch++
		s.epoch, s.started, s.lost = t.epoch, false, false
	}
	if !s.registers.Latch(d).StartTransfer {
		return nil, ""
	}
	destination, refusal := t.rules.destination(port, a.From, s.registers.Transfer.Destination())
	if refusal == "" {
		refusal = t.enqueue(now, s)
	}
	if refusal != "" {
		return nil, refusal
	}
	start := &Start{Registers: s.registers, Sender: a.From, Destination: destination, Epoch: s.epoch}
	if a.To.Is4() == destination.Is4() {
		start.Source = a.To
	}
	if t.rules.HonorUDPPort {
		start.Port = s.registers.Transfer.UDPPort
	}
	return start, ""
}

func (t *Table) enqueue(now clock.Instant, s *sender) Refusal {
	qpn := s.registers.QP.LocalQPN
	c := t.claims[qpn]
	switch {
	case qpn.Reserved():
		return ReservedQPN
	case c != nil && c.owner != s && c.active(now):
		return QPNTaken
	case s.lost:
		return NoQPInformation
	case c != nil && c.starts >= MaxStartsPerQP:
		return QueueOverflow
	case (c == nil || c.starts == 0) && s.busy >= MaxBusyQPsPerSender,
		c == nil && len(t.claims) >= MaxQPs && !t.evictClaim(now):
		return TooManyQPs
	}
	if c == nil || c.owner != s {
		t.drop(qpn)
		c = &claim{owner: s}
		t.claims[qpn] = c
	}
	c.starts++
	if c.starts == 1 {
		s.busy++
	}
	s.started = true
	return ""
}

// Finish says that the oldest start on a loc_qpn has ended.
func (t *Table) Finish(now clock.Instant, qpn bth.QPN) {
	c := t.claims[qpn]
	c.activeAt, c.owner.activeAt = now, now
	c.starts--
	if c.starts == 0 {
		c.owner.busy--
	}
}

func (c *claim) active(now clock.Instant) bool { return c.starts > 0 || now.Sub(c.activeAt) < Lease }

// continues reports whether the sender's next start would go on from a loc_qpn's PSN.
func (s *sender) continues(qpn bth.QPN) bool { return s.started && s.registers.QP.LocalQPN == qpn }

func (t *Table) drop(qpn bth.QPN) {
	c := t.claims[qpn]
	if c == nil {
		return
	}
	c.owner.lost = c.owner.lost || c.owner.continues(qpn)
	delete(t.claims, qpn)
	t.release(qpn)
}

// evictClaim gives up the longest idle of the loc_qpns whose PSN no active sender counts on.
func (t *Table) evictClaim(now clock.Instant) bool {
	var victim *claim
	var number bth.QPN
	for qpn, c := range t.claims {
		if c.starts > 0 || c.active(now) && c.owner.continues(qpn) {
			continue
		}
		if victim == nil || c.activeAt < victim.activeAt || c.activeAt == victim.activeAt && qpn < number {
			victim, number = c, qpn
		}
	}
	if victim != nil {
		t.drop(number)
	}
	return victim != nil
}

// evictSender forgets the longest idle sender, if its lease is over.
func (t *Table) evictSender(now clock.Instant) bool {
	var victim *sender
	var address netip.Addr
	for addr, s := range t.senders {
		if s.busy > 0 || now.Sub(s.activeAt) < Lease {
			continue
		}
		if victim == nil || s.activeAt < victim.activeAt || s.activeAt == victim.activeAt && addr.Less(address) {
			victim, address = s, addr
		}
	}
	if victim == nil {
		return false
	}
	for qpn, c := range t.claims {
		if c.owner == victim {
			t.drop(qpn)
		}
	}
	delete(t.senders, address)
	return true
}
