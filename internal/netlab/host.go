// Package netlab builds small networks out of network namespaces and veth pairs. The namespaces have no
// names, so they vanish with the process. It needs CAP_SYS_ADMIN and CAP_NET_ADMIN, which the root of a
// user namespace has.
package netlab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/namespace"
)

// Host is a network namespace. It is safe for concurrent use.
type Host struct {
	namespace netns.NsHandle
	netlink   *netlink.Handle
	// parent runs functions on a thread that lives as long as the host, because the kernel ties a
	// child's death signal to the thread that started it.
	parent  chan func()
	closed  chan struct{}
	closing sync.Once
}

// NewHost makes a namespace with its loopback interface up.
func NewHost() (*Host, error) {
	h := &Host{parent: make(chan func()), closed: make(chan struct{})}
	ready := make(chan error)
	namespace.GoOnOwnThread(func() {
		err := h.create()
		ready <- err
		for err == nil {
			select {
			case f := <-h.parent:
				f()
			case <-h.closed:
				return
			}
		}
	})
	if err := <-ready; err != nil {
		return nil, err
	}
	if _, err := h.setUp("lo"); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}

func (h *Host) create() (err error) {
	h.namespace, err = netns.New()
	if errors.Is(err, unix.EPERM) {
		return fmt.Errorf("make a network namespace: %w (grant CAP_SYS_ADMIN)", err)
	} else if err != nil {
		return fmt.Errorf("make a network namespace: %w", err)
	}
	if h.netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		h.namespace.Close()
		return fmt.Errorf("open netlink in a new namespace: %w", err)
	}
	return nil
}

// Do runs f on a thread inside the host and returns its error. Sockets that f opens stay in the host;
// goroutines that it starts do not. Calls may overlap and nest.
func (h *Host) Do(f func() error) error {
	done := make(chan error)
	err := namespace.Go(h.namespace, func() {
		err := errors.New("the function ended its goroutine")
		defer func() { done <- err }()
		err = f()
	})
	if err != nil {
		return err
	}
	return <-done
}

// Start starts cmd inside the host; the caller waits for it. Unless cmd names another death signal, it
// is killed when the host is closed or this process ends.
func (h *Host) Start(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	if cmd.SysProcAttr.Pdeathsig == 0 {
		cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	}
	started := make(chan error)
	select {
	case h.parent <- func() { started <- cmd.Start() }:
		return <-started
	case <-h.closed:
		return fmt.Errorf("start %s: the host is closed", cmd.Path)
	}
}

// Netlink returns a routing socket inside the host. It is closed with the host.
func (h *Host) Netlink() *netlink.Handle { return h.netlink }

// Sysctl sets one of the host's settings under /proc/sys/net, such as "ipv4/ip_forward".
func (h *Host) Sysctl(path, value string) error {
	return h.Do(func() error { return os.WriteFile(filepath.Join("/proc/sys/net", path), []byte(value), 0) })
}

// Close kills what Start started and lets go of the namespace, which lasts until its last socket closes.
func (h *Host) Close() (err error) {
	h.closing.Do(func() {
		close(h.closed)
		h.netlink.Close()
		err = h.namespace.Close()
	})
	return err
}
