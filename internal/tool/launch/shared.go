package launch

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/admin"
)

// Shared is the directory of the daemon on the memory link that one user's programs share. Each program
// inherits a shared lock on the directory's file "users", and the daemon ends when it gets the lock for itself.
type Shared string

// heldAt keeps the inherited descriptor clear of those that scripts use.
const heldAt = 100

// FindShared returns this user's directory for this network namespace, whose addresses the daemon takes.
func FindShared() (Shared, error) {
	directory, err := userDirectory()
	if err != nil {
		return "", err
	}
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &namespace); err != nil {
		return "", fmt.Errorf("identify the network namespace: %w (mount /proc)", err)
	}
	directory = filepath.Join(directory, fmt.Sprint("net-", namespace.Ino))
	mode := os.FileMode(0o700)
	if os.Geteuid() == 0 {
		mode = 0o710 // a service that drops root keeps the socket by its group, as it does a served daemon's
	}
	return Shared(directory), os.MkdirAll(directory, mode)
}

// Socket returns the daemon's socket.
func (s Shared) Socket() string { return filepath.Join(string(s), "socket") }

func (s Shared) lock(how int) (*os.File, error) {
	users, err := os.OpenFile(filepath.Join(string(s), "users"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(users.Fd()), how); err != nil {
		users.Close()
		return nil, fmt.Errorf("lock %s: %w", users.Name(), err)
	}
	return users, nil
}

func (s Shared) listens() bool {
	conn, err := admin.Dial(s.Socket())
	return err == nil && conn.Close() == nil
}

// Hold keeps the daemon running for as long as this process, or any program that descends from it. If there
// is none it runs start, whose standard error must stay open until the daemon listens or has failed.
func (s Shared) Hold(start *exec.Cmd) error {
	users, err := s.lock(unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer users.Close()
	if !s.listens() {
		// Of two that start together one fails, and finds the other's.
		if output, err := start.CombinedOutput(); !s.listens() {
			if err != nil {
				output = append(output, err.Error()...)
			}
			return fmt.Errorf("start a daemon on the memory link: %s", strings.TrimSpace(string(output)))
		}
	}
	_, err = unix.FcntlInt(users.Fd(), unix.F_DUPFD, heldAt)
	return err
}

// Detach starts the daemon in a session of its own, with none of this process's descriptors but standard
// error. The caller then exits, so that no program finds the daemon among its children.
func Detach(daemon *exec.Cmd) error {
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) // before Linux 5.11 they stay open
	daemon.Dir, daemon.Stderr, daemon.SysProcAttr = "/", os.Stderr, &syscall.SysProcAttr{Setsid: true}
	return daemon.Start()
}

// Ready tells Hold that the daemon listens, by moving standard error to the directory's log.
func (s Shared) Ready() error {
	log, err := os.Create(filepath.Join(string(s), "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	return unix.Dup3(int(log.Fd()), unix.Stderr, 0)
}

// AwaitLastUser returns once no program holds the daemon or has a session, or ctx ends. Newcomers then
// wait until this process has exited.
func (s Shared) AwaitLastUser(ctx context.Context, sessions func() int) error {
	result := make(chan error, 1)
	go func() {
		for ; ; time.Sleep(100 * time.Millisecond) {
			users, err := s.lock(unix.LOCK_EX)
			if err == nil && sessions() > 0 { // of a program that has closed what it inherited, or is ending
				users.Close()
				continue
			}
			if err == nil {
				_, err = unix.FcntlInt(users.Fd(), unix.F_DUPFD_CLOEXEC, 0) // which the collector leaves open
			}
			result <- err
			return
		}
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return nil
	}
}
