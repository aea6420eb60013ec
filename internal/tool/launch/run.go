package launch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/roced/roced/internal/daemon"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/ipc/session"
)

// notRunError exits as a shell does when it cannot run a command.
type notRunError struct{ error }

func (e notRunError) ExitCode() int {
	if errors.Is(e.error, exec.ErrNotFound) || errors.Is(e.error, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// Run replaces this process with the program, so signals and the exit status need no passing on.
func Run(ctx context.Context, command []string, given api.Socket, memory bool) error {
	if command[0] == "--" {
		command = command[1:]
	}
	if len(command) == 0 {
		return errors.New("name a program to run, as in roced run -- ibv_devinfo")
	}
	program, err := exec.LookPath(command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return notRunError{err}
	}
	if err := prepare(ctx, given, memory); err != nil {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return notRunError{fmt.Errorf("run %s: %w", program, Exec(program, command))}
}

func prepare(ctx context.Context, given api.Socket, memory bool) error {
	libraries, err := Libraries()
	if err != nil {
		return err
	}
	socket, err := chooseSocket(given, memory)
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
	tree, err := WriteTree(&port)
	if err != nil {
		return err
	}
	if socket, err = filepath.Abs(socket); err != nil {
		return err
	}
	return SetEnvironment(libraries, socket, tree)
}

// chooseSocket returns the socket to use, after starting the daemon on the memory link if that is the one.
func chooseSocket(given api.Socket, memory bool) (string, error) {
	switch {
	case memory && string(given) != os.Getenv("ROCED_SOCKET"):
		return "", errors.New("--memory and --socket name different daemons: give one")
	case !memory && (given != "" || len(admin.Instances(admin.RunDirectory)) > 0):
		return given.Find()
	}
	shared, err := FindShared()
	if err != nil {
		return "", err
	}
	return shared.Socket(), shared.Hold(again("memory-daemon", "--detach", string(shared)))
}

// Serve is the daemon on the memory link. With detach, it leaves that to a new process.
func (s Shared) Serve(ctx context.Context, detach bool) error {
	if detach {
		return Detach(again("memory-daemon", string(s)))
	}
	return daemon.ServeMemory(ctx, s.Socket(), func(sessions *session.Service) error {
		if err := s.Ready(); err != nil {
			return err
		}
		return s.AwaitLastUser(ctx, sessions.Sessions)
	})
}

// again returns a command that runs this executable.
func again(arguments ...string) *exec.Cmd {
	executable, err := os.Executable()
	return &exec.Cmd{Path: executable, Args: append([]string{executable}, arguments...), Err: err}
}
