package receive

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/tool/starter"
)

// endpoint is the part of a Receiver that depends on the format.
type endpoint struct {
	format   starter.Format
	messages datagram.Messages
	target   starter.Target
	region   *rdma.Region // nil once closed
	qp       *rdma.QP
	posted   uint64 // receives
}

// Connect opens the sender's queue pair and connects ours to it. With a nil control someone else does the former.
// The caller closes control, whatever the outcome.
func (r *Receiver) Connect(ctx context.Context, control *starter.Starter) error {
	r.control = control
	format := r.config.Format
	if control != nil {
		format = control.Format()
	}
	if format == starter.Auto {
		format = starter.Format64
	}
	if err := r.openEndpoint(format); err != nil {
		return err
	}
	if control != nil {
		qpn, err := control.Open(ctx, r.target)
		if err != nil {
			return err
		}
		if control.Format() != format { // the probe met silence
			if err := r.closeEndpoint(); err != nil {
				return err
			}
			return r.Connect(ctx, control)
		}
		r.target.SenderQPN = qpn
	}
	a := rdma.Defaults()
	a.Address = rdma.Address{Destination: r.hop.Destination, Source: r.hop.Source}
	a.Access, a.MTU, a.RemoteQPN, a.ReceivePSN = mr.RemoteWrite, r.config.MTU, r.target.SenderQPN, r.target.PSN
	if err := r.qp.Connect(ctx, a); err != nil {
		return err
	}
	return r.postReceives(receiveDepth)
}

func (r *Receiver) openEndpoint(format starter.Format) (err error) {
	c := &r.config
	r.endpoint = endpoint{format: format, messages: c.messages(format)}
	length := uint64(r.messages.Length) * uint64(r.messages.Count)
	r.spool.size = int64(length)
	var sink io.WriterAt = r.spool
	if r.messages.Count > 1 {
		sink = &sequence{spool: r.spool, messages: r.messages}
	}
	if r.region, err = r.pd.RegisterBacking(mr.Sink{WriterAt: sink}, baseAddress+c.Offset, length, mr.LocalWrite|mr.RemoteWrite); err != nil {
		return err
	}

	r.target = starter.Target{PSN: r.device.RandomPSN(), RKey: r.region.Key, Addr: baseAddress, SenderQPN: c.SenderQPN}
	for r.target.SenderQPN.Reserved() {
		r.target.SenderQPN = bth.QPN(r.device.RandomPSN())
	}
	if c.PSN != nil {
		r.target.PSN = *c.PSN
	}
	if c.RKey != nil {
		r.target.RKey = *c.RKey
	} else if format == starter.Format64 {
		r.target.RKey = 0 // what that FPGA sends, whichever key it was given
	}
	r.qp, err = r.pd.CreateQP(rdma.QPConfig{
		SendCQ: r.cq, ReceiveDepth: receiveDepth, AdoptMTU: c.MTU == 0,
		GoBackN: format == starter.Format64, // its time-out is too short for a NAK to wait for late packets
		Intake:  rdma.Intake{Key: r.region.Key, PeerKey: r.target.RKey, Length: c.Size},
	})
	if err == nil {
		r.target.QPN = r.qp.Number()
	}
	return err
}

// postReceives gives each SEND its own part of the region. For WRITEs it makes room for immediates, whose values
// mean nothing here.
func (r *Receiver) postReceives(count int) (err error) {
	for m := r.messages; count > 0 && err == nil; count-- {
		switch {
		case m.Write:
			err = r.qp.PostRecv(0)
		case r.posted < uint64(m.Count):
			err = r.qp.PostRecv(r.posted, queue.Segment{Addr: r.region.Addr + r.posted*uint64(m.Length), Length: m.Length, Key: r.region.Key})
			r.posted++
		}
	}
	return err
}

func (r *Receiver) renewReceives() error {
	var completions [256]queue.Completion
	for {
		n := r.cq.Poll(completions[:])
		if n == 0 || r.qp.State() == queue.Error { // in ERR each new one would be flushed at once
			return nil
		}
		for _, c := range completions[:n] {
			if !r.messages.Write && c.Status == queue.Success && c.Length != r.messages.Length {
				return fmt.Errorf("a message of %d bytes came, where %d were expected: check --message-size", c.Length, r.messages.Length)
			}
		}
		if err := r.postReceives(n); err != nil {
			return err
		}
	}
}

func (r *Receiver) closeRegion() error {
	region := r.region
	r.region = nil
	if region == nil {
		return nil
	}
	return region.Close()
}

func (r *Receiver) closeEndpoint() (err error) {
	if r.qp != nil {
		err, r.qp = r.qp.Close(), nil
	}
	return errors.Join(err, r.closeRegion())
}
