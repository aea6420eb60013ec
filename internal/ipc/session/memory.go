package session

import (
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

func (s *Session) newDomain(None) (protocol.Object, error) {
	if err := s.roomFor(protocol.KindDomain); err != nil {
		return protocol.Object{}, err
	}
	return s.keep(protocol.KindDomain, s.unusedNumber(protocol.KindDomain), s.tenant.NewDomain()), nil
}

// domainWithRoom returns the domain in which an object of a kind is to be made.
func (s *Session) domainWithRoom(number uint32, kind protocol.Kind) (*device.Domain, error) {
	if err := s.roomFor(kind); err != nil {
		return nil, err
	}
	return find[*device.Domain](s, protocol.KindDomain, number)
}

// mapping is memory that the client and the daemon both map, for regions at one copy.
type mapping struct {
	session *Session
	memory  []byte
	regions int
}

func (s *Session) mapMemory(r protocol.Size) (reply protocol.Object, err error) {
	if err := s.roomFor(protocol.KindMemory); err != nil {
		return reply, err
	}
	if limit := s.service.Limits.SharedBytes; r.Bytes > limit-s.sharedBytes {
		return reply, Refuse(unix.ENOMEM, "%d bytes more would pass the session's limit of %d bytes of shared memory", r.Bytes, limit)
	}
	m := &mapping{session: s}
	if m.memory, err = s.share("roced-memory", int(r.Bytes)); err != nil {
		return reply, err
	}
	s.sharedBytes += r.Bytes
	return s.keep(protocol.KindMemory, s.unusedNumber(protocol.KindMemory), m), nil
}

func (m *mapping) Close() error {
	if m.regions > 0 {
		return rdma.ErrInUse
	}
	m.session.sharedBytes -= uint64(len(m.memory))
	return unix.Munmap(m.memory)
}

// region is a device's region with what must outlast it.
type region struct {
	*rdma.Region
	release func()
	view    *poolView // if its pages are in the pool
	sealed  bool      // the device's region is closed already
}

func (*Session) sealStream(r *region, _ protocol.Object) (None, error) {
	err := r.Region.Close()
	r.sealed = r.sealed || err == nil
	return None{}, err
}

func (r *region) Close() (err error) {
	if !r.sealed {
		err = r.Region.Close()
	}
	if err == nil || errors.Is(err, rdma.ErrClosed) {
		r.release()
	}
	return err
}

func (s *Session) register(r protocol.Register) (reply protocol.Region, err error) {
	kind := protocol.KindRegion
	viewKind, isView := protocol.ViewKinds[r.Source]
	if isView {
		kind = protocol.KindWindow
	}
	pd, err := s.domainWithRoom(r.Domain, kind)
	if err != nil {
		return reply, err
	}
	number, made := s.unusedNumber(kind), &region{release: func() {}}
	inProcess := r.Source == protocol.SourceProcess || r.Source == protocol.SourceOnDemand
	switch {
	case isView:
		made.Region, err = pd.Allocate(viewKind)
	case r.Length > math.MaxInt64 || r.Address > math.MaxInt64-r.Length:
		err = Refuse(unix.EINVAL, "%d bytes from %#x pass the end of the address space", r.Length, r.Address)
	case inProcess && s.process == nil:
		err = Refuse(unix.EINVAL, "the session has not granted its memory")
	case inProcess:
		backing := s.process.rangeAt(r.Address, r.Length)
		backing.onDemand = r.Source == protocol.SourceOnDemand
		made.Region, err = pd.RegisterBacking(backing, r.Start, r.Length, mr.Access(r.Access))
		if err == nil {
			s.countUnshared(made)
		}
	case r.Source == protocol.SourceShared:
		err = s.registerShared(pd, &r, made)
	case r.Source == protocol.SourceStream:
		reply.Stream, err = s.registerStream(pd, &r, made, number)
	default:
		err = Refuse(unix.EOPNOTSUPP, "there is no source of memory %d", r.Source)
	}
	if err == nil {
		reply.Object, reply.Key, reply.Start = s.keep(kind, number, made), made.Key, made.Addr
	}
	return reply, err
}

func (s *Session) reregister(r protocol.Reregister) (None, error) {
	old, errOld := find[*region](s, protocol.KindRegion, r.Old)
	successor, err := find[*region](s, protocol.KindRegion, r.Successor)
	if err = errors.Join(errOld, err); err == nil {
		err = s.service.device.Reregister(old.Region, successor.Region)
	}
	if err == nil {
		old.release()
		delete(s.byKind[protocol.KindRegion], r.Old)
	}
	return None{}, err
}

func (s *Session) registerShared(pd *device.Domain, r *protocol.Register, made *region) error {
	m, err := find[*mapping](s, protocol.KindMemory, r.Memory)
	if err != nil {
		return err
	}
	if r.Address+r.Length > uint64(len(m.memory)) {
		return Refuse(unix.EFAULT, "%d bytes from offset %d pass the end of a mapping of %d", r.Length, r.Address, len(m.memory))
	}
	made.Region, err = pd.RegisterAt(m.memory[r.Address:][:r.Length:r.Length], r.Start, mr.Access(r.Access))
	if err == nil {
		m.regions++
		made.release = func() { m.regions-- }
	}
	return err
}

// stream backs a region whose bytes the client consumes as they come.
type stream struct {
	ring   *queue.Stream
	events *Channel
	wakeUp []byte
}

func (s *Session) registerStream(pd *device.Domain, r *protocol.Register, made *region, number uint32) (protocol.Ring, error) {
	place, err := s.rings.Take(queue.StreamShape)
	if err != nil {
		return protocol.Ring{}, err
	}
	made.release = func() { s.rings.Give(place) }
	backing := &stream{queue.StreamAt(place), s.events, protocol.Encode(protocol.Event{Kind: protocol.EventStream, Number: number})}
	if made.Region, err = pd.RegisterBacking(mr.Sink{WriterAt: backing}, r.Start, r.Length, mr.Access(r.Access)); err != nil {
		made.release()
	}
	return s.rings.describe(place), err
}

func (s *stream) WriteAt(payload []byte, offset int64) (int, error) {
	ok, wake := s.ring.Push(payload, offset)
	if !ok {
		return 0, mr.ErrNotReady
	}
	if wake {
		s.events.Send(s.wakeUp)
	}
	return len(payload), nil
}
