package connmgr

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/connmgr/source"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

const (
	// postedWrites keeps the window full across the WRITEs of a split transfer.
	postedWrites = 256
	// AckTimeout is 268 ms, as the transport encodes it. With Retries it gives a peer two seconds.
	AckTimeout = 16
	// Retries is how often a window is repeated to a silent peer.
	Retries = 7
)

// worker runs the starts of one loc_qpn. Its goroutine owns it while it has starts, and the Manager's mutex otherwise.
type worker struct {
	manager *Manager
	number  bth.QPN
	starts  chan *job

	domain rdma.Domain
	cq     rdma.CQ
	qp     *rdma.QP

	epoch   uint64       // of the QP information in force
	address rdma.Address // what the queue pair is connected to; zero if it must connect again
	nextPSN bth.PSN
	failure error // holds until new QP information
	history history
}

// reserve takes the worker's number on the device, whose other users may have it.
func (w *worker) reserve() policy.Refusal {
	var err error
	if w.cq == nil {
		w.cq, err = w.manager.device.CreateCQ(postedWrites)
	}
	if err == nil && w.qp == nil {
		w.qp, err = w.domain.CreateQP(rdma.QPConfig{Number: w.number, SendCQ: w.cq, SendDepth: postedWrites, SignalAll: true, GoBackN: true})
	}
	switch {
	case err == nil:
		return ""
	case errors.Is(err, rdma.ErrQPNTaken):
		return policy.QPNTaken
	}
	return policy.TooManyQPs
}

// close can fail only on a closed device, which has freed everything.
func (w *worker) close() {
	if w.qp != nil {
		_ = w.qp.Close()
	}
	if w.cq != nil {
		_ = w.cq.Close()
	}
}

// transfer carries out one start.
func (w *worker) transfer(ctx context.Context, t *job) error {
	config := &t.config
	if t.Epoch != w.epoch {
		w.epoch, w.failure, w.address, w.nextPSN = t.Epoch, nil, rdma.Address{}, t.QP.RemotePSN
	} else if config.ReloadPSN {
		w.address, w.nextPSN = rdma.Address{}, t.QP.RemotePSN
	}
	t.record.Began, t.record.FirstPSN = time.Now(), w.nextPSN
	w.manager.journal.progress(t)
	if w.failure == nil && w.address.Destination.IsValid() && w.qp.State() == queue.Error {
		w.failure = w.qp.Err()
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case t.Transfer.Length == 0:
		return nil
	case w.failure != nil:
		return fmt.Errorf("nothing was sent, since the QP has failed and needs new QP information: %w", w.failure)
	case config.Source == "":
		return w.send(ctx, t, pattern.Bits64)
	}
	file, err := source.Open(config.Source, t.Transfer.Offset, t.Transfer.Length, w.qp.Ring)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := w.send(ctx, t, file); err != nil {
		return err
	}
	return file.Check()
}

func (w *worker) send(ctx context.Context, t *job, payload io.ReaderAt) error {
	if err := w.connect(ctx, t); err != nil {
		return err
	}
	region, err := w.domain.RegisterBacking(mr.Source{ReaderAt: payload}, 0, uint64(t.Transfer.Length), mr.LocalRead)
	if err != nil {
		return err
	}
	defer region.Close()
	before, err := w.qp.Status()
	if err != nil {
		return err
	}
	writes := &writer{worker: w, job: t, region: region, before: before, length: uint64(t.Transfer.Length), message: t.config.MaxMessage}
	seen := w.history.of(remoteQP{t.Destination, t.QP.RemoteQPN})
	t.reusesPSNs = seen.overlaps(w.nextPSN, writes.packetsIn(writes.length))
	if err = writes.write(ctx); err != nil {
		err = w.fail(writes, payload, err)
	}
	seen.add(w.nextPSN, writes.acked)
	w.nextPSN = w.nextPSN.Add(uint32(writes.acked))
	return err
}

func (w *worker) connect(ctx context.Context, t *job) error {
	address := rdma.Address{Destination: t.Destination, Source: t.Source, Marks: rdma.Marks{Port: t.Port}}
	if address == w.address {
		return nil
	}
	w.address = rdma.Address{}
	if err := w.enter(queue.Reset); err != nil {
		return err
	}
	var stale [postedWrites]queue.Completion
	w.cq.Poll(stale[:])
	a := rdma.Defaults()
	a.Access, a.Timeout, a.Retry = 0, AckTimeout, Retries
	a.Address, a.RemoteQPN, a.SendPSN, a.ReceivePSN = address, t.QP.RemoteQPN, w.nextPSN, t.QP.LocalPSN
	if err := w.qp.Connect(ctx, a); err != nil {
		return err
	}
	w.address = address
	return nil
}

func (w *worker) enter(state queue.State) error {
	return w.qp.Modify(context.Background(), rdma.Attributes{State: state}, rdma.SetState)
}

// fail stops the queue pair, and explains why the transfer ended.
func (w *worker) fail(writes *writer, payload io.ReaderAt, cause error) error {
	if err := errors.Join(w.enter(queue.Error), writes.measure()); err != nil {
		return errors.Join(cause, err)
	}
	w.failure = writes.explain(cause)
	if file, ok := payload.(*source.Range); ok && file.Err() != nil && errors.Is(cause, file.Err()) {
		// Between two WRITEs the peer is none the wiser, and the next start can go on.
		if writes.sentBytes == writes.completed {
			w.failure, w.address = nil, rdma.Address{}
			return file.Err()
		}
		w.failure = fmt.Errorf("%w; the peer is left in the middle of a WRITE, and must reset its QP", file.Err())
	}
	return w.failure
}
