package demo

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// exitUnavailable tells the parent that a user namespace gave too few rights.
const exitUnavailable = 69

// Run moves size bytes in the best way that the machine allows. A child is the process in the user namespace.
func Run(ctx context.Context, size uint64, child bool) error {
	if size == 0 || size > math.MaxUint32 {
		return fmt.Errorf("--size is %d; it must be from 1 to %d", size, uint32(math.MaxUint32))
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	d := Demo{Roced: self, Size: uint32(size), Out: os.Stdout}
	const veth = "two network namespaces and a veth pair"
	if child {
		err := d.OverVeth(ctx, veth+", in a user namespace (root would allow AF_XDP)")
		if errors.Is(err, ErrUnavailable) {
			fmt.Fprint(os.Stderr, err)
			os.Exit(exitUnavailable)
		}
		return err
	}
	if err := d.OverVeth(ctx, veth); !errors.Is(err, ErrUnavailable) {
		return err
	}
	err = d.inUserNamespace(ctx)
	if !errors.Is(err, ErrUnavailable) {
		return err
	}
	return d.InMemory(ctx, fmt.Sprintf("a memory link within one process, since namespaces are %v", err))
}

// inUserNamespace runs the demo again as a new process, since one with threads cannot enter a user namespace.
func (d Demo) inUserNamespace(ctx context.Context) error {
	child := exec.CommandContext(ctx, d.Roced, "demo", "--in-user-namespace", "--size", strconv.FormatUint(uint64(d.Size), 10))
	var complaint strings.Builder
	child.Stdout, child.Stderr = os.Stdout, &complaint
	child.Cancel = func() error { return child.Process.Signal(syscall.SIGTERM) }
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	switch err := child.Run(); {
	case err == nil || ctx.Err() != nil:
		return context.Cause(ctx)
	case child.ProcessState == nil:
		return fmt.Errorf("%w: make a user namespace: %w", ErrUnavailable, errors.Unwrap(err))
	case child.ProcessState.ExitCode() == exitUnavailable:
		return fmt.Errorf("%w%s", ErrUnavailable, strings.TrimPrefix(complaint.String(), ErrUnavailable.Error()))
	default:
		return fmt.Errorf("in the user namespace (%w): %s", err, strings.TrimSpace(complaint.String()))
	}
}
