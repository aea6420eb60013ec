package api

import (
	"context"
	"fmt"

	"github.com/roced/roced/internal/ipc/admin"
)

// Socket is the path of a daemon's socket. Empty stands for the only daemon on the host.
type Socket string

// Call makes one call to the daemon.
func (s Socket) Call(ctx context.Context, name string, arguments, result any) error {
	path, err := s.Find()
	if err != nil {
		return err
	}
	return admin.Call(ctx, path, name, arguments, result)
}

// Find returns the path.
func (s Socket) Find() (string, error) {
	if s != "" {
		return string(s), nil
	}
	switch paths := admin.Instances(admin.RunDirectory); len(paths) {
	case 0:
		return "", fmt.Errorf("no daemon has a socket under %s: start one with roced serve, or name its socket with --socket", admin.RunDirectory)
	case 1:
		return paths[0], nil
	default:
		return "", fmt.Errorf("%d daemons are running: give --socket one of %q", len(paths), paths)
	}
}
