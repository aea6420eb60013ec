package qp

import (
	"errors"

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
