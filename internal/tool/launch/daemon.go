package launch

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/roced/roced/internal/daemon"
	"github.com/roced/roced/internal/ipc/session"
)

// Daemon is the command line of the hidden command by which roced run starts a private daemon.
type Daemon struct {
	daemon.Private
	// Detach leaves the serving to a new process.
	Detach bool
	// Own is for one run, which ends it with a signal.
	Own  bool
	Home Home `arg:""`
}

func (o *Options) daemonCommand(home Home, flags ...string) *exec.Cmd {
	return again(append([]string{"private-daemon", "--interface=" + o.Interface, fmt.Sprint("--go-back-n=", o.GoBackN), string(home)}, flags...)...)
}

// Run is the daemon.
func (d *Daemon) Run(ctx context.Context) error {
	if d.Detach {
		return detach((&Options{Interface: d.Interface}).daemonCommand(d.Home))
	}
	return d.Serve(ctx, d.Home.Socket(), func(sessions *session.Service) error {
		if err := d.Home.ready(); err != nil {
			return err
		}
		if !d.Own {
			return d.Home.awaitLastUser(ctx, sessions.Sessions)
		}
		<-ctx.Done()
		return os.RemoveAll(string(d.Home)) // which a run that was killed cannot
	})
}
