package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	io.Reader
	conn *net.UnixConn
}

// Stop asks the daemon to finish the stream.
func (r *StreamReader) Stop() { _ = r.conn.CloseWrite() }

// Close abandons the stream.
func (r *StreamReader) Close() error { return r.conn.Close() }

// OpenStream is Call for a call whose result is a Stream.
func OpenStream(path, call string, arguments, result any) (_ *StreamReader, err error) {
	raw, err := json.Marshal(arguments)
	if err != nil {
		return nil, err
	}
	conn, err := Dial(path)
	if err != nil {
		return nil, fmt.Errorf("call the daemon on %q: %w", path, err)
	}
	_ = conn.SetDeadline(time.Now().Add(2 * CallTimeout))
	_ = json.NewEncoder(conn).Encode(request{Version: Version, Call: call, Arguments: raw}) // the reply says why not
	in := bufio.NewReader(conn)
	var r reply
	line, err := in.ReadBytes('\n')
	if err == nil {
		err = json.Unmarshal(line, &r)
	}
	if err == nil && r.Error != "" {
		err = errors.New(r.Error)
	}
	if err == nil && result != nil {
		err = json.Unmarshal(r.Result, result)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	_ = conn.SetDeadline(time.Time{})
	return &StreamReader{in, conn}, nil
}
