package perftest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/roced/roced/internal/clock"
)

// sameFlags is the fix for most failures: before version 6.28 nothing tells one end what the other runs.
const sameFlags = "give both ends the same test and flags"

// ProgressInterval is how often a waiting end looks at the device's counters.
const ProgressInterval = 2 * time.Second

var errPeerLeft = errors.New("the peer closed the connection")

// channel is perftest's TCP connection. It has no framing: in each step the client writes a message of
// a known size, and the server answers with one of the same size.
type channel struct {
	conn   net.Conn
	reader *bufio.Reader
	client bool
	scale  clock.Scale
	// progress is set once traffic may flow. While its value changes, a step waits on.
	progress func() uint64
}

func newChannel(conn net.Conn, client bool) *channel {
	return &channel{conn: conn, reader: bufio.NewReader(conn), client: client}
}

// swap performs one step and returns the peer's message.
func (c *channel) swap(ctx context.Context, step string, ours []byte) ([]byte, error) {
	if c.client {
		if err := c.write(step, ours); err != nil {
			return nil, err
		}
		return c.read(ctx, step, len(ours), len(ours))
	}
	theirs, err := c.read(ctx, step, len(ours), len(ours))
	if err != nil {
		return nil, err
	}
	return theirs, c.write(step, ours)
}

// write sends a message in one piece, since perftest reads it with one call.
func (c *channel) write(step string, message []byte) error {
	_ = c.conn.SetWriteDeadline(time.Now().Add(c.scale.Stretch(StepTimeout))) // a broken connection fails the write too
	if _, err := c.conn.Write(message); err != nil {
		return fmt.Errorf("send %s: %w", step, explain(err))
	}
	return nil
}

// read returns a message of at least least bytes, with as many more as came with it, up to most.
func (c *channel) read(ctx context.Context, step string, least, most int) ([]byte, error) {
	if err := c.await(ctx, least); err != nil {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = c.silence(least)
		}
		return nil, fmt.Errorf("wait for %s: %w", step, explain(err))
	}
	message := make([]byte, min(most, c.reader.Buffered()))
	_, err := io.ReadFull(c.reader, message)
	return message, err
}

// await returns once size bytes are buffered.
func (c *channel) await(ctx context.Context, size int) error {
	if c.progress == nil {
		return c.peek(ctx, size, c.scale.Stretch(StepTimeout))
	}
	var seen uint64
	for idle := time.Duration(0); ; {
		err := c.peek(ctx, size, ProgressInterval)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if now := c.progress(); now != seen {
			seen, idle = now, 0
		} else {
			idle += ProgressInterval
		}
		if idle >= c.scale.Stretch(IdleTimeout) {
			return err
		}
	}
}

// peek waits for size bytes without consuming them. A zero limit waits for ever.
func (c *channel) peek(ctx context.Context, size int, limit time.Duration) error {
	var deadline time.Time
	if limit != 0 {
		deadline = time.Now().Add(limit)
	}
	_ = c.conn.SetReadDeadline(deadline) // a broken connection fails the read too
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = c.conn.SetReadDeadline(time.Now())
		close(interrupted)
	})
	_, err := c.reader.Peek(size)
	if !stop() {
		<-interrupted // or its deadline could cut the next read short
		return context.Cause(ctx)
	}
	return err
}

func (c *channel) silence(wanted int) error {
	switch {
	case wanted == keysSize && c.reader.Buffered() == keysSizeWithoutGID:
		return errors.New("the peer sent no GID: give its perftest -d with a RoCE device, and -x")
	case c.progress != nil:
		return fmt.Errorf("no message and no RoCE packet for %v: check that UDP port 4791 gets through, and %s",
			c.scale.Stretch(IdleTimeout), sameFlags)
	}
	return fmt.Errorf("%d of %d bytes came in %v: %s", c.reader.Buffered(), wanted, c.scale.Stretch(StepTimeout), sameFlags)
}

func explain(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrClosedPipe) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) {
		return fmt.Errorf("%w: see its output, and %s", errPeerLeft, sameFlags)
	}
	return err
}

// linger waits briefly for the peer to close. Old versions write a last word that must not meet a
// reset, and our queue pairs may still have a lost ACK to repeat.
func (c *channel) linger() {
	if tcp, ok := c.conn.(*net.TCPConn); ok {
		_ = tcp.CloseWrite() // the test is over, whatever happens here
	}
	_ = c.conn.SetReadDeadline(time.Now().Add(LingerTimeout))
	_, _ = io.Copy(io.Discard, c.reader)
}

// peerState is what the channel shows of the peer during a run. It is safe for concurrent use.
type peerState struct {
	// finished says that the peer has sent its next message; left, that it has closed the connection.
	finished, left atomic.Bool
}

// watch follows the peer until stop is called. The channel must not be used in between.
func (c *channel) watch() (peer *peerState, stop func()) {
	peer = new(peerState)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		err := c.peek(ctx, 1, 0)
		peer.finished.Store(err == nil)
		peer.left.Store(err != nil && ctx.Err() == nil)
	}()
	return peer, func() { cancel(); <-done }
}
