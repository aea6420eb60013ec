package main

import (
	"bytes"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/netlab"
)

const wireName = "wire"

var (
	addresses = [2]netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")}
	cpus      = [2]int{senderCPU, receiverCPU}
)

func linkMTU(mtu bth.MTU) int {
	if mtu > 1024 {
		return 4200
	}
	return 1500
}

// onVeth is onWire with a link that suits a path MTU.
func onVeth[T any](mtu bth.MTU, f func(hosts [2]*netlab.Host) (T, error)) (T, error) {
	return onWire(linkMTU(mtu), f)
}

// onWire runs f on a new pair of hosts, the sender's first.
func onWire[T any](linkMTU int, f func(hosts [2]*netlab.Host) (T, error)) (T, error) {
	return onHosts(func(hosts [2]*netlab.Host, ends [2]netlab.End) (none T, _ error) {
		if err := netlab.Connect(ends[0], ends[1], netlab.Wire{MTU: linkMTU}); err != nil {
			return none, err
		}
		return f(hosts)
	})
}

// onHosts runs f on two new hosts, whose interfaces it has yet to make.
func onHosts[T any](f func([2]*netlab.Host, [2]netlab.End) (T, error)) (none T, _ error) {
	var hosts [2]*netlab.Host
	var ends [2]netlab.End
	for i := range hosts {
		host, err := netlab.NewHost()
		if err != nil {
			return none, err
		}
		defer host.Close()
		hosts[i] = host
		ends[i] = netlab.End{Host: host, Name: wireName, Addresses: []string{addresses[i].String() + "/24"}}
	}
	return f(hosts, ends)
}

// process is a program in a host, which kills it when it closes.
type process struct {
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
}

func start(host *netlab.Host, command ...string) (*process, error) {
	p := &process{cmd: exec.Command(command[0], command[1:]...)}
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	return p, host.Start(p.cmd)
}

const patience = time.Minute

func (p *process) wait() ([]byte, error) {
	defer time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() }).Stop()
	if err := p.cmd.Wait(); err != nil {
		return nil, fmt.Errorf("%v: %w: %s", p.cmd, err, &p.stderr)
	}
	return p.stdout.Bytes(), nil
}

func (p *process) end() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}

func run(host *netlab.Host, command ...string) ([]byte, error) {
	p, err := start(host, command...)
	if err != nil {
		return nil, err
	}
	return p.wait()
}

// findFigure returns the number that a pattern's group matches in a program's output.
func findFigure(pattern string, out []byte) (float64, error) {
	found := regexp.MustCompile(pattern).FindSubmatch(out)
	if found == nil {
		return 0, fmt.Errorf("no figure in %q", out)
	}
	return strconv.ParseFloat(string(found[1]), 64)
}

// serverAndClient runs two commands, and returns the client's output.
func serverAndClient(hosts [2]*netlab.Host, port int, serverCommand, clientCommand []string) ([]byte, error) {
	server, err := start(hosts[1], serverCommand...)
	if err != nil {
		return nil, err
	}
	defer server.end()
	if err := server.awaitPort(port); err != nil {
		return nil, err
	}
	out, err := run(hosts[0], clientCommand...)
	if err == nil {
		_, err = server.wait()
	}
	return out, err
}

func await(what string, condition func() bool) error {
	for began := time.Now(); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Since(began) > patience/4 {
			return errors.New("gave up waiting for " + what)
		}
	}
	return nil
}

// awaitPort waits until the process's host has a TCP socket on a port, without connecting to it.
func (p *process) awaitPort(port int) error {
	return await(fmt.Sprintf("%v to open port %d", p.cmd, port), func() bool {
		return slices.ContainsFunc([]string{"tcp", "tcp6"}, func(table string) bool {
			sockets, _ := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", p.cmd.Process.Pid, table))
			return strings.Contains(string(sockets), fmt.Sprintf(":%04X ", port))
		})
	})
}

// command returns the name of the program that the process now runs.
func (p *process) command() string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.cmd.Process.Pid))
	return strings.TrimSpace(string(name))
}

// cpuTime reads the process's CPU clock, which is finer than the ticks in /proc.
func (p *process) cpuTime() (time.Duration, error) {
	const schedulerClock = 2
	var t unix.Timespec
	err := unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|schedulerClock), &t)
	return time.Duration(t.Nano()), err
}
