package launch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/admin"
)

// Home is the directory of a private daemon. Where one user's programs share the daemon, each inherits a shared
// lock on the directory's file "users", and the daemon ends when it gets the lock for itself.
type Home string

// heldAt keeps the inherited descriptor clear of those that scripts use, and lowHeldAt does under a low ulimit -n.
const heldAt, lowHeldAt = 100, 10

// findShared returns this user's directory for an interface, or else the memory link, in this network namespace.
func findShared(iface string) (Home, error) {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/self/ns/net", &namespace); err != nil {
		return "", fmt.Errorf("identify the network namespace: %w (mount /proc)", err)
	}
	name := fmt.Sprint("net-", namespace.Ino)
	if iface != "" {
		found, err := net.InterfaceByName(iface)
		if err != nil {
			return "", fmt.Errorf("find the interface %q: %w (ip link lists them)", iface, err)
		}
		name += fmt.Sprint("-if", found.Index)
	}
	return makeHome(name)
}

// under returns the directory for runs that have these limits.
func (s Home) under(limits string) (Home, error) {
	return makeHome(filepath.Base(string(s)) + "-" + digest(limits))
}

func digest(text string) string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(text))) }

// makeHome goes to /tmp if TMPDIR is too long for a socket's path. Each TMPDIR still has its own daemons.
func makeHome(name string) (Home, error) {
	directory, err := userDirectory()
	if err != nil {
		return "", err
	}
	home := Home(filepath.Join(directory, name))
	if len(home.Socket()) > admin.MaxPath {
		short, err := userDirectoryIn("/tmp")
		if err != nil {
			return "", fmt.Errorf("TMPDIR is too long for a socket's path, and /tmp is of no use: %w", err)
		}
		home = Home(filepath.Join(short, digest(directory)+"-"+name))
	}
	mode := os.FileMode(0o700)
	if os.Geteuid() == 0 {
		mode = 0o710 // a service that drops root keeps the socket by its group, as it does a served daemon's
	}
	return home, os.MkdirAll(string(home), mode)
}

// Socket returns the daemon's socket.
func (s Home) Socket() string { return filepath.Join(string(s), "socket") }

func (s Home) log() string { return filepath.Join(string(s), "log") }

func (s Home) lock(how int) (*os.File, error) {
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

func (s Home) listens() bool {
	conn, err := admin.Dial(s.Socket())
	return err == nil && conn.Close() == nil
}

// hold keeps the daemon running for as long as this process, or any program that descends from it. If there
// is none it runs start, whose standard error must stay open until the daemon listens or has failed.
func (s Home) hold(start *exec.Cmd) error {
	users, err := s.lock(unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer users.Close()
	if !s.listens() {
		// Of two that start together one fails, and finds the other's.
		output, err := start.CombinedOutput()
		if !s.listens() {
			if err != nil {
				output = append(output, err.Error()...)
			}
			return notStarted(output)
		}
		if !bytes.Contains(output, []byte(admin.ErrTaken.Error())) {
			os.Stderr.Write(output) // which backend it took, and any warning about the interface
		}
	}
	if _, err = unix.FcntlInt(users.Fd(), unix.F_DUPFD, heldAt); err != nil {
		_, err = unix.FcntlInt(users.Fd(), unix.F_DUPFD, lowHeldAt)
	}
	return err
}

func notStarted(output []byte) error {
	return fmt.Errorf("start a daemon: %s", strings.TrimSpace(strings.ReplaceAll(string(output), "roced: error: ", "")))
}

// detach starts the daemon in a session of its own, with none of this process's descriptors but standard
// error. The caller then exits, so that no program finds the daemon among its children.
func detach(daemon *exec.Cmd) error {
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) // before Linux 5.11 they stay open
	shedLimits()
	daemon.Dir, daemon.Stderr, daemon.SysProcAttr = "/", os.Stderr, &syscall.SysProcAttr{Setsid: true}
	return daemon.Start()
}

// ready tells hold that the daemon listens, by moving standard error to the directory's log.
func (s Home) ready() error {
	log, err := os.Create(s.log())
	if err != nil {
		return err
	}
	defer log.Close()
	return unix.Dup3(int(log.Fd()), unix.Stderr, 0)
}

// awaitLastUser returns once no program holds the daemon or has a session, or ctx ends. Newcomers then
// wait until this process has exited.
func (s Home) awaitLastUser(ctx context.Context, sessions func() int) error {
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
