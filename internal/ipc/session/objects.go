package session

import (
	"io"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
)

// objects is all that one client has made, and so all that it can name.
type objects struct {
	byKind [protocol.Kinds]map[uint32]io.Closer
	last   uint32
}

// roomFor checks the session's limit on a kind.
func (s *Session) roomFor(kind protocol.Kind) error {
	if limit := s.service.Limits.Objects[kind]; len(s.byKind[kind]) >= int(limit) {
		return Refuse(unix.ENOMEM, "the session has its limit of %d %ss: close some", limit, kindNames[kind])
	}
	return nil
}

// unusedNumber is for the kinds that the device does not number.
func (o *objects) unusedNumber(kind protocol.Kind) uint32 {
	o.last++
	for o.last == protocol.NoChannel || o.last == protocol.EventChannel || o.byKind[kind][o.last] != nil {
		o.last++
	}
	return o.last
}

func (o *objects) keep(kind protocol.Kind, number uint32, object io.Closer) protocol.Object {
	if o.byKind[kind] == nil {
		o.byKind[kind] = map[uint32]io.Closer{}
	}
	o.byKind[kind][number] = object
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

func (o *objects) closeAll() {
	for _, kind := range o.byKind {
		for _, object := range kind {
			_ = object.Close()
		}
	}
}
