package launch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/client"
)

// notRunError exits as a shell does when it cannot run a command.
type notRunError struct{ error }

func (e notRunError) ExitCode() int {
	if errors.Is(e.error, exec.ErrNotFound) || errors.Is(e.error, fs.ErrNotExist) {
		return 127
	}
	return 126
}

// Options are the flags of roced run.
type Options struct {
	Socket    api.Socket
	Memory    bool
	Interface string
	Trial
}

// Run replaces this process with the program, so signals and the exit status need no passing on. Only a Trial
// keeps this process.
func Run(ctx context.Context, command []string, o Options) error {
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
	if err := o.check(); err != nil {
		return err
	}
	libraries, err := Libraries()
	if err != nil {
		return err
	}
	if o.wanted() {
		return o.runTrial(ctx, libraries, &exec.Cmd{Path: program, Args: command})
	}
	socket, err := o.chooseSocket()
	if err != nil {
		return err
	}
	if err := prepare(ctx, libraries, socket); err != nil {
		return err
	}
	warnOfNewerNeeds(os.Stderr, program)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return notRunError{fmt.Errorf("run %s: %w", program, Exec(program, command))}
}

func (o *Options) check() error {
	named := o.Socket != "" && string(o.Socket) != os.Getenv("ROCED_SOCKET") // the variable yields to flags
	switch {
	case o.Memory && o.Interface != "":
		return errors.New("--memory and --interface name different daemons: give one")
	case named && o.Memory:
		return errors.New("--memory and --socket name different daemons: give one")
	case named && o.Interface != "":
		return errors.New("--interface and --socket name different daemons: give one")
	case named && o.wanted():
		return errors.New("--fault, --capture, --stats, --require-traffic and --recovery give the run a daemon of its own: " +
			"leave out --socket, or use roced fault, capture and status on that daemon")
	case o.Capture == "-":
		return errors.New("standard output is the program's: give --capture a file")
	}
	return nil
}

func prepare(ctx context.Context, libraries, socket string) error {
	port, err := client.Probe(ctx, socket)
	if err != nil {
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

// chooseSocket returns the socket to use, after starting a shared daemon if that is the one.
func (o *Options) chooseSocket() (string, error) {
	if !o.Memory && o.Interface == "" {
		if dead := admin.Abandoned(admin.RunDirectory); o.Socket == "" && dead != nil {
			return "", fmt.Errorf("the daemon of %q has died: start it again or remove its socket, "+
				"or choose another with --socket, --interface or --memory", dead[0])
		}
		if o.Socket != "" || len(admin.Instances(admin.RunDirectory)) > 0 {
			return o.Socket.Find()
		}
	}
	o.announceDefault()
	shared, err := findShared(o.Interface)
	if err != nil {
		return "", err
	}
	if limits := lastingLimits(); limits != "" && !shared.listens() {
		if shared, err = shared.under(limits); err != nil {
			return "", err
		}
		say("a daemon cannot shed this run's hard limits (%s), so only runs with the same limits share it", limits)
	}
	return shared.Socket(), shared.hold(o.daemonCommand(shared, "--detach"))
}

func (o *Options) announceDefault() {
	if !o.Memory && o.Interface == "" {
		say("using the memory link, which reaches only this host (--interface IF joins a network; --memory omits this line)")
	}
}

// say writes a line of our own among the program's.
func say(format string, arguments ...any) {
	fmt.Fprintf(os.Stderr, "roced: "+format+"\n", arguments...)
}

// again returns a command that runs this executable.
func again(arguments ...string) *exec.Cmd {
	executable, err := os.Executable()
	return &exec.Cmd{Path: executable, Args: append([]string{executable}, arguments...), Err: err}
}
