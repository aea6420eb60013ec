package client

import (
	"time"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// The daemon reuses a ring's memory, so a closed queue is given one of its own to be misused in.
var (
	noCompletions = queue.CompletionShape(1)
	noReceives    = queue.ReceiveShape(1, 1)
	noSends       = queue.SendShape(1, 1, 0)
)

type completionQueue struct {
	object
	*rdma.Poller
}

// CreateCQ makes a completion queue of at least the given depth.
func (d *Device) CreateCQ(depth int) (rdma.CQ, error) {
	var reply protocol.Queue
	if err := d.Call(protocol.CallCreateCQ, protocol.CreateCQ{Depth: protocol.Count(depth), Channel: protocol.EventChannel}, &reply); err != nil {
		return nil, err
	}
	cq := &completionQueue{
		object{device: d, name: protocol.Object{Kind: protocol.KindCQ, Number: reply.Number}},
		rdma.NewPoller(queue.CompletionQueueAt(d.place(reply.Ring)), d.gone),
	}
	d.await(protocol.EventCompletion, reply.Number, func() { cq.Notify(false) })
	d.await(uint32(rdma.CQError), reply.Number, func() { cq.Notify(true) })
	return cq, nil
}

func (cq *completionQueue) Number() uint32 { return cq.name.Number }

func (cq *completionQueue) Poll(into []queue.Completion) int {
	n := cq.Ring.Poll(into)
	if n > 0 && !cq.device.polled.Load() {
		cq.device.polled.Store(true)
	}
	return n
}

func (cq *completionQueue) Moderate(n int, period time.Duration) error {
	return cq.call(protocol.CallModerateCQ, protocol.Moderation{Number: cq.Number(), Count: protocol.Count(max(n, 0)), Nanoseconds: int64(period)}, nil)
}

func (cq *completionQueue) Resize(depth int) error {
	var reply protocol.Queue
	err := cq.call(protocol.CallResizeCQ, protocol.Setting{Number: cq.Number(), Value: uint64(depth)}, &reply)
	if err == nil {
		cq.Ring = queue.CompletionQueueAt(cq.device.place(reply.Ring))
	}
	return err
}

func (cq *completionQueue) Close() error {
	err := cq.object.Close()
	if cq.closed.Load() {
		cq.device.await(protocol.EventCompletion, cq.Number(), nil)
		cq.device.await(uint32(rdma.CQError), cq.Number(), nil)
		cq.Ring = queue.CompletionQueueAt(noCompletions.OnHeap())
	}
	return err
}

type sharedQueue struct {
	object
	ring *queue.ReceiveQueue
}

func (pd *domain) CreateSRQ(depth, segments int) (rdma.SRQ, error) {
	var reply protocol.Queue
	request := protocol.CreateSRQ{Domain: pd.name.Number, Depth: protocol.Count(depth), Segments: protocol.Count(segments)}
	if err := pd.call(protocol.CallCreateSRQ, request, &reply); err != nil {
		return nil, err
	}
	return &sharedQueue{
		object{device: pd.device, name: protocol.Object{Kind: protocol.KindSRQ, Number: reply.Number}},
		queue.ReceiveQueueAt(pd.device.place(reply.Ring)),
	}, nil
}

func (s *sharedQueue) Number() uint32 { return s.name.Number }

func (s *sharedQueue) PostRecv(id uint64, segments ...queue.Segment) error {
	return s.ring.Post(id, segments)
}

func (s *sharedQueue) SetLimit(limit int) error {
	return s.call(protocol.CallSetSRQLimit, protocol.Setting{Number: s.Number(), Value: uint64(limit)}, nil)
}

func (s *sharedQueue) Close() error {
	err := s.object.Close()
	if s.closed.Load() {
		s.ring = queue.ReceiveQueueAt(noReceives.OnHeap())
	}
	return err
}
