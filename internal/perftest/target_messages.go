package perftest

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/cm"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

// messages is the server's end of a side channel on which each message is one SEND.
type messages struct {
	qp     *device.QP
	cq     *device.CQ
	region *device.Region
	// buffer holds the client's message, and then ours.
	buffer [2 * longestMessage]byte
}

const longestMessage = 512

// openMessages accepts a client's first connection, and makes it the visit's channel.
func (v *visit) openMessages(request *cm.Request) error {
	m := new(messages)
	if err := m.open(v); err != nil {
		return errors.Join(err, request.Reject(nil))
	}
	conn, err := v.accept(request, m.qp)
	if err != nil {
		return err
	}
	ours, theirs := net.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		defer theirs.Close()
		m.relay(ctx, theirs)
	}()
	go func() {
		select {
		case <-conn.Done():
			theirs.Close()
		case <-relayed:
		}
	}()
	context.AfterFunc(v.ctx, func() { ours.Close() }) // so that an evicted client holds no write up
	v.channel = newChannel(ours, false)
	v.undo = append(v.undo, func() error { cancel(); ours.Close(); <-relayed; return nil })
	return nil
}

// breakOff fails the receive of a client that awaits an answer, with one that is too long for it. perftest
// takes no notice of a disconnection, and would poll for ever.
func (v *visit) breakOff() {
	_ = v.channel.conn.SetWriteDeadline(time.Now().Add(LingerTimeout)) // a closed pipe fails the write too
	if _, err := v.channel.conn.Write(make([]byte, longestMessage)); err == nil {
		v.channel.linger()
	}
}

func (m *messages) open(v *visit) (err error) {
	d := v.target.device
	pd := d.NewDomain()
	v.undo = append(v.undo, pd.Close)
	if m.cq, err = d.CreateCQ(4); err != nil {
		return err
	}
	v.undo = append(v.undo, m.cq.Close)
	if m.region, err = pd.Register(m.buffer[:], mr.LocalWrite); err != nil {
		return err
	}
	v.undo = append(v.undo, m.region.Close)
	if m.qp, err = pd.CreateQP(device.QPConfig{SendCQ: m.cq, SendDepth: 2, ReceiveDepth: 2, SignalAll: true}); err != nil {
		return err
	}
	v.undo = append(v.undo, m.qp.Close)
	if err := cm.Prepare(v.ctx, m.qp, bth.RC); err != nil {
		return err
	}
	return m.qp.PostRecv(0, m.region.Segment(0, longestMessage))
}

// relay passes each message to the pipe and sends its answer, until either side fails.
func (m *messages) relay(ctx context.Context, pipe net.Conn) {
	var completions [1]queue.Completion
	var sending, received bool
	var length uint32
	for {
		// The next message may overtake the ACK of our answer, whose buffer is not free until then.
		for sending || !received {
			c := &completions[0]
			if _, err := m.cq.Wait(ctx, completions[:]); err != nil || c.Status != queue.Success {
				return
			}
			if c.Kind == queue.KindReceive {
				received, length = true, c.Length
			} else {
				sending = false
			}
		}
		if _, err := pipe.Write(m.buffer[:length]); err != nil {
			return
		}
		n, err := pipe.Read(m.buffer[longestMessage:])
		if err != nil || m.qp.PostRecv(0, m.region.Segment(0, longestMessage)) != nil ||
			m.qp.PostSend(&queue.Send{Op: queue.OpSend}, m.region.Segment(longestMessage, n)) != nil {
			return
		}
		sending, received = true, false
	}
}
