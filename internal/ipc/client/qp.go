package client

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

type queuePair struct {
	object
	pair queue.Pair
}

// numberOf returns the number of one of this session's queues, or zero for nil.
func (d *Device) numberOf(q any) (uint32, error) {
	var o *object
	switch q := q.(type) {
	case nil:
		return 0, nil
	case *completionQueue:
		o = &q.object
	case *sharedQueue:
		o = &q.object
	}
	switch {
	case o == nil || o.device != d:
		return 0, rdma.ErrForeignQueue
	case o.closed.Load():
		return 0, rdma.ErrClosed
	}
	return o.name.Number, nil
}

func (pd *domain) CreateQP(c rdma.QPConfig) (*rdma.QP, error) {
	d := pd.device
	request := protocol.CreateQP{
		Domain: pd.name.Number, Number: uint32(c.Number), Transport: uint8(c.Transport), SignalAll: c.SignalAll, AdoptMTU: c.AdoptMTU, GoBackN: c.GoBackN,
		IntakeKey: c.Intake.Key, IntakePeerKey: c.Intake.PeerKey, IntakeLength: c.Intake.Length,
		SendDepth: protocol.Count(c.SendDepth), ReceiveDepth: protocol.Count(c.ReceiveDepth), Segments: protocol.Count(c.Segments), Inline: protocol.Count(c.Inline),
	}
	var err error
	for number, q := range map[*uint32]any{&request.SendCQ: c.SendCQ, &request.ReceiveCQ: c.ReceiveCQ, &request.SRQ: c.SRQ} {
		if *number, err = d.numberOf(q); err != nil {
			return nil, err
		}
	}
	var reply protocol.QP
	if err := pd.call(protocol.CallCreateQP, request, &reply); err != nil {
		return nil, err
	}
	q := &queuePair{
		object: object{device: d, name: protocol.Object{Kind: protocol.KindQP, Number: reply.Number}},
		pair:   queue.Pair{Sends: queue.SendQueueAt(d.place(reply.Sends)), Doorbell: d.doorbell, Slot: uint16(reply.Slot), Wake: d.wake},
	}
	if c.SRQ == nil {
		q.pair.Receives = queue.ReceiveQueueAt(d.place(reply.Receives))
	}
	return &rdma.QP{Pair: &q.pair, QPControl: q}, nil
}

func (q *queuePair) Number() bth.QPN { return bth.QPN(q.name.Number) }

func (q *queuePair) Modify(ctx context.Context, a rdma.Attributes, mask rdma.Mask) error {
	return q.change(ctx, protocol.CallModifyQP, a, mask)
}

func (q *queuePair) Connect(ctx context.Context, a rdma.Attributes) error {
	return q.change(ctx, protocol.CallConnectQP, a, 0)
}

func (q *queuePair) change(ctx context.Context, call protocol.Call, a rdma.Attributes, mask rdma.Mask) error {
	request := protocol.ModifyQP{Number: q.name.Number, Mask: uint32(mask), Attributes: protocol.AttributesOf(a)}
	return q.callTowards(ctx, a.Address, call, request, nil)
}

func (q *queuePair) Query() (rdma.Attributes, error) {
	var reply protocol.Attributes
	err := q.call(protocol.CallQueryQP, q.name, &reply)
	return reply.Unpack(), err
}

func (q *queuePair) Status() (status rdma.QPStatus, err error) {
	err = q.call(protocol.CallQPStatus, q.name, protocol.JSON{Into: &status})
	return status, err
}

func (q *queuePair) Err() error {
	status, err := q.Status()
	if status.Error != "" {
		return errors.New(status.Error)
	}
	return err
}

func (q *queuePair) SetRateLimit(limit float64) error {
	if !(limit >= 0) { // refuses NaN too
		return fmt.Errorf("the rate limit is %g bit/s; the least is %d", limit, rdma.MinRateLimit)
	}
	return q.call(protocol.CallSetRateLimit, protocol.Setting{Number: q.name.Number, Value: uint64(math.Ceil(min(limit, 1<<62)))}, nil)
}

func (q *queuePair) Join(group netip.Addr) error {
	return q.call(protocol.CallJoin, protocol.Membership{Number: q.name.Number, Group: protocol.GIDOf(group)}, nil)
}

func (q *queuePair) Leave(group netip.Addr) error {
	return q.call(protocol.CallLeave, protocol.Membership{Number: q.name.Number, Group: protocol.GIDOf(group)}, nil)
}

func (q *queuePair) Close() error {
	q.pair.Sends = queue.SendQueueAt(noSends.OnHeap()) // in RESET, which takes nothing
	return q.object.Close()
}
