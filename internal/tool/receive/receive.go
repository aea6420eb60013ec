// Package receive is the host's side of a transfer that a control datagram starts: it opens a queue pair
// and a region, asks for the messages, and saves and checks the data in bounded memory.
package receive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/starter"
)

const (
	// MaxOffset keeps clear of the offset's bit that the datagram's registers drop.
	MaxOffset = datagram.ClearedOffsetBit - 1
	// ScriptQPN is the loc_qpn that the FPGA's own script sends.
	ScriptQPN bth.QPN = 0x12

	// baseAddress is arbitrary: the region is not mapped, and its key is the secret.
	baseAddress = 1 << 32
	// receiveDepth is how many SENDs, or WRITEs with immediate, may arrive within one pollInterval.
	receiveDepth = 1 << 14
)

// Config describes one transfer.
type Config struct {
	Sender netip.Addr
	Format starter.Format
	// SenderQPN is where ACKs go, unless the sender names its own. Zero draws a random one.
	SenderQPN bth.QPN
	// PSN and RKey are what the sender is told. Nil is random, but for the key in the 64-byte format, which is 0.
	PSN  *bth.PSN
	RKey *uint32
	// Send and MessageSize need the 64-byte format. A zero MessageSize makes as few messages as can be.
	Send, Immediate bool
	MessageSize     uint32
	Size            uint32
	// Offset is rem_addr_offset, at most MaxOffset. The byte there is the output's first.
	Offset uint64
	// MTU is the path MTU. Zero takes the sender's.
	MTU bth.MTU
	// Verify is the pattern that the data must match, unless it is counting words. Zero accepts anything.
	Verify pattern.Width
	// Buffer is how many bytes may wait for the output.
	Buffer int64
	// StartTimeout bounds the wait for the first packet, and Timeout each later wait for progress. Zero is
	// no bound.
	StartTimeout, Timeout time.Duration
	// Scale stretches those two, and every other wait for the sender.
	Scale clock.Scale
	// Progress, if set, is told from time to time how many bytes have arrived.
	Progress func(bytes int64)
}

// Result describes a transfer that was completed.
type Result struct {
	// Elapsed runs from the start datagram, or without one from the first packet, to the last byte.
	Elapsed time.Duration
	Gbps    float64
	// MTU is the path MTU. It is the sender's only if a message took more than one packet.
	MTU bth.MTU
	// Pattern is the one that the data was checked against, or zero.
	Pattern pattern.Width
}

// Receiver is a queue pair and a region, good for one Connect and one Run. One goroutine uses it.
type Receiver struct {
	config Config
	device rdma.Device
	hop    route.Hop
	spool  *spool
	pd     rdma.Domain
	cq     rdma.CQ
	undo   []func() error
	endpoint
	control *starter.Starter // nil if someone else starts the sender
	before  rdma.Counters    // a daemon has counted others' packets
}

// Open finds the way to the sender, and takes the memory. It sends no datagram.
func Open(ctx context.Context, d rdma.Device, config Config) (*Receiver, error) {
	config.StartTimeout, config.Timeout = config.Scale.Stretch(config.StartTimeout), config.Scale.Stretch(config.Timeout)
	r := &Receiver{config: config, device: d}
	if err := r.open(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// CheckSender finds, without a device, whether Open would fail to reach the sender.
func (c *Config) CheckSender(ctx context.Context, routes route.Table) error {
	hop, err := routes.Resolve(ctx, netip.Addr{}, c.Sender)
	if err != nil {
		return err
	}
	return checkRemote(hop)
}

func checkRemote(hop route.Hop) error {
	if hop.Local {
		return fmt.Errorf("%v is this interface's own address: name the sender", hop.Destination)
	}
	return nil
}

func (r *Receiver) open(ctx context.Context) (err error) {
	d, c := r.device, &r.config
	if r.hop, err = d.Resolve(ctx, rdma.Address{Destination: c.Sender}); err != nil {
		return err
	}
	if err := checkRemote(r.hop); err != nil {
		return err
	}
	if r.spool, err = newSpool(int64(c.Size), c.Buffer); err != nil {
		return err
	}
	r.undo = append(r.undo, r.spool.release)
	before, err := d.Status()
	if err != nil {
		return err
	}
	r.before = before.Counters
	if r.pd, err = d.NewDomain(); err != nil {
		return err
	}
	r.undo = append(r.undo, r.pd.Close)
	if r.cq, err = d.CreateCQ(receiveDepth); err != nil {
		return err
	}
	r.undo = append(r.undo, r.cq.Close, r.closeEndpoint)
	return nil
}

// Run takes the transfer into out, which may be nil. If out has a SetWriteDeadline method, a
// failure also ends a write that is stuck. The error wraps an *IncompleteError, a *MismatchError or both.
func (r *Receiver) Run(ctx context.Context, out io.WriterAt) (Result, error) {
	w := &writer{out: out, size: int64(r.config.Size), patterns: r.patterns(), done: make(chan struct{})}
	go w.run(r.spool)
	request := r.newRequest()
	cause := r.watch(ctx, request, w)

	if err := r.closeRegion(); err != nil && !errors.Is(err, rdma.ErrClosed) && !errors.Is(err, mr.ErrNotReady) {
		cause = err // a daemon's device tells only now that the spool refused a packet
	}
	r.spool.flush()
	close(r.spool.filled)
	cause = r.drain(ctx, w, cause)

	var problems []error
	if w.mismatch != nil {
		problems = append(problems, w.mismatch)
	}
	if missing := w.saved.firstMissing(); missing < int64(r.config.Size) {
		problems = append(problems, &IncompleteError{
			Cause: r.explain(cause, w), FirstMissing: missing, Arrived: w.saved.bytes(), Size: int64(r.config.Size),
		})
	}
	status, _ := r.qp.Status() // only for the report
	elapsed := max(cmp.Or(r.spool.last, time.Now()).Sub(cmp.Or(request.sentAt, r.spool.first)), time.Microsecond)
	return Result{elapsed, float64(r.config.Size) * 8 / float64(elapsed), status.MTU, w.pattern()}, errors.Join(problems...)
}

// patterns lists what the data may be, the likeliest first.
func (r *Receiver) patterns() []pattern.Width {
	switch {
	case r.config.Verify == 0:
		return nil
	case r.format == starter.Format64:
		return []pattern.Width{pattern.Counting, r.config.Verify}
	}
	return []pattern.Width{r.config.Verify, pattern.Counting}
}

// Close releases what Open took from the device.
func (r *Receiver) Close() (err error) {
	for _, undo := range slices.Backward(r.undo) {
		err = errors.Join(err, undo())
	}
	r.undo = nil
	return err
}
