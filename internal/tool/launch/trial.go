package launch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/link/fault"
	"github.com/roced/roced/internal/tool/record"
)

// Trial is what gives a run a daemon of its own, so that it harms and counts nobody else's traffic.
type Trial struct {
	Faults         []fault.Rule
	Capture        string
	Stats          bool
	RequireTraffic bool
	GoBackN        bool
}

func (t *Trial) wanted() bool {
	return len(t.Faults) > 0 || t.Capture != "" || t.Stats || t.RequireTraffic || t.GoBackN
}

// runTrial stays as the program's parent, since there is work after its end. A program's failure outranks ours.
func (o *Options) runTrial(ctx context.Context, libraries string, program *exec.Cmd) error {
	o.announceDefault()
	socket, stop, err := o.startOwnDaemon()
	if err != nil {
		return err
	}
	status, err := o.observe(ctx, socket, func() (syscall.WaitStatus, error) {
		if err := errors.Join(prepare(ctx, libraries, string(socket)), context.Cause(ctx)); err != nil {
			return 0, err
		}
		warnOfNewerNeeds(os.Stderr, program.Path)
		return runChild(program)
	})
	if stopErr := stop(); stopErr != nil {
		err = errors.Join(err, stopErr)
	}
	if status != 0 {
		if err != nil {
			say("%v", err)
		}
		endAs(status)
	}
	return err
}

// observe sets the faults and the capture around a run, and reports on it.
func (t *Trial) observe(ctx context.Context, socket api.Socket, run func() (syscall.WaitStatus, error)) (status syscall.WaitStatus, err error) {
	ctx = context.WithoutCancel(ctx) // an interrupted program has its report too
	var s api.Status
	if err := socket.Call(ctx, api.StatusCall, nil, &s); err != nil {
		return 0, err
	}
	for _, rule := range t.Faults {
		if err := socket.Call(ctx, api.FaultAddCall, rule, nil); err != nil {
			return 0, err
		}
		say("fault: %s", api.FaultArguments(rule)) // with the seed, to repeat the run
	}
	if t.Capture != "" {
		finish, startErr := record.Start(ctx, string(socket), s.Interface, t.Capture)
		if startErr != nil {
			return 0, fmt.Errorf("--capture: %w", startErr)
		}
		defer func() {
			totals, saveErr := finish()
			say("%d frames captured, %d lost", totals.Written, totals.Lost)
			if saveErr != nil {
				err = errors.Join(err, saveErr)
			}
		}()
	}
	if status, err = run(); err != nil {
		return 0, err
	}
	return status, t.report(ctx, socket)
}

// startOwnDaemon starts a daemon that ends with stop, or with this process.
func (o *Options) startOwnDaemon() (socket api.Socket, stop func() error, err error) {
	if err := awaitInterface(o.Interface); err != nil {
		return "", nil, err
	}
	home, err := makeHome("run-" + digest(rand.Text()))
	if err != nil {
		return "", nil, err
	}
	runtime.LockOSThread() // the parent that the kernel watches is the thread
	daemon := o.daemonCommand(home, "--own")
	daemon.Dir, daemon.SysProcAttr = "/", &syscall.SysProcAttr{Setsid: true, Pdeathsig: unix.SIGTERM}
	messages, err := daemon.StderrPipe()
	if err == nil {
		err = daemon.Start()
	}
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(string(home)))
	}
	stop = func() error {
		defer os.RemoveAll(string(home))
		_ = daemon.Process.Signal(unix.SIGTERM) // it may have died
		if err := daemon.Wait(); err != nil {
			log, _ := os.ReadFile(home.log())
			return fmt.Errorf("the run's daemon failed (%v)\n%s", daemon.ProcessState, log)
		}
		return nil
	}
	output, _ := io.ReadAll(messages)
	if !home.listens() {
		_ = stop() // the output says why
		return "", nil, notStarted(output)
	}
	os.Stderr.Write(output)
	return api.Socket(home.Socket()), stop, nil
}

// awaitInterface gives the shared daemon of runs that have just ended time to leave the interface.
func awaitInterface(iface string) error {
	if iface == "" {
		return nil
	}
	shared, err := findShared(iface)
	if err != nil {
		return err
	}
	const patience, interval = 2 * time.Second, 20 * time.Millisecond
	for deadline := time.Now().Add(patience); shared.listens(); time.Sleep(interval) {
		if time.Now().After(deadline) {
			return fmt.Errorf("this run needs a daemon of its own, and your other runs have one on %s: end them, or start all the programs in this run", iface)
		}
	}
	users, err := shared.lock(unix.LOCK_SH) // which a daemon that is ending holds to the last
	if err != nil {
		return err
	}
	return users.Close()
}
