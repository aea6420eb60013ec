package queue

import "errors"

// Errors from posting to a Pair.
var (
	ErrNotReady    = errors.New("the queue pair's state does not take this request yet: connect it first")
	ErrSharedQueue = errors.New("the queue pair uses a shared receive queue: post there")
)

// Pair is the producer's side of a queue pair, in the engine's process or another.
type Pair struct {
	Sends    *SendQueue
	Receives *ReceiveQueue // nil with a shared receive queue
	Doorbell *Doorbell
	Slot     uint16
	Wake     func()
}

// State returns the present state. It is no control verb, so a driver may call it.
func (p *Pair) State() State { return p.Sends.State() }

// PostSend adds a request. Its memory must stay as it is until this request or a later one completes.
func (p *Pair) PostSend(request *Send, segments ...Segment) error {
	if p.State() < ReadyToSend {
		return ErrNotReady
	}
	return p.ring(p.Sends.Post(request, segments))
}

// PostInline adds a SEND or WRITE and copies its data, which need not be registered.
func (p *Pair) PostInline(request *Send, data []byte) error {
	if p.State() < ReadyToSend {
		return ErrNotReady
	}
	return p.ring(p.Sends.PostInline(request, data))
}

// PostRecv adds a buffer.
func (p *Pair) PostRecv(id uint64, segments ...Segment) error {
	switch {
	case p.Receives == nil:
		return ErrSharedQueue
	case p.State() == Reset:
		return ErrNotReady
	}
	err := p.Receives.Post(id, segments)
	if p.State() == Error { // only a flush needs the engine's attention
		return p.ring(err)
	}
	return err
}

func (p *Pair) ring(postErr error) error {
	if postErr == nil {
		p.Ring()
	}
	return postErr
}

// Ring has the engine look at the queue pair. Any goroutine may call it.
func (p *Pair) Ring() {
	if p.Doorbell.Ring(p.Slot) {
		p.Wake()
	}
}
