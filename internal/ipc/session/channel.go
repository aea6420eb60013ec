package session

import (
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
)

// The messages that wait in the daemon once a channel's socket is full, besides one for each of its completion queues.
const (
	eventBacklog   = 1 << 10 // many programs never read their events
	channelBacklog = 1 << 14
	spareBacklog   = 1 << 4
)

// ownChannels are those that a session may open whatever the others hold. A connection from rdma_create_ep has three.
const ownChannels = 256

// Channel carries messages to a descriptor that the client can poll. The client reads the end of the file
// once the channel, the session or the daemon has gone.
type Channel struct {
	conn   *net.UnixConn
	raw    syscall.RawConn
	limit  int
	users  atomic.Int32  // completion queues
	spares *atomic.Int64 // the count that it is part of, if it is a spare one

	mutex   sync.Mutex
	backlog [][]byte
}

func socketPair(kind int) (ours *net.UnixConn, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, kind|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, fmt.Errorf("make a socket pair: %w", err)
	}
	theirs = os.NewFile(uintptr(fds[1]), "client's end")
	if ours, err = protocol.ConnOf(os.NewFile(uintptr(fds[0]), "daemon's end")); err != nil {
		theirs.Close()
	}
	return ours, theirs, err
}

func (s *Session) newChannel(limit int) (*Channel, error) {
	ours, theirs, err := socketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return nil, err
	}
	s.attached = append(s.attached, theirs)
	raw, _ := ours.SyscallConn() // fails only on a nil connection
	return &Channel{conn: ours, raw: raw, limit: limit}, nil
}

func (s *Session) newSpareChannel() (c *Channel, err error) {
	spares := &s.service.spareChannels
	if limit := s.service.Limits.SpareChannels; spares.Add(1) > int64(limit) {
		err = Refuse(unix.ENOMEM, "the daemon has descriptors for only %d channels: close some, or raise its limit of open files", limit)
	} else {
		c, err = s.newChannel(spareBacklog)
	}
	if err != nil {
		spares.Add(-1)
		return nil, err
	}
	c.spares = spares
	return c, nil
}

// openChannel attaches the client's end of a new channel to the reply.
func (s *Session) openChannel(None) (reply protocol.Object, err error) {
	if err := s.roomFor(protocol.KindChannel); err != nil {
		return reply, err
	}
	open := s.newSpareChannel
	if len(s.byKind[protocol.KindChannel]) < ownChannels {
		open = func() (*Channel, error) { return s.newChannel(channelBacklog) }
	}
	c, err := open()
	if err != nil {
		return reply, err
	}
	_ = c.conn.CloseRead() // nothing reads it, so nothing may pile up there
	return s.keep(protocol.KindChannel, s.unusedNumber(protocol.KindChannel), c), nil
}

// Send queues a copy of a message, and reports whether it could: a client that does not read loses the
// newest. Any goroutine may call it, and it never waits for the client.
func (c *Channel) Send(message []byte) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if len(c.backlog) == 0 {
		err := net.ErrClosed
		_ = c.raw.Control(func(fd uintptr) { err = unix.Send(int(fd), message, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) })
		if err != unix.EAGAIN {
			return err == nil
		}
		go c.drain()
	}
	if len(c.backlog) >= c.limit+int(c.users.Load()) {
		return false
	}
	c.backlog = append(c.backlog, slices.Clone(message))
	return true
}

// drain runs for as long as there is a backlog.
func (c *Channel) drain() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for len(c.backlog) > 0 {
		oldest := c.backlog[0]
		c.mutex.Unlock()
		_, err := c.conn.Write(oldest)
		c.mutex.Lock()
		c.backlog = c.backlog[1:]
		if err != nil {
			break
		}
	}
	c.backlog = nil
}

// Close ends a channel that no completion queue uses.
func (c *Channel) Close() error {
	if c.users.Load() > 0 {
		return rdma.ErrInUse
	}
	if c.conn.Close() == nil && c.spares != nil {
		c.spares.Add(-1)
	}
	return nil
}
