package qp

import (
	"errors"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// violation is a responder's reason not to execute a request. They are sentinels, because a bad packet
// must not allocate.
type violation struct {
	text   string
	nak    bth.Syndrome
	status queue.Status // for the receive in use; Success if it is only flushed
	cause  error
}

var (
	notReady        = &violation{text: "no receive is posted, or its memory is not ready"}
	badOrder        = invalid("the peer's opcodes are out of order")
	badLength       = invalid("the peer's packet has the wrong length")
	notEnabled      = invalid("the queue pair does not allow the peer's operation")
	misaligned      = invalid("the peer's atomic is not aligned to 8 bytes")
	tooManyReads    = invalid("the peer has more READs and atomics outstanding than agreed")
	badInvalidate   = &violation{"the peer may not invalidate that key", bth.NakRemoteAccess, queue.LocalAccessError, nil}
	receiveTooSmall = &violation{"the peer's SEND is larger than the receive", bth.NakInvalidRequest, queue.LocalLengthError, nil}
	badReceive      = &violation{"the posted receive cannot be written", bth.NakRemoteOperational, queue.LocalProtectionError, nil}
	backingFailed   = &violation{text: "the region's backing failed", nak: bth.NakRemoteOperational}

	denied           = &violation{text: "the peer's access was refused", nak: bth.NakRemoteAccess}
	accessViolations = map[error]*violation{
		mr.ErrKey:    denied.because(mr.ErrKey),
		mr.ErrBounds: denied.because(mr.ErrBounds),
		mr.ErrRights: denied.because(mr.ErrRights),
	}
)

// ErrReceiveTooSmall is the failure of a queue pair whose peer sent more than a receive holds.
var ErrReceiveTooSmall error = receiveTooSmall

func invalid(text string) *violation { return &violation{text: text, nak: bth.NakInvalidRequest} }

func (v violation) because(cause error) *violation {
	if v == *backingFailed && errors.Is(cause, mr.ErrPageFault) {
		v = *denied
	}
	v.cause = cause
	return &v
}

func (v *violation) Error() string {
	if v.cause == nil {
		return v.text
	}
	return v.text + ": " + v.cause.Error()
}

func (v *violation) Unwrap() error { return v.cause }

func (v *violation) event() rdma.EventKind {
	switch v.nak {
	case bth.NakInvalidRequest:
		return rdma.RequestError
	case bth.NakRemoteAccess:
		return rdma.AccessError
	default:
		return rdma.Fatal
	}
}

func (v *violation) reason() drop.Reason {
	switch {
	case v == notReady:
		return drop.OutOfBuffer
	case v == receiveTooSmall:
		return drop.ReceiveTooSmall
	case v.nak == bth.NakInvalidRequest:
		return drop.InvalidRequest
	case v.nak == bth.NakRemoteAccess:
		return drop.RemoteAccess
	default:
		return drop.Operational
	}
}

// unlessNotReady returns the violation for a failed access to memory, or nil for none.
func (v *violation) unlessNotReady(err error) *violation {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, mr.ErrNotReady):
		return notReady
	}
	return v.because(err)
}

// refusedAccess is the latest range that the keys did not allow, and why.
type refusedAccess struct {
	err error
	bth.RETH
}

// detailed adds to an access violation what came, and what would have been taken. It allocates, so it is only for
// a violation that ends the queue pair. It gives away no key: logs have more readers than a region has writers.
func (q *QP) detailed(v *violation) *violation {
	came := q.resp.refused
	if v != accessViolations[came.err] {
		return v
	}
	text := fmt.Sprintf("%d bytes at address %#x", came.Length, came.Addr)
	if start, length, found := q.engine.Keys.Range(q.user(), q.ownKey(came.RKey)); found {
		return v.because(fmt.Errorf("%w: it asked for %s, and the region has %d bytes at %#x", came.err, text, length, start))
	}
	return v.because(fmt.Errorf("%w: it gave R_Key %#x for %s", came.err, came.RKey, text))
}
