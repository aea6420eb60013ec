package admin

import (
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
	raw, err := json.Marshal(arguments)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 2*CallTimeout, errSilent)
	defer cancel()
	switch r, err := exchange(ctx, path, request{Version: Version, Call: call, Arguments: raw}); {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ECONNREFUSED):
		return fmt.Errorf("no daemon listens on %q: start one with roced serve", path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to use %q: run as root, or join the socket's group", path)
	case err != nil:
		return fmt.Errorf("call the daemon on %q: %w", path, err)
	case r.Error != "":
		return errors.New(r.Error)
	case result == nil:
		return nil
	default:
		return json.Unmarshal(r.Result, result)
	}
}

// Dial connects to the socket at path.
func Dial(path string) (*net.UnixConn, error) {
	address, err := addressOf(path)
	if err != nil {
		return nil, err
	}
	return net.DialUnix("unix", nil, address)
}

func exchange(ctx context.Context, path string, call request) (r reply, err error) {
	conn, err := Dial(path)
	if err != nil {
		return r, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// A daemon that refuses a request closes early, and its reply says why.
	_ = json.NewEncoder(conn).Encode(call)
	err = json.NewDecoder(conn).Decode(&r)
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return r, err
}
