// Package qp is the transport: the requester and responder of RC, UC and UD queue pairs. It has no
// sockets, clock or goroutines. Packets and the time go in; packets, completions and a deadline come
// out. One loop owns an Engine and all its queue pairs.
package qp

import (
	"errors"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/reorder"
)

// Wire frames the packets of one queue pair.
type Wire interface {
	// Send frames one packet: headers from the BTH on, then length bytes of payload. The handle is a UD
	// request's destination. Errors other than ErrWireFull and ErrNoHandle come from a backing.
	Send(handle uint32, headers []byte, payload []mr.Span, length int) error
	// SendRun frames a connected queue pair's packets of mtu bytes each, while the payload has a whole one and
	// nothing fails. Each has the first's BTH with the next PSN.
	SendRun(first bth.Header, payload *mr.Span, mtu int) (sent int)
}

// Errors from a Wire.
var (
	ErrWireFull = errors.New("the link has no room")
	ErrNoHandle = errors.New("no such address handle in the protection domain")
)

// Engine is what the queue pairs of a device share.
type Engine struct {
	Keys     *mr.Table
	Report   func(rdma.Event)
	Timers   clock.Timers
	Counters rdma.TransportCounters

	early   reorder.Store
	nobody  *Peer                    // of the queue pairs that have none
	holding []*CQ                    // those that hold completions back
	headers [bth.MaxHeaders + 8]byte // with room for an ATOMIC WRITE's value
	spans   [queue.MaxSegments]mr.Span
}

// Config is fixed when a queue pair is made.
type Config struct {
	rdma.QPConfig

	Domain   *mr.Domain
	Wire     Wire
	Sends    *queue.SendQueue
	Receives *Receives
	// SendCQ and ReceiveCQ are the engine's ends of the queues that QPConfig names.
	SendCQ    *CQ
	ReceiveCQ *CQ
}

// Receives is a queue pair's own receive queue, or a shared one.
type Receives struct {
	Queue  *queue.ReceiveQueue
	Domain *mr.Domain
	// Shared is the number that names a shared queue in events, and zero for a queue pair's own.
	Shared uint32
	// Limit raises one event when fewer buffers than this remain. Zero is off.
	Limit int
}

// QP is a queue pair.
type QP struct {
	Config
	Stats rdma.Stats

	engine       *Engine
	peer         *Peer
	attributes   rdma.Attributes
	state        queue.State
	failure      error
	lostCQ       bool // a completion found its queue full
	established  bool
	boundWindows bool
	news         Wants
	req          requester
	resp         responder
}

// New makes a queue pair in RESET.
func (e *Engine) New(config Config) *QP {
	q := &QP{Config: config, engine: e}
	q.SetPeer(nil)
	return q
}

// Close releases what the queue pair holds in the engine.
func (q *QP) Close() {
	if q.boundWindows {
		q.engine.Keys.Unbind(uint32(q.Number))
	}
}

// State returns the present state.
func (q *QP) State() queue.State { return q.state }

// Failure returns why the queue pair left normal service, or nil.
func (q *QP) Failure() error { return q.failure }

func (q *QP) user() mr.User { return mr.User{Domain: q.Domain, QPN: uint32(q.Number)} }

func (q *QP) receiving() bool { return q.state >= queue.ReadyToReceive && q.state != queue.Error }

func (q *QP) sending() bool { return q.state == queue.ReadyToSend || q.state == queue.SendDrained }

// Deadline returns when Tick must run next.
func (q *QP) Deadline() clock.Instant {
	if r := &q.req; q.sending() {
		return min(r.recovery.Deadline(r.path()), r.asks.judgeAt, q.resp.deadline())
	}
	return q.resp.deadline()
}

// Tick fires the timers that are due, if any. Afterwards the deadline is later than now.
func (q *QP) Tick(now clock.Instant) Wants {
	q.tickResponder(now)
	if q.sending() {
		q.tickRequester(now)
		q.checkCQs()
	}
	return q.Wants()
}

// header starts a packet to the connected peer, in the engine's scratch space.
func (q *QP) header(op bth.Opcode, psn bth.PSN, length int, fields *bth.Fields) []byte {
	fields.Opcode, fields.PSN, fields.Pad = op.On(q.Transport), psn, uint8(bth.PadFor(length))
	fields.MigReq, fields.PKey = true, bth.DefaultPKey
	if q.Transport != bth.UD {
		fields.DestQP = q.attributes.RemoteQPN
	}
	return fields.Append(q.engine.headers[:0])
}
