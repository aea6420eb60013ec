package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/tool/launch"
)

type runCommand struct {
	Socket  string   `placeholder:"PATH" env:"ROCED_SOCKET" help:"The daemon's socket (default: the only one under /run/roced, or else a daemon on the memory link)."`
	Memory  bool     `help:"Use the daemon on the memory link, whatever else is running."`
	Command []string `arg:"" passthrough:"partial" help:"The program and its arguments."`
}

// notRunError exits as a shell does when it cannot run a command.
type notRunError struct{ error }

func (e notRunError) ExitCode() int {
	if errors.Is(e.error, exec.ErrNotFound) || errors.Is(e.error, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// Run replaces this process with the program, so signals and the exit status need no passing on.
func (c *runCommand) Run(ctx context.Context) error {
	if c.Command[0] == "--" {
		c.Command = c.Command[1:]
	}
	if len(c.Command) == 0 {
		return errors.New("name a program to run, as in roced run -- ibv_devinfo")
	}
	program, err := exec.LookPath(c.Command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return notRunError{err}
	}
	if err := c.prepare(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return notRunError{fmt.Errorf("run %s: %w", program, launch.Exec(program, c.Command))}
}

func (c *runCommand) prepare(ctx context.Context) error {
	libraries, err := launch.Libraries()
	if err != nil {
		return err
	}
	socket, err := c.daemon()
	if err != nil {
		return err
	}
	d, err := client.Dial(ctx, socket)
	if err != nil {
		return err
	}
	defer d.Close()
	var port protocol.Port
	if err := errors.Join(d.Distrust(), d.Call(protocol.CallPort, nil, &port)); err != nil {
		return err
	}
	tree, err := launch.WriteTree(&port)
	if err != nil {
		return err
	}
	if socket, err = filepath.Abs(socket); err != nil {
		return err
	}
	return launch.SetEnvironment(libraries, socket, tree)
}

// daemon returns the socket to use, after starting the daemon on the memory link if that is the one.
func (c *runCommand) daemon() (string, error) {
	switch {
	case c.Memory && c.Socket != os.Getenv("ROCED_SOCKET"):
		return "", errors.New("--memory and --socket name different daemons: give one")
	case !c.Memory && (c.Socket != "" || len(admin.Instances(admin.RunDirectory)) > 0):
		return (&socketFlag{c.Socket}).find()
	}
	shared, err := launch.FindShared()
	if err != nil {
		return "", err
	}
	return shared.Socket(), shared.Hold(again("memory-daemon", "--detach", string(shared)))
}

// again returns a command that runs this executable.
func again(arguments ...string) *exec.Cmd {
	executable, err := os.Executable()
	return &exec.Cmd{Path: executable, Args: append([]string{executable}, arguments...), Err: err}
}
