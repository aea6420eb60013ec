package perftest

import (
	"context"
	"net"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// messages is the side channel of -R and -z: an RC connection on which each message is one SEND.
type messages struct {
	qp     *rdma.QP
	cq     rdma.CQ
	region *rdma.Region
	// buffer holds the peer's message, and then ours.
	buffer []byte

	sending, received bool
	length            uint32
}

// longestMessage is longer than any step's, so a message of this length breaks the test off.
const longestMessage = 512

// openMessages makes a queue pair that is ready to be connected.
func openMessages(ctx context.Context, d rdma.Device, undo *cleanup) (*messages, error) {
	memory, err := d.Map(2 * longestMessage)
	if err != nil {
		return nil, err
	}
	undo.add(memory.Close)
	pd, err := d.NewDomain()
	if err != nil {
		return nil, err
	}
	undo.add(pd.Close)
	m := &messages{buffer: memory.Bytes[:2*longestMessage]}
	if m.cq, err = d.CreateCQ(4); err != nil {
		return nil, err
	}
	undo.add(m.cq.Close)
	if m.region, err = pd.Register(m.buffer, mr.LocalWrite); err != nil {
		return nil, err
	}
	undo.add(m.region.Close)
	if m.qp, err = pd.CreateQP(rdma.QPConfig{SendCQ: m.cq, SendDepth: 2, ReceiveDepth: 2, SignalAll: true}); err != nil {
		return nil, err
	}
	undo.add(m.qp.Close)
	if err := ibcm.Prepare(ctx, m.qp, bth.RC); err != nil {
		return nil, err
	}
	return m, m.postReceive()
}

func (m *messages) postReceive() error { return m.qp.PostRecv(0, m.region.Segment(0, longestMessage)) }

// start returns the channel of the connected queue pair.
func (m *messages) start(conn *ibcm.Conn, client bool, undo *cleanup) *channel {
	ours, theirs := net.Pipe()
	ctx, cancel := context.WithCancel(context.Background())
	relayed := make(chan struct{})
	go func() {
		defer close(relayed)
		defer theirs.Close()
		// Messages pass between the queue pair and the pipe, in turns, until either fails.
		for ok := !client || m.send(ctx, theirs); ok; {
			ok = m.receive(ctx, theirs) && m.send(ctx, theirs)
		}
	}()
	go func() {
		select {
		case <-conn.Done():
			// Not Close: the peer's last message may have come just before, and is still to be passed on.
			_ = theirs.SetReadDeadline(time.Now())
		case <-relayed:
		}
	}()
	undo.add(func() error { cancel(); ours.Close(); <-relayed; return nil })
	return newChannel(ours, client)
}

func (m *messages) receive(ctx context.Context, pipe net.Conn) (ok bool) {
	for !m.received {
		if !m.complete(ctx) {
			return false
		}
	}
	if m.length == longestMessage {
		return false
	}
	m.received = false
	_, err := pipe.Write(m.buffer[:m.length])
	return err == nil && m.postReceive() == nil
}

func (m *messages) send(ctx context.Context, pipe net.Conn) (ok bool) {
	// The peer's message may overtake the ACK of our last, whose buffer is not free until then.
	for m.sending {
		if !m.complete(ctx) {
			return false
		}
	}
	m.sending = true
	n, err := pipe.Read(m.buffer[longestMessage:])
	return err == nil && m.qp.PostSend(&queue.Send{Op: queue.OpSend}, m.region.Segment(longestMessage, n)) == nil
}

func (m *messages) complete(ctx context.Context) (ok bool) {
	var completions [1]queue.Completion
	c := &completions[0]
	if _, err := m.cq.Wait(ctx, completions[:]); err != nil || c.Status != queue.Success {
		return false
	}
	if c.Kind == queue.KindReceive {
		m.received, m.length = true, c.Length
	} else {
		m.sending = false
	}
	return true
}

// breakOff fails the receive of a peer that awaits a message, with one that is too long for it. perftest
// takes no notice of a disconnection, and would poll for ever.
func (c *channel) breakOff() {
	_ = c.conn.SetWriteDeadline(time.Now().Add(LingerTimeout)) // a closed pipe fails the write too
	if _, err := c.conn.Write(make([]byte, longestMessage)); err == nil {
		c.linger()
	}
}
