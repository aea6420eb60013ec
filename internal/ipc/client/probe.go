package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/protocol"
)

// Probe returns the port of a daemon that may have this process's memory. Unlike Dial it maps no rings, for which a
// Go program has no room under a modest ulimit -v.
func Probe(ctx context.Context, path string) (port protocol.Port, err error) {
	conn, err := connect(path)
	if err != nil {
		return port, err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(2 * admin.CallTimeout)) // fails only once closed
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	d := &Device{conn: conn}
	files, err := d.CallWithFiles(protocol.CallHello, protocol.Hello{}, new(protocol.Welcome), 2)
	if err != nil {
		return port, fmt.Errorf("open a session on %q: %w", path, err)
	}
	defer (&protocol.Frame{Files: files}).CloseFiles()
	err = errors.Join(checkOwner(conn, path), d.Call(protocol.CallPort, nil, &port))
	return port, err
}
