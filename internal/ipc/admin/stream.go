package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net"
	"time"
)

// Stream is the result of a call that goes on after its reply.
type Stream struct {
	// Result is the reply.
	Result any
	// Run is called once, whatever becomes of the client. Its context ends when the client shuts its side of
	// the connection, and its writes then have CallTimeout to finish.
	Run func(ctx context.Context, w io.Writer)
}

// MarshalJSON implements json.Marshaler.
func (s Stream) MarshalJSON() ([]byte, error) { return json.Marshal(s.Result) }

func (s *Server) stream(conn net.Conn, stream Stream) {
	_ = conn.SetDeadline(time.Time{}) // on a closed connection the read and the writes fail too
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, io.LimitReader(conn, MaxRequest))
		_ = conn.SetWriteDeadline(time.Now().Add(s.timeout))
	}()
	stream.Run(ctx, conn)
}

// StreamReader is the client's end of a Stream.
type StreamReader struct {
	*bufio.Reader
	conn *net.UnixConn
}

// Stop asks the daemon to finish the stream.
func (r *StreamReader) Stop() { _ = r.conn.CloseWrite() }

// Close abandons the stream.
func (r *StreamReader) Close() error { return r.conn.Close() }
