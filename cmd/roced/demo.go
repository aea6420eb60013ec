package main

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

	"github.com/roced/roced/internal/tool/demo"
)

type demoCommand struct {
	Size byteSize `default:"1GiB" help:"Bytes to move."`

	InUserNamespace bool `hidden:""`
}

// exitUnavailable tells the parent that a user namespace gave too few rights.
const exitUnavailable = 69

func (c *demoCommand) Run(ctx context.Context) error {
	if c.Size == 0 || c.Size > math.MaxUint32 {
		return fmt.Errorf("--size is %d; it must be from 1 to %d", c.Size, uint32(math.MaxUint32))
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	d := demo.Demo{Roced: self, Size: uint32(c.Size), Out: os.Stdout}
	const veth = "two network namespaces and a veth pair"
	if c.InUserNamespace {
		err := d.OverVeth(ctx, veth+", in a user namespace (root would allow AF_XDP)")
		if errors.Is(err, demo.ErrUnavailable) {
			fmt.Fprint(os.Stderr, err)
			os.Exit(exitUnavailable)
		}
		return err
	}
	if err := d.OverVeth(ctx, veth); !errors.Is(err, demo.ErrUnavailable) {
		return err
	}
	if err = c.inUserNamespace(ctx, self); !errors.Is(err, demo.ErrUnavailable) {
		return err
	}
	return d.InMemory(ctx, fmt.Sprintf("a memory link within one process, since namespaces are %v", err))
}

// inUserNamespace runs the demo again as a new process, since one with threads cannot enter a user namespace.
func (c *demoCommand) inUserNamespace(ctx context.Context, self string) error {
	child := exec.CommandContext(ctx, self, "demo", "--in-user-namespace", "--size", strconv.FormatUint(uint64(c.Size), 10))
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
		return fmt.Errorf("%w: make a user namespace: %w", demo.ErrUnavailable, errors.Unwrap(err))
	case child.ProcessState.ExitCode() == exitUnavailable:
		return fmt.Errorf("%w%s", demo.ErrUnavailable, strings.TrimPrefix(complaint.String(), demo.ErrUnavailable.Error()))
	default:
		return fmt.Errorf("in the user namespace (%w): %s", err, strings.TrimSpace(complaint.String()))
	}
}
