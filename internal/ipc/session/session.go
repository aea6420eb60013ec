package session

import (
	"context"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// maxLookups bounds the descriptors that one session's waits for neighbours hold in the daemon.
const maxLookups = 32

// Session is one client's connection. Only its handlers may call its methods.
type Session struct {
	Peer admin.Peer

	service  *Service
	conn     *net.UnixConn
	ctx      context.Context
	cancel   context.CancelFunc
	stopping <-chan struct{} // the daemon's end, which waits for no client
	workers  sync.WaitGroup
	lookups  errgroup.Group

	greeting protocol.Hello
	rings    *arena
	events   *Channel
	tenant   *device.Tenant
	process  *process
	pool     *pool
	// byKind is all that the client has made, and so all that it can name.
	byKind      [protocol.Kinds]map[uint32]io.Closer
	last        uint32
	groups      int
	sharedBytes uint64
	connections *connections // once it uses the connection manager

	request  protocol.Frame
	attached []*os.File // go with the reply
}

func (s *Session) run() (err error) {
	for {
		if s.request, err = protocol.Read(s.conn, protocol.MaxRequest); err != nil {
			return err
		}
		reply, refusal := s.dispatch()
		s.request.CloseFiles()
		err = answer(s.conn, reply, refusal, s.attached...)
		s.attached = nil
		if err != nil || s.tenant == nil {
			return err
		}
	}
}

func (s *Session) dispatch() ([]byte, error) {
	call := protocol.Call(s.request.Code)
	switch handle := s.service.handlers[call]; {
	case s.request.Version != protocol.Version:
		return nil, Refuse(unix.EPROTONOSUPPORT,
			"the client speaks session version %d and the daemon version %d: use the same roced for both", s.request.Version, protocol.Version)
	case call == protocol.CallPortFile:
		return s.service.portFile(string(s.request.Body))
	case (call == protocol.CallHello) != (s.tenant == nil):
		return nil, Refuse(unix.EPROTO, "a session starts with one hello")
	case call == protocol.CallHello:
		welcome, err := s.hello()
		return protocol.Encode(welcome), err
	case handle == nil:
		return nil, Refuse(unix.EOPNOTSUPP, "the daemon has no call %#x: it may be older than the client", s.request.Code)
	default:
		switch call {
		case protocol.CallClose, protocol.CallModifyQP, protocol.CallReregister, protocol.CallSetMemoryState:
			defer s.awaitAccess()
		}
		return handle(s, s.request.Body)
	}
}

// awaitAccess follows a call that gives memory back to the client.
func (s *Session) awaitAccess() {
	if s.process != nil {
		s.process.await(s.stopping)
	}
}

func answer(conn *net.UnixConn, reply []byte, refusal error, files ...*os.File) error {
	defer (&protocol.Frame{Files: files}).CloseFiles()
	if refusal != nil {
		return protocol.Write(conn, uint16(protocol.ErrnoOf(refusal)), []byte(refusal.Error()))
	}
	return protocol.Write(conn, 0, reply, files...)
}

func (s *Session) hello() (welcome protocol.Welcome, err error) {
	if err := protocol.Decode(s.request.Body, &s.greeting); err != nil {
		return welcome, err
	}
	limits := &s.service.Limits
	_ = s.conn.SetDeadline(time.Time{}) // fails only once closed
	memory, err := s.share("roced-rings", limits.RingBytes)
	if err != nil {
		return welcome, err
	}
	s.rings = newArena(memory)
	doorbell, err := s.rings.take(queue.DoorbellSize)
	if err != nil {
		return welcome, err
	}
	if s.events, err = s.newChannel(eventBacklog); err != nil {
		return welcome, err
	}
	s.workers.Go(s.relayWakeUps)
	tenant, err := s.service.device.NewTenant(queue.DoorbellAt(doorbell), s.rings, s.report)
	if err != nil {
		return welcome, err
	}
	s.tenant, tenant.PID, tenant.Command = tenant, s.Peer.PID, s.Peer.Command()
	return protocol.Welcome{
		RingBytes: uint64(len(memory)), Doorbell: s.rings.offsetOf(doorbell),
		Limits: limits.Objects, Groups: uint32(limits.Groups),
	}, nil
}

// relayWakeUps wakes the engine for each message that the client sends on its event channel. A client
// that held the engine's own wake-up descriptor could swallow the wake-ups of others.
func (s *Session) relayWakeUps() {
	defer s.cancel()
	for message := make([]byte, 1); ; s.service.device.Wake() {
		if _, err := s.events.conn.Read(message); err != nil {
			return
		}
	}
}

func (s *Session) report(event rdma.Event) {
	if event.Kind >= protocol.FirstOwnEvent && !s.greeting.AllEvents {
		return
	}
	message := protocol.Encode(protocol.Event{Kind: uint32(event.Kind), Number: event.Number})
	if event.Err != nil {
		message = append(message, event.Err.Error()...)
	}
	s.events.Send(message[:min(len(message), protocol.MaxEvent)])
}

// close ignores errors: only a closed device gives any, and that touches no memory any more.
func (s *Session) close() {
	if s.connections != nil {
		s.connections.close()
	}
	for _, kind := range s.byKind {
		for _, object := range kind {
			_ = object.Close()
		}
	}
	s.awaitAccess()
	if s.tenant != nil {
		_ = s.tenant.Close()
	}
	if s.events != nil {
		_ = s.events.conn.Close()
	}
	s.workers.Wait()
	_ = s.lookups.Wait() // only a reply to a client that has left can fail
	if s.process != nil {
		s.process.space.Close()
	}
	if s.pool != nil {
		_ = unix.Close(s.pool.fd)
	}
	if s.rings != nil {
		_ = unix.Munmap(s.rings.memory)
	}
}
