package session

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
)

// roomFor checks the session's limit on a kind.
func (s *Session) roomFor(kind protocol.Kind) error {
	if limit := s.service.Limits.Objects[kind]; len(s.byKind[kind]) >= int(limit) {
		return Refuse(unix.ENOMEM, "the session has its limit of %d %ss: close some", limit, kindNames[kind])
	}
	return nil
}

// unusedNumber is for the kinds that the device does not number.
func (s *Session) unusedNumber(kind protocol.Kind) uint32 {
	s.last++
	for s.last == protocol.NoChannel || s.last == protocol.EventChannel || s.byKind[kind][s.last] != nil {
		s.last++
	}
	return s.last
}

func (s *Session) keep(kind protocol.Kind, number uint32, object io.Closer) protocol.Object {
	if s.byKind[kind] == nil {
		s.byKind[kind] = map[uint32]io.Closer{}
	}
	s.byKind[kind][number] = object
	return protocol.Object{Kind: kind, Number: number}
}

func find[T io.Closer](s *Session, kind protocol.Kind, number uint32) (T, error) {
	object, ok := s.byKind[kind][number].(T)
	if !ok {
		return object, Refuse(unix.EINVAL, "the session has no %s %#x", kindNames[kind], number)
	}
	return object, nil
}

func (s *Session) closeObject(r protocol.Object) (None, error) {
	if r.Kind >= protocol.Kinds {
		return None{}, Refuse(unix.EINVAL, "there is no kind of object %d", r.Kind)
	}
	object, err := find[io.Closer](s, r.Kind, r.Number)
	if err != nil {
		return None{}, err
	}
	// Any other failure has ended the object all the same.
	if err = object.Close(); err == nil || protocol.ErrnoOf(err) != unix.EBUSY {
		delete(s.byKind[r.Kind], r.Number)
	}
	return None{}, err
}
