package admin

import (
	"context"
	"net"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
)

// HandleSessions hands serve each connection that opens a session, before Serve. The connection has a
// read deadline for its greeting, and is closed when ctx ends.
func (s *Server) HandleSessions(serve func(ctx context.Context, peer Peer, conn *net.UnixConn)) {
	s.sessions = serve
}

// opensSession waits for the first byte, and leaves it unread.
func (s *Server) opensSession(conn *net.UnixConn) bool {
	raw, err := conn.SyscallConn()
	if err != nil || s.sessions == nil {
		return false
	}
	var first [1]byte
	_ = raw.Read(func(fd uintptr) bool { // the read of the request meets any error again
		_, _, err := unix.Recvfrom(int(fd), first[:], unix.MSG_PEEK)
		return err != unix.EAGAIN
	})
	return first[0] == protocol.Mark
}
