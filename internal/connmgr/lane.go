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

// lane is one loc_qpn. Its goroutine owns it while it has starts, and the Manager's mutex otherwise.
type lane struct {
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

func newLane(m *Manager, number bth.QPN) *lane {
	domain, _ := m.device.NewDomain() // fails only through the daemon
	return &lane{manager: m, number: number, starts: make(chan *job, policy.MaxStartsPerQP), domain: domain}
}

// reserve takes the lane's number on the device, whose other users may have it.
func (l *lane) reserve() policy.Refusal {
	var err error
	if l.cq == nil {
		var cq rdma.CQ
		if cq, err = l.manager.device.CreateCQ(postedWrites); err == nil {
			l.cq = cq
		}
	}
	if err == nil && l.qp == nil {
		l.qp, err = l.domain.CreateQP(rdma.QPConfig{Number: l.number, SendCQ: l.cq, SendDepth: postedWrites, SignalAll: true})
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
func (l *lane) close() {
	if l.qp != nil {
		_ = l.qp.Close()
	}
	if l.cq != nil {
		_ = l.cq.Close()
	}
}

// run carries out one start.
func (l *lane) run(ctx context.Context, t *job) error {
	config := &t.config
	if t.Epoch != l.epoch {
		l.epoch, l.failure, l.address, l.nextPSN = t.Epoch, nil, rdma.Address{}, t.QP.RemotePSN
	} else if config.ReloadPSN {
		l.address, l.nextPSN = rdma.Address{}, t.QP.RemotePSN
	}
	t.record.Began, t.record.FirstPSN = time.Now(), l.nextPSN
	l.manager.journal.progress(t)
	if l.failure == nil && l.address.Destination.IsValid() && l.qp.State() == queue.Error {
		l.failure = l.qp.Err()
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case t.Transfer.Length == 0:
		return nil
	case l.failure != nil:
		return fmt.Errorf("nothing was sent, since the QP has failed and needs new QP information: %w", l.failure)
	case config.Source == "":
		return l.send(ctx, t, pattern.Bits64)
	}
	file, err := source.Open(config.Source, t.Transfer.Offset, t.Transfer.Length, l.qp.Ring)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := l.send(ctx, t, file); err != nil {
		return err
	}
	return file.Check()
}

func (l *lane) send(ctx context.Context, t *job, payload io.ReaderAt) error {
	if err := l.connect(ctx, t); err != nil {
		return err
	}
	region, err := l.domain.RegisterBacking(mr.Source{ReaderAt: payload}, 0, uint64(t.Transfer.Length), mr.LocalRead)
	if err != nil {
		return err
	}
	defer region.Close()
	w, err := newWriter(l, t, region)
	if err != nil {
		return err
	}
	seen := l.history.of(remoteQP{t.Destination, t.QP.RemoteQPN})
	t.reusesPSNs = seen.overlaps(l.nextPSN, w.packetsIn(w.length))
	if err = w.write(ctx); err != nil {
		err = l.fail(w, payload, err)
	}
	seen.add(l.nextPSN, w.acked)
	l.nextPSN = l.nextPSN.Add(uint32(w.acked))
	return err
}

func (l *lane) connect(ctx context.Context, t *job) error {
	address := rdma.Address{Destination: t.Destination, Source: t.Source, Marks: rdma.Marks{Port: t.Port}}
	if address == l.address {
		return nil
	}
	l.address = rdma.Address{}
	if err := l.enter(queue.Reset); err != nil {
		return err
	}
	var stale [postedWrites]queue.Completion
	l.cq.Poll(stale[:])
	a := rdma.Defaults()
	a.Access, a.Timeout, a.Retry = 0, AckTimeout, Retries
	a.Address, a.RemoteQPN, a.SendPSN, a.ReceivePSN = address, t.QP.RemoteQPN, l.nextPSN, t.QP.LocalPSN
	if err := l.qp.Connect(ctx, a); err != nil {
		return err
	}
	l.address = address
	return nil
}

func (l *lane) enter(state queue.State) error {
	return l.qp.Modify(context.Background(), rdma.Attributes{State: state}, rdma.SetState)
}

// fail stops the queue pair, and explains why the transfer ended.
func (l *lane) fail(w *writer, payload io.ReaderAt, cause error) error {
	if err := errors.Join(l.enter(queue.Error), w.measure()); err != nil {
		return errors.Join(cause, err)
	}
	l.failure = w.explain(cause)
	if file, ok := payload.(*source.Range); ok && file.Err() != nil && errors.Is(cause, file.Err()) {
		// Between two WRITEs the peer is none the wiser, and the next start can go on.
		if w.sentBytes == w.completed {
			l.failure, l.address = nil, rdma.Address{}
			return file.Err()
		}
		l.failure = fmt.Errorf("%w; the peer is left in the middle of a WRITE, and must reset its QP", file.Err())
	}
	return l.failure
}
