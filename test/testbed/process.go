package testbed

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/roced/roced/internal/testenv"
)

// Deadline is the longest that any wait in this package lasts, except as Process.Deadline says.
const Deadline = testenv.Deadline

// Process is a program running in a host. It is killed when the test ends, and if the test has failed
// its output is logged.
type Process struct {
	// Deadline bounds each wait for the process.
	Deadline time.Duration

	host                   *Host
	cmd                    *exec.Cmd
	stdout, stderr, output lockedBuffer
	exited                 chan struct{}
}

// Start starts a program in the host.
func (h *Host) Start(program string, arguments ...string) *Process {
	h.t.Helper()
	return h.StartCommand(exec.Command(program, arguments...))
}

// StartCommand is Start for a command with its own environment, input or standard output.
func (h *Host) StartCommand(cmd *exec.Cmd) *Process {
	h.t.Helper()
	p := &Process{Deadline: processDeadline(), host: h, cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = io.MultiWriter(&p.stdout, &p.output)
	}
	cmd.Stderr = io.MultiWriter(&p.stderr, &p.output)
	cmd.WaitDelay = time.Second // a child of the program may hold its output open
	must(h.t, h.Host.Start(cmd))
	go func() {
		_ = cmd.Wait() // ProcessState has the outcome
		close(p.exited)
	}()
	h.t.Cleanup(func() {
		p.Kill()
		if h.t.Failed() {
			h.t.Logf("%v (%v):\n%s", p, cmd.ProcessState, p.Output())
		}
	})
	return p
}

// Run runs a program that must succeed, and returns its standard output.
func (h *Host) Run(program string, arguments ...string) string {
	h.t.Helper()
	return h.Start(program, arguments...).Succeed()
}

func (p *Process) String() string {
	return fmt.Sprintf("%s on %s", strings.Join(append([]string{filepath.Base(p.cmd.Path)}, p.cmd.Args[1:]...), " "), p.host.name)
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Output returns both streams so far.
func (p *Process) Output() string { return p.output.String() }

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Signal sends a signal to the process.
func (p *Process) Signal(signal os.Signal) {
	p.host.t.Helper()
	must(p.host.t, p.cmd.Process.Signal(signal))
}

// Kill ends the process and waits for that.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.exited
}

// Wait waits for the process to end and returns its exit status, or -1 if a signal killed it.
func (p *Process) Wait() int {
	p.host.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(p.Deadline):
		p.host.t.Fatalf("%v still runs after %v", p, p.Deadline)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Succeed waits for exit status 0 and returns the standard output.
func (p *Process) Succeed() string {
	p.host.t.Helper()
	if p.Wait() != 0 {
		p.host.t.Fatalf("%v: %v", p, p.cmd.ProcessState)
	}
	return p.Stdout()
}

// Await waits for a condition that the process is to bring about before it ends.
func (p *Process) Await(what string, condition func() bool) {
	p.host.t.Helper()
	testenv.Within(p.host.t, p.Deadline, fmt.Sprintf("%s from %v", what, p), func() bool {
		p.host.t.Helper()
		exited, met := p.Exited(), condition()
		if exited && !met {
			p.host.t.Fatalf("%v ended without %s", p, what)
		}
		return met
	})
}

// AwaitOutput waits until either stream contains text.
func (p *Process) AwaitOutput(text string) {
	p.host.t.Helper()
	p.Await(fmt.Sprintf("the output %q", text), func() bool { return strings.Contains(p.Output(), text) })
}

// AwaitListener waits until the process's host listens on a TCP port, without connecting to it.
func (p *Process) AwaitListener(port uint16) {
	p.host.t.Helper()
	listens := func(s *netlink.Socket) bool { return s.State == netlink.TCP_LISTEN && s.ID.SourcePort == port }
	p.Await(fmt.Sprintf("a listener on TCP port %d", port), func() (found bool) {
		must(p.host.t, p.host.Do(func() error {
			ipv4, err4 := netlink.SocketDiagTCP(netlink.FAMILY_V4)
			ipv6, err6 := netlink.SocketDiagTCP(netlink.FAMILY_V6)
			found = slices.ContainsFunc(append(ipv4, ipv6...), listens)
			return errors.Join(err4, err6)
		}))
		return found
	})
}

type lockedBuffer struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.String()
}
