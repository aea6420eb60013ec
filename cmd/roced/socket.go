package main

import (
	"context"
	"fmt"

	"github.com/roced/roced/internal/ipc/admin"
)

// socketFlag is the flag of every command that talks to a running daemon.
type socketFlag struct {
	Socket string `placeholder:"PATH" env:"ROCED_SOCKET" help:"The daemon's socket (default: the only one under /run/roced)."`
}

// call makes one call to the daemon.
func (f *socketFlag) call(ctx context.Context, name string, arguments, result any) error {
	path, err := f.find()
	if err != nil {
		return err
	}
	return admin.Call(ctx, path, name, arguments, result)
}

func (f *socketFlag) find() (string, error) {
	const directory = admin.RunDirectory
	if f.Socket != "" {
		return f.Socket, nil
	}
	switch paths := admin.Instances(directory); len(paths) {
	case 0:
		return "", fmt.Errorf("no daemon has a socket under %s: start one with roced serve, or name its socket with --socket", directory)
	case 1:
		return paths[0], nil
	default:
		return "", fmt.Errorf("%d daemons are running: give --socket one of %q", len(paths), paths)
	}
}
