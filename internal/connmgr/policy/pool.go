package policy

import (
	"net/netip"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/route"
)

const (
	// DefaultPoolSize is the FPGA's.
	DefaultPoolSize = 4
	// Expiry is how long an idle QP of the pool stays open if nobody needs its place.
	Expiry = 10 * time.Minute
)

// Peer is the host's end of an open QP.
type Peer struct {
	datagram.Endpoint
	// Source is the address that the open came to, or zero if that is of another IP version.
	Source      netip.Addr
	Destination netip.Addr
}

// QPs is what a Pool's decisions act on.
type QPs interface {
	// Open fails if the number cannot be had.
	Open(qpn bth.QPN, peer Peer) bool
	// Start fails while the QP still has messages to issue.
	Start(qpn bth.QPN, sender netip.Addr, messages datagram.Messages) bool
	// IdleSince returns clock.Never during a transfer.
	IdleSince(qpn bth.QPN) clock.Instant
	Close(qpn bth.QPN, expired bool)
}

// Answer is a reply and its way. The zero value is no reply.
type Answer struct {
	From     netip.Addr // zero leaves the choice to the kernel
	To       netip.AddrPort
	Datagram datagram.Datagram64
}

// Pool obeys 64-byte datagrams, with QPNs that it hands out first in, first out. It is not safe for concurrent use.
type Pool struct {
	qps  QPs
	size int
	free []bth.QPN
	open map[bth.QPN]Peer
}

// NewPool makes a pool of the numbers from datagram.FirstQPN on.
func NewPool(size int, qps QPs) *Pool {
	p := &Pool{qps: qps, size: size, open: map[bth.QPN]Peer{}}
	for i := range bth.QPN(size) {
		p.free = append(p.free, datagram.FirstQPN+i)
	}
	return p
}

// Open returns how many QPs are open.
func (p *Pool) Open() int { return len(p.open) }

// Admit takes a datagram: its request, and then its start. A refused request may still have an answer.
func (p *Pool) Admit(now clock.Instant, rules Rules, port route.Port, a Arrival, fromPort uint16) (answer Answer, refusal Refusal) {
	if refusal := rules.checkSender(port, a); refusal != "" {
		return answer, refusal
	}
	d, err := datagram.Parse64(a.Payload)
	switch {
	case len(a.Payload) == datagram.Size:
		return answer, OlderFormat
	case err != nil:
		return answer, WrongLength
	case d.AckValid && fromPort == datagram.ReplyPort:
		// A reply reads as a request too, so two daemons would answer each other for ever.
		return answer, StrayReply
	}
	if d.QPValid && d.Request != datagram.RequestNone {
		answer, refusal = p.request(now, rules, port, a, d)
	}
	if d.Starts() {
		if refused := p.start(rules, a.From, d); refusal == "" {
			refusal = refused
		}
	}
	return answer, refusal
}

func (p *Pool) request(now clock.Instant, rules Rules, port route.Port, a Arrival, d datagram.Datagram64) (Answer, Refusal) {
	if d.Request != datagram.RequestOpen && d.Request != datagram.RequestClose && d.Request != datagram.RequestRTS {
		return Answer{}, UnsupportedRequest
	}
	host, refusal := rules.destination(port, a.From, d.Local.Addr())
	if refusal != "" {
		return Answer{}, refusal
	}
	answer := Answer{To: netip.AddrPortFrom(host, d.ListenPort)}
	if a.To.Is4() == host.Is4() {
		answer.From = a.To
	}
	reply := datagram.Datagram64{QPValid: true, Request: d.Request, AckValid: true, Local: d.Remote, Remote: d.Local, ListenPort: datagram.Port}
	switch d.Request {
	case datagram.RequestOpen:
		reply.Local = datagram.Endpoint{}
		reply.Local.QPN, reply.Reply, refusal = p.take(now, Peer{Endpoint: d.Local, Source: answer.From, Destination: host})
	case datagram.RequestClose:
		reply.Reply, refusal = p.close(d.Remote.QPN)
	default: // an open QP is in RTS already
		reply.Reply, refusal = datagram.ReplyError, UnsupportedRequest
	}
	reply.Local.IP = [4]byte{}
	if a.To.Is4() {
		reply.Local.IP = a.To.As4()
	}
	answer.Datagram = reply
	return answer, refusal
}

// take passes over numbers that another user of the device has.
func (p *Pool) take(now clock.Instant, peer Peer) (bth.QPN, datagram.Reply, Refusal) {
	for i := 0; i < len(p.free) || p.expireOldest(now, Lease); i++ {
		if qpn := p.free[i]; p.qps.Open(qpn, peer) {
			p.free, p.open[qpn] = slices.Delete(p.free, i, i+1), peer
			return qpn, datagram.ReplyACK, ""
		}
	}
	return 0, datagram.ReplyNoQP, NoFreeQP
}

func (p *Pool) close(qpn bth.QPN) (datagram.Reply, Refusal) {
	if qpn < datagram.FirstQPN || int(qpn) >= datagram.FirstQPN+p.size {
		return datagram.ReplyNAK, QPNotOpen
	}
	if _, open := p.open[qpn]; !open {
		return datagram.ReplyError, QPNotOpen
	}
	p.release(qpn, false)
	return datagram.ReplyACK, ""
}

func (p *Pool) release(qpn bth.QPN, expired bool) {
	p.qps.Close(qpn, expired)
	delete(p.open, qpn)
	p.free = append(p.free, qpn)
}

// start judges the destination again, since the sender need not be the one that opened, and the rules may have changed.
func (p *Pool) start(rules Rules, sender netip.Addr, d datagram.Datagram64) Refusal {
	peer, open := p.open[d.Remote.QPN]
	switch {
	case !open:
		return QPNotOpen
	case peer.Destination != sender && !within(rules.Allow, peer.Destination):
		return DestinationNotAllowed
	case !p.qps.Start(d.Remote.QPN, sender, d.Messages.Whole()):
		return QPBusy
	}
	return ""
}

// Expire closes the QPs that have been idle for Expiry.
func (p *Pool) Expire(now clock.Instant) {
	for expired := true; expired; {
		expired = p.expireOldest(now, Expiry)
	}
}

// expireOldest closes the longest idle QP, if it has been idle for so long.
func (p *Pool) expireOldest(now clock.Instant, idle time.Duration) bool {
	oldest, victim := clock.Never, bth.QPN(0)
	for qpn := range p.open {
		if since := p.qps.IdleSince(qpn); since < oldest || since == oldest && qpn < victim {
			oldest, victim = since, qpn
		}
	}
	if oldest == clock.Never || now.Sub(oldest) < idle {
		return false
	}
	p.release(victim, true)
	return true
}
