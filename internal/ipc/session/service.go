// Package session serves a device to other processes, and trusts none of them. Control verbs are calls on
// a socket; work and completions go through rings in memory that only that client and the daemon share.
package session

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"reflect"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/protocol"
)

type handler func(s *Session, body []byte) (reply []byte, err error)

// Service is the sessions of one device.
type Service struct {
	// Limits may be changed before the first session.
	Limits Limits

	device   *device.Device
	log      *zap.Logger
	handlers map[protocol.Call]handler
	gids     gidTable
	manager  *ibcm.Manager
	owners   sync.Map     // the admin.Peer of each QPN
	extents  atomic.Int64 // of pools, that are mapped

	spareChannels atomic.Int64

	openSpace func([]*os.File) (addressSpace, error)

	mutex  sync.Mutex
	total  int
	byUser map[uint32]int
}

// New makes a service with the verbs' calls.
func New(d *device.Device, log *zap.Logger) *Service {
	v := &Service{
		Limits: DefaultLimits(), device: d, log: log, openSpace: addressSpaceOf,
		handlers: map[protocol.Call]handler{}, byUser: map[uint32]int{},
	}
	Handle(v, protocol.CallPort, (*Session).port)
	Handle(v, protocol.CallResolve, (*Session).resolve)
	Handle(v, protocol.CallStatus, (*Session).status)
	Handle(v, protocol.CallClose, (*Session).closeObject)
	Handle(v, protocol.CallOpenChannel, (*Session).openChannel)
	Handle(v, protocol.CallNewDomain, (*Session).newDomain)
	Handle(v, protocol.CallGrantMemory, (*Session).grantMemory)
	Handle(v, protocol.CallMapMemory, (*Session).mapMemory)
	Handle(v, protocol.CallRegister, (*Session).register)
	Handle(v, protocol.CallGrantPool, (*Session).grantPool)
	Handle(v, protocol.CallRegisterPooled, (*Session).registerPooled)
	Handle(v, protocol.CallSetMemoryState, (*Session).setMemoryState)
	Handle(v, protocol.CallReregister, (*Session).reregister)
	handleOn(v, protocol.CallSealStream, protocol.KindRegion, (*Session).sealStream)
	Handle(v, protocol.CallCreateCQ, (*Session).createCQ)
	handleOn(v, protocol.CallResizeCQ, protocol.KindCQ, (*Session).resizeCQ)
	handleOn(v, protocol.CallModerateCQ, protocol.KindCQ, (*Session).moderateCQ)
	Handle(v, protocol.CallCreateSRQ, (*Session).createSRQ)
	handleOn(v, protocol.CallSetSRQLimit, protocol.KindSRQ, (*Session).setSRQLimit)
	handleOn(v, protocol.CallSRQLimit, protocol.KindSRQ, (*Session).srqLimit)
	Handle(v, protocol.CallCreateQP, (*Session).createQP)
	handleOn(v, protocol.CallModifyQP, protocol.KindQP, (*Session).modifyQP)
	handleOn(v, protocol.CallConnectQP, protocol.KindQP, (*Session).connectQP)
	handleOn(v, protocol.CallQueryQP, protocol.KindQP, (*Session).queryQP)
	handleOn(v, protocol.CallQPStatus, protocol.KindQP, (*Session).qpStatus)
	handleOn(v, protocol.CallSetRateLimit, protocol.KindQP, (*Session).setRateLimit)
	handleOn(v, protocol.CallJoin, protocol.KindQP, (*Session).join)
	handleOn(v, protocol.CallLeave, protocol.KindQP, (*Session).leave)
	Handle(v, protocol.CallCreateHandle, (*Session).createHandle)
	return v
}

// None is the body of a request or a reply that says nothing.
type None struct{}

// Handle registers a call, before the first session. Its request and reply are fixed-size structures or
// byte slices. A session's calls run one at a time, and protocol.ErrnoOf picks a failure's errno.
func Handle[Request, Reply any](v *Service, call protocol.Call, f func(*Session, Request) (Reply, error)) {
	v.handlers[call] = func(s *Session, body []byte) ([]byte, error) {
		var request Request
		if err := protocol.Decode(body, &request); err != nil {
			return nil, err
		}
		reply, err := f(s, request)
		return protocol.Encode(reply), err
	}
}

// handleOn is Handle for a request about one of the session's objects.
func handleOn[T io.Closer, Request, Reply any](v *Service, call protocol.Call, kind protocol.Kind, f func(*Session, T, Request) (Reply, error)) {
	Handle(v, call, func(s *Session, r Request) (reply Reply, err error) {
		object, err := find[T](s, kind, subjectOf(r))
		if err != nil {
			return reply, err
		}
		return f(s, object, r)
	})
}

// subjectOf returns the Number by which a request names its object.
func subjectOf(request any) uint32 {
	return uint32(reflect.ValueOf(request).FieldByName("Number").Uint())
}

// Refuse returns an error with an errno.
func Refuse(errno unix.Errno, format string, arguments ...any) error {
	return &protocol.Error{Errno: errno, Reason: fmt.Sprintf(format, arguments...)}
}

// Sessions returns how many sessions are open.
func (v *Service) Sessions() int {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.total
}

// Serve runs one session until the client leaves or ctx ends, and frees all that it made.
func (v *Service) Serve(ctx context.Context, peer admin.Peer, conn *net.UnixConn) {
	defer conn.Close()
	stopping := ctx.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { conn.Close() })

	s := &Session{Peer: peer, service: v, conn: conn, ctx: ctx, cancel: cancel, stopping: stopping}
	s.lookups.SetLimit(maxLookups)
	if err := v.admit(peer); err != nil {
		_ = answer(conn, nil, err)
		return
	}
	defer v.dismiss(peer)
	defer s.close()
	if err := s.run(); errors.Is(err, protocol.ErrFraming) {
		_ = answer(conn, nil, Refuse(unix.EPROTO, "%v", err))
		v.log.Debug("session ended", zap.Int("pid", peer.PID), zap.Error(err))
	}
}

func (v *Service) admit(peer admin.Peer) error {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	switch {
	case v.total >= v.Limits.Sessions:
		return Refuse(unix.EUSERS, "the daemon has its limit of %d sessions: close a device first", v.Limits.Sessions)
	case !peer.Privileged() && v.byUser[peer.UID] >= v.Limits.SessionsOfUser:
		return Refuse(unix.EUSERS, "user %d has its limit of %d sessions: close a device first", peer.UID, v.Limits.SessionsOfUser)
	}
	v.total++
	v.byUser[peer.UID]++
	return nil
}

func (v *Service) dismiss(peer admin.Peer) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	v.total--
	v.byUser[peer.UID]--
	if v.byUser[peer.UID] == 0 {
		delete(v.byUser, peer.UID)
	}
}
