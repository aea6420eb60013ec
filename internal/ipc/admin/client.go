package admin

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"

	"golang.org/x/sys/unix"
)

var errSilent = errors.New("no answer in time")

// Call makes one call to the daemon at path. Arguments and result may be nil.
func Call(ctx context.Context, path, call string, arguments, result any) error {
	stream, err := OpenStream(ctx, path, call, arguments, result)
	if err == nil {
		stream.Close()
	}
	return err
}

// OpenStream is Call for a call whose result is a Stream. The context bounds only the wait for the reply.
func OpenStream(ctx context.Context, path, call string, arguments, result any) (*StreamReader, error) {
	conn, err := Dial(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("no daemon listens on %q: start one with roced serve", path)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to use %q: run as root, or join the socket's group", path)
	case err != nil:
		return nil, fmt.Errorf("call the daemon on %q: %w", path, err)
	}
	stream := &StreamReader{bufio.NewReader(conn), conn}
	r, err := stream.exchange(ctx, call, arguments)
	switch {
	case err != nil:
		err = fmt.Errorf("call the daemon on %q: %w", path, err)
	case r.Error != "":
		err = errors.New(r.Error)
	case result != nil:
		err = json.Unmarshal(r.Result, result)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return stream, nil
}

func (r *StreamReader) exchange(ctx context.Context, call string, arguments any) (answer reply, err error) {
	raw, err := json.Marshal(arguments)
	if err != nil {
		return answer, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 2*CallTimeout, errSilent)
	defer cancel()
	defer context.AfterFunc(ctx, func() { r.conn.Close() })()
	// A daemon that refuses a request closes early, and its reply says why.
	_ = json.NewEncoder(r.conn).Encode(request{Version: Version, Call: call, Arguments: raw})
	line, err := r.ReadBytes('\n')
	if err != nil {
		return answer, cmp.Or(context.Cause(ctx), err)
	}
	err = json.Unmarshal(line, &answer)
	return answer, err
}

// Dial connects to the socket at path.
func Dial(path string) (*net.UnixConn, error) {
	address, err := addressOf(path)
	if err != nil {
		return nil, err
	}
	return net.DialUnix("unix", nil, address)
}
