package receive

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/tool/starter"
)

// IncompleteError is a transfer that ended before every byte was saved.
type IncompleteError struct {
	Cause error
	// FirstMissing is the first offset that the output lacks, and Arrived how many bytes it has.
	FirstMissing, Arrived, Size int64
}

func (e *IncompleteError) Error() string {
	return fmt.Sprintf("%v; the first missing offset is %d, with %d of %d bytes in", e.Cause, e.FirstMissing, e.Arrived, e.Size)
}

func (e *IncompleteError) Unwrap() error { return e.Cause }

type timeout struct {
	after    time.Duration
	inWrite  bool // the output was the one to stall
	requests int
}

func (t timeout) Error() string { return fmt.Sprintf("timed out after %v without progress", t.after) }

// explain adds to a cause what the user can do about it. The writer is done and the region closed.
func (r *Receiver) explain(cause error, w *writer) error {
	var mismatch rdma.MTUError
	var stalled timeout
	switch {
	case w.err != nil && !errors.Is(w.err, os.ErrDeadlineExceeded):
		return errors.Join(cause, w.err)
	case errors.As(cause, &mismatch) && r.config.MTU != 0:
		return fmt.Errorf("the sender uses path MTU %d, not %d: give --mtu %[1]d, or leave --mtu out", mismatch.Fits, mismatch.Ours)
	case mentions(cause, mr.ErrKey):
		return fmt.Errorf("%w, where R_Key %#x was expected (some FPGAs always send 0: --r-key 0 suits them)", cause, r.target.RKey)
	case mentions(cause, qp.ErrReceiveTooSmall) && r.messages.Write:
		return fmt.Errorf("%w (a WRITE was expected: give --opcode send)", cause)
	case mentions(cause, qp.ErrReceiveTooSmall):
		return fmt.Errorf("%w, of %d bytes (check --message-size)", cause, r.messages.Length)
	case mentions(cause, mr.ErrBounds):
		return fmt.Errorf("%w (the sender's address, offset and length must stay within --offset and --size)", cause)
	case errors.As(cause, &stalled):
		return fmt.Errorf("%w: %s", cause, r.diagnose(stalled))
	}
	return cause
}

// mentions stands in for errors.Is, since only the text of a failure comes from the daemon.
func mentions(err, target error) bool {
	return err != nil && strings.Contains(err.Error(), target.Error())
}

// diagnose reads from the device's counters why a transfer stalled.
func (r *Receiver) diagnose(t timeout) string {
	status, err := r.device.Status()
	if err != nil {
		return err.Error()
	}
	c, b := status.Counters, &r.before
	c.RxOversize, c.ICRCErrors, c.RxOverflow = c.RxOversize-b.RxOversize, c.ICRCErrors-b.ICRCErrors, c.RxOverflow-b.RxOverflow
	c.OutOfSequence, c.DuplicateRequest = c.OutOfSequence-b.OutOfSequence, c.DuplicateRequest-b.DuplicateRequest
	c.UnknownQP, c.WrongPeer = c.UnknownQP-b.UnknownQP, c.WrongPeer-b.WrongPeer
	const notResent = "and the sender did not send them again"
	switch {
	case t.inWrite:
		return "the output takes no more data"
	case r.spool.starved:
		return "the output is slower than the sender, so the buffer filled and packets were refused, " + notResent + " (raise --buffer)"
	case c.RxOversize > 0:
		return fmt.Sprintf("%d frames were too long for %s (raise its MTU)", c.RxOversize, status.Interface)
	case c.ICRCErrors > 0:
		return fmt.Sprintf("%d packets had a bad ICRC, %s", c.ICRCErrors, notResent)
	case c.RxOverflow > 0:
		return fmt.Sprintf("%d packets came faster than this host takes them, %s", c.RxOverflow, notResent)
	case c.OutOfSequence > 0 && r.spool.first.IsZero():
		return fmt.Sprintf("the first packet is missing: it was lost, or the sender's first PSN is not %d%s", r.target.PSN, r.mtuHint())
	case c.OutOfSequence > 0:
		return "packets were lost, " + notResent
	case !r.spool.first.IsZero() && r.format == starter.Format64 && c.DuplicateRequest > 0:
		return fmt.Sprintf("the sender repeated %d packets and stopped, as it does when ACKs come too late (raise its ACK time-out)", c.DuplicateRequest)
	case !r.spool.first.IsZero():
		return "the sender stopped early, or its last packets were lost"
	case c.DuplicateRequest > 0:
		return fmt.Sprintf("the sender's first PSN is not %d", r.target.PSN)
	case c.UnknownQP > 0:
		return fmt.Sprintf("%d packets came for another QPN than %d", c.UnknownQP, r.target.QPN)
	case c.WrongPeer > 0:
		return fmt.Sprintf("%d packets came, but not from %v to %v", c.WrongPeer, r.hop.Destination, r.hop.Source)
	case t.requests > 0:
		return fmt.Sprintf("no packet came from %v, though it was asked (roced serve logs why it refuses a start)%s", r.hop.Destination, r.mtuHint())
	}
	return fmt.Sprintf("no packet came from %v%s", r.hop.Destination, r.mtuHint())
}

// mtuHint names a loss that no counter shows: a NIC drops long frames before roced sees them.
func (r *Receiver) mtuHint() string {
	fits := bth.MTUWithin(r.hop.MTU)
	if fits == bth.MaxMTU {
		return ""
	}
	return fmt.Sprintf("; a link MTU of %d carries path MTU %d at most, and a sender that uses %d needs %d",
		r.hop.MTU, fits, 2*fits, 2*int(fits)+bth.LinkOverhead)
}
