package admin

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// RunDirectory holds a directory for each interface that has a daemon.
	RunDirectory = "/run/roced"
	socketName   = "roced.sock"
	// MaxPath is the longest that a socket's path may be.
	MaxPath = len(unix.RawSockaddrUnix{}.Path) - 1
)

// ErrTaken says that a running daemon has the socket.
var ErrTaken = errors.New("another daemon is listening there")

// DefaultPath returns where an interface's daemon listens unless told otherwise.
func DefaultPath(iface string) string { return filepath.Join(RunDirectory, iface, socketName) }

// Listen makes the socket, for the daemon's user and group. It replaces a dead daemon's socket, and
// nothing else.
func Listen(path string) (*Server, error) {
	listener, err := listen(path)
	if err != nil {
		return nil, fmt.Errorf("listen on %q: %w", path, err)
	}
	return &Server{listener: listener, handlers: map[string]handler{}, timeout: CallTimeout}, nil
}

func listen(path string) (*net.UnixListener, error) {
	address, err := addressOf(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Two daemons that start together must not both find the socket stale.
	directory, err := lock(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer directory.Close()
	if err := removeStale(address); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", address)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o660); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func addressOf(path string) (*net.UnixAddr, error) {
	if strings.HasPrefix(path, "@") { // which would name an abstract socket, open to all
		path = "./" + path
	}
	if len(path) > MaxPath {
		return nil, fmt.Errorf("the path is %d bytes long, and a socket's may be %d", len(path), MaxPath)
	}
	return &net.UnixAddr{Net: "unix", Name: path}, nil
}

func lock(path string) (*os.File, error) {
	directory, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	for range 100 {
		err = unix.Flock(int(directory.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return directory, nil
		}
		time.Sleep(10 * time.Millisecond)
	}
	directory.Close()
	return nil, fmt.Errorf("lock its directory: %w", err)
}

func removeStale(address *net.UnixAddr) error {
	switch info, err := os.Lstat(address.Name); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return errors.New("something other than a socket is there")
	case !stale(address):
		return ErrTaken
	}
	return os.Remove(address.Name)
}

// stale trusts only a refusal: a busy daemon, or another user's, gives other errors.
func stale(address *net.UnixAddr) bool {
	conn, err := net.DialUnix("unix", nil, address)
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, unix.ECONNREFUSED)
}

// Instances returns the sockets of the running daemons under a directory such as RunDirectory.
func Instances(directory string) (paths []string) {
	entries, _ := os.ReadDir(directory) // absent until a daemon has run
	for _, entry := range entries {
		path := filepath.Join(directory, entry.Name(), socketName)
		// One that the caller may not even see counts, so that using it says so.
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrPermission) || err == nil && !stale(&net.UnixAddr{Net: "unix", Name: path}) {
			paths = append(paths, path)
		}
	}
	return paths
}

// Abandoned returns the sockets under such a directory that daemons left behind when they died.
func Abandoned(directory string) (paths []string) {
	entries, _ := os.ReadDir(directory)
	for _, entry := range entries {
		if path := filepath.Join(directory, entry.Name(), socketName); stale(&net.UnixAddr{Net: "unix", Name: path}) {
			paths = append(paths, path)
		}
	}
	return paths
}
