package verbs

import (
	"context"
	"time"

	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// Status is why a request failed. The values are libibverbs'.
type Status uint8

// The failures. A request that fails takes its queue pair out of service, and those after it are flushed.
const (
	ErrLocalLength      = Status(queue.LocalLengthError)
	ErrLocalOperation   = Status(queue.LocalOperationError)
	ErrLocalProtection  = Status(queue.LocalProtectionError)
	ErrFlushed          = Status(queue.Flushed)
	ErrBind             = Status(queue.BindError)
	ErrBadResponse      = Status(queue.BadResponse)
	ErrLocalAccess      = Status(queue.LocalAccessError)
	ErrRemoteInvalid    = Status(queue.RemoteInvalidRequest)
	ErrRemoteAccess     = Status(queue.RemoteAccessError)
	ErrRemoteOperation  = Status(queue.RemoteOperationError)
	ErrRetryExceeded    = Status(queue.RetryExceeded)
	ErrRNRRetryExceeded = Status(queue.RNRRetryExceeded)
)

func (s Status) Error() string { return queue.Status(s).String() }

// Completion reports the end of a request. If it failed, only ID, Err and QP hold.
type Completion struct {
	ID uint64
	// Err is nil or a [Status].
	Err error
	// QP is the number of our queue pair.
	QP uint32
	// Received says that a receive has completed, and Written that a WRITE with immediate used it up without
	// touching its buffer.
	Received, Written bool
	// Length is the bytes of a message that has arrived. On UD it includes the [HeaderRoom].
	Length int
	// Immediate is the message's immediate data, if HasImmediate.
	Immediate    uint32
	HasImmediate bool
	// Invalidated is the key that the message has revoked, if HasInvalidated.
	Invalidated    uint32
	HasInvalidated bool
	// SourceQP is the sender's number, on UD.
	SourceQP uint32
}

// CQ is a completion queue. Overflowing it fails its queue pairs.
type CQ struct {
	cq    rdma.CQ
	batch [64]queue.Completion
}

// NewCQ makes a completion queue of at least the given depth.
func (d *Device) NewCQ(depth int) (*CQ, error) {
	cq, err := d.card.CreateCQ(depth)
	if err != nil {
		return nil, err
	}
	return &CQ{cq: cq}, nil
}

// Number names the queue in events.
func (cq *CQ) Number() uint32 { return cq.cq.Number() }

// Poll moves some of the oldest completions to into, without waiting, and returns how many.
func (cq *CQ) Poll(into []Completion) int {
	return cq.translate(into, cq.cq.Poll(cq.batch[:min(len(into), len(cq.batch))]))
}

// Wait is Poll that sleeps until there is a completion. It fails if the queue overflows or the device ends.
func (cq *CQ) Wait(ctx context.Context, into []Completion) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	n, err := cq.cq.Wait(ctx, cq.batch[:min(len(into), len(cq.batch))])
	return cq.translate(into, n), err
}

// Next waits for one completion. The error is Wait's, or else the completion's own.
func (cq *CQ) Next(ctx context.Context) (Completion, error) {
	var one [1]Completion
	if _, err := cq.Wait(ctx, one[:]); err != nil {
		return Completion{}, err
	}
	return one[0], one[0].Err
}

func (cq *CQ) translate(into []Completion, n int) int {
	for i := range n {
		from, c := &cq.batch[i], &into[i]
		if *c = (Completion{ID: from.ID, QP: from.QPN}); from.Status != queue.Success {
			c.Err = Status(from.Status)
			continue
		}
		c.Received, c.Written = from.Kind >= queue.KindReceive, from.Kind == queue.KindReceiveWriteImm
		c.Length, c.SourceQP = int(from.Length), from.SourceQPN
		switch {
		case from.Flags&queue.WithImmediate != 0:
			c.Immediate, c.HasImmediate = from.Immediate, true
		case from.Flags&queue.WithInvalidate != 0:
			c.Invalidated, c.HasInvalidated = from.Immediate, true
		}
	}
	return n
}

// Moderate lets a sleeping Wait sleep on until count completions have gathered, or for the period at most.
func (cq *CQ) Moderate(count int, period time.Duration) error { return cq.cq.Moderate(count, period) }

// Resize changes the depth, and keeps the completions. Nobody may poll meanwhile.
func (cq *CQ) Resize(depth int) error { return cq.cq.Resize(depth) }

// Close ends a queue that no queue pair uses.
func (cq *CQ) Close() error { return cq.cq.Close() }
