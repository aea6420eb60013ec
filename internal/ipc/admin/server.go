package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Peer is who is calling, as the kernel saw it at connection time.
type Peer struct {
	PID      int
	UID, GID uint32
}

// Privileged reports whether the caller is root or the daemon's own user.
func (p Peer) Privileged() bool { return p.UID == 0 || int(p.UID) == os.Geteuid() }

type handler func(ctx context.Context, peer Peer, arguments json.RawMessage) (any, error)

// Server answers calls on a socket.
type Server struct {
	listener *net.UnixListener
	handlers map[string]handler
	timeout  time.Duration
	sessions func(context.Context, Peer, *net.UnixConn)
}

// Handle registers a call, before Serve. Handlers run concurrently, and must return when ctx ends. An
// argument that the type lacks is refused, so that an older daemon never half obeys a newer client.
func Handle[Arguments, Result any](s *Server, call string, f func(context.Context, Peer, Arguments) (Result, error)) {
	s.handlers[call] = func(ctx context.Context, peer Peer, raw json.RawMessage) (any, error) {
		var arguments Arguments
		decoder := json.NewDecoder(bytes.NewReader(raw))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&arguments); err != nil && !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("the arguments of %q: %w", call, err)
		}
		return f(ctx, peer, arguments)
	}
}

// Close removes the socket. Serve does so by itself.
func (s *Server) Close() { _ = s.listener.Close() }

// Serve answers calls until ctx ends, and returns once every handler has.
func (s *Server) Serve(ctx context.Context) {
	defer context.AfterFunc(ctx, s.Close)()
	defer s.Close()
	var clients sync.WaitGroup
	defer clients.Wait()
	var connections connectionCounts
	for {
		conn, err := s.listener.AcceptUnix()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors or memory, which passes
			time.Sleep(50 * time.Millisecond)
			continue
		}
		peer, err := PeerOf(conn)
		var release func()
		if err == nil {
			release, err = connections.add(peer.UID)
		}
		if err != nil {
			s.send(conn, nil, err)
			conn.Close()
			continue
		}
		clients.Go(func() {
			defer conn.Close()
			defer release()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			_ = conn.SetReadDeadline(time.Now().Add(s.timeout)) // fails only once closed, and then so does the read
			if s.opensSession(conn) {
				release() // sessions have limits of their own
				s.sessions(ctx, peer, conn)
				return
			}
			result, err := s.dispatch(ctx, peer, conn)
			s.send(conn, result, err)
		})
	}
}

func (s *Server) dispatch(ctx context.Context, peer Peer, from io.Reader) (any, error) {
	var r request
	bounded := &io.LimitedReader{R: from, N: MaxRequest}
	switch err := json.NewDecoder(bounded).Decode(&r); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, fmt.Errorf("no whole request came within %v", s.timeout)
	case err != nil && bounded.N == 0:
		return nil, fmt.Errorf("the request is longer than %d bytes", MaxRequest)
	case err != nil:
		return nil, fmt.Errorf("the request is not a JSON object with version, call and arguments: %w", err)
	case r.Version != Version:
		return nil, fmt.Errorf("the client speaks version %d and the daemon version %d: use the same roced for both", r.Version, Version)
	case s.handlers[r.Call] == nil:
		return nil, fmt.Errorf("the daemon has no call %.64q: it may be older than the client", r.Call)
	}
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return s.handlers[r.Call](ctx, peer, r.Arguments)
}

// send ignores a client that has gone.
func (s *Server) send(conn net.Conn, result any, err error) {
	r := reply{Version: Version}
	if err == nil {
		r.Result, err = json.Marshal(result)
	}
	if err != nil {
		r.Error = err.Error()
	}
	_ = conn.SetWriteDeadline(time.Now().Add(s.timeout))
	_ = json.NewEncoder(conn).Encode(r)
	if stream, ok := result.(Stream); ok && stream.Run != nil {
		s.stream(conn, stream)
	}
}

// PeerOf asks the kernel who is at the other end.
func PeerOf(conn *net.UnixConn) (peer Peer, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return peer, err
	}
	closed := raw.Control(func(fd uintptr) {
		var credentials *unix.Ucred
		credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err == nil {
			peer = Peer{PID: int(credentials.Pid), UID: credentials.Uid, GID: credentials.Gid}
		}
	})
	return peer, errors.Join(closed, err)
}
