// Package receive is the host's side of a transfer that a control datagram starts: it opens a queue pair
// and a region, asks for the WRITE, and saves and checks the data in bounded memory.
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
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

const (
	// MaxOffset keeps clear of the offset's bit that the datagram's registers drop.
	MaxOffset = datagram.ClearedOffsetBit - 1
	// ScriptQPN is the loc_qpn that the FPGA's own script sends.
	ScriptQPN bth.QPN = 0x12

	// baseAddress is arbitrary: the region is not mapped, and its key is the secret.
	baseAddress = 1 << 32
	// receiveDepth is how many WRITEs with immediate may arrive within one pollInterval.
	receiveDepth = 1 << 14
)

// Config describes one transfer.
type Config struct {
	Sender netip.Addr
	// SenderQPN is loc_qpn, where ACKs go. Zero draws a random one.
	SenderQPN bth.QPN
	Size      uint32
	// Offset is rem_addr_offset, at most MaxOffset. The byte there is the output's first.
	Offset uint64
	// MTU is the path MTU. Zero takes the sender's.
	MTU bth.MTU
	// Verify is the pattern that the data must match. Zero accepts anything.
	Verify pattern.Width
	// Buffer is how many bytes may wait for the output.
	Buffer int64
	// StartTimeout bounds the wait for the first packet, and Timeout each later wait for progress. Zero is
	// no bound.
	StartTimeout, Timeout time.Duration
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
}

// Receiver is a connected queue pair and a region, good for one Run. One goroutine uses it.
type Receiver struct {
	config Config
	device rdma.Device
	hop    route.Hop
	info   datagram.QPInfo
	spool  *spool
	region *rdma.Region // nil once closed
	cq     rdma.CQ
	qp     *rdma.QP
	undo   []func() error
	before rdma.Counters // a daemon has counted others' packets
}

// Open readies a device for the sender's WRITEs. It sends no datagram.
func Open(ctx context.Context, d rdma.Device, config Config) (*Receiver, error) {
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
	pd, err := d.NewDomain()
	if err != nil {
		return err
	}
	r.undo = append(r.undo, pd.Close, r.closeRegion)
	if r.region, err = pd.RegisterBacking(mr.Sink{WriterAt: r.spool}, baseAddress+c.Offset, uint64(c.Size), mr.LocalWrite|mr.RemoteWrite); err != nil {
		return err
	}
	if r.cq, err = d.CreateCQ(receiveDepth); err != nil {
		return err
	}
	r.undo = append(r.undo, r.cq.Close)
	if r.qp, err = pd.CreateQP(rdma.QPConfig{SendCQ: r.cq, ReceiveDepth: receiveDepth, AdoptMTU: c.MTU == 0}); err != nil {
		return err
	}
	r.undo = append(r.undo, r.qp.Close)

	for c.SenderQPN.Reserved() {
		c.SenderQPN = bth.QPN(d.RandomPSN())
	}
	r.info = datagram.QPInfo{
		RemoteQPN: r.qp.Number(), LocalQPN: c.SenderQPN, RemotePSN: d.RandomPSN(), RKey: r.region.Key, BaseAddr: baseAddress,
	}
	a := rdma.Defaults()
	a.Address = rdma.Address{Destination: r.hop.Destination, Source: r.hop.Source}
	a.Access, a.MTU, a.RemoteQPN, a.ReceivePSN = mr.RemoteWrite, c.MTU, c.SenderQPN, r.info.RemotePSN
	if err := r.qp.Connect(ctx, a); err != nil {
		return err
	}
	return r.postReceives(receiveDepth)
}

// postReceives makes room for immediates, whose values mean nothing here.
func (r *Receiver) postReceives(count int) error {
	for range count {
		if err := r.qp.PostRecv(0); err != nil {
			return err
		}
	}
	return nil
}

func (r *Receiver) renewReceives() error {
	var completions [256]queue.Completion
	for {
		n := r.cq.Poll(completions[:])
		if n == 0 || r.qp.State() == queue.Error { // in ERR each new one would be flushed at once
			return nil
		}
		if err := r.postReceives(n); err != nil {
			return err
		}
	}
}

// Run takes the transfer into out, which may be nil. Each Write on control sends one datagram to the
// sender; with a nil control someone else starts the transfer. If out has a SetWriteDeadline method, a
// failure also ends a write that is stuck. The error wraps an *IncompleteError, a *MismatchError or both.
func (r *Receiver) Run(ctx context.Context, control io.Writer, out io.WriterAt) (Result, error) {
	w := &writer{out: out, pattern: r.config.Verify, done: make(chan struct{})}
	go w.run(r.spool)
	request := r.newRequest(control)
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
	elapsed := max(r.spool.last.Sub(cmp.Or(request.sentAt, r.spool.first)), time.Microsecond)
	return Result{elapsed, float64(r.config.Size) * 8 / float64(elapsed), status.MTU}, errors.Join(problems...)
}

func (r *Receiver) closeRegion() error {
	region := r.region
	r.region = nil
	if region == nil {
		return nil
	}
	return region.Close()
}

// Close releases what Open took from the device.
func (r *Receiver) Close() (err error) {
	for _, undo := range slices.Backward(r.undo) {
		err = errors.Join(err, undo())
	}
	r.undo = nil
	return err
}
