package link

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/namespace"
)

// Config says which link to open.
type Config struct {
	// Interface is the name of an interface. Only udp serves one that is not Ethernet.
	Interface string
	// Backend is "xdp", "packet", "udp", or "auto" or empty for the best that works.
	Backend string
	// BusyPoll has Receive on xdp run the driver's receive work, in place of its interrupts.
	BusyPoll bool
	// Log is told what the link finds wrong with the interface. It may be nil.
	Log *zap.Logger
	// ReceiveBuffer, unless zero, is the socket buffer that packet and udp ask for, as if net.core.rmem_max were that.
	ReceiveBuffer int
}

// Open opens an interface in the calling thread's network namespace; the link then works from any thread.
// If RoCE's port is taken on the interface, the error wraps ErrPortTaken.
//
// The link outlasts the interface's going down, and serves queues that are added. A driver may refuse other changes
// while xdp is attached. After the interface's removal the link refuses every frame.
func Open(config Config) (Link, error) {
	if !slices.Contains([]string{"", "auto", "xdp", "packet", "udp"}, config.Backend) {
		return nil, fmt.Errorf("unknown backend %q: use auto, xdp, packet or udp", config.Backend)
	}
	iface, err := mode.Inspect(config.Interface)
	if err != nil {
		return nil, fmt.Errorf("open interface %q: %w", config.Interface, err)
	}
	return OpenPlanned(config, iface, mode.Choose(iface, config.Backend))
}

// OpenPlanned is Open with the choice made. If the plan has the packet backend, a deaf xdp is left for it.
func OpenPlanned(config Config, iface mode.Interface, plan mode.Plan) (Link, error) {
	config.Log = cmp.Or(config.Log, zap.NewNop())
	for _, warning := range plan.Warnings {
		config.Log.Warn(warning)
	}
	l := &interfaceLink{
		config: config, iface: iface, locks: &portLocks{},
		moved: make(chan struct{}), reclaimed: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	if err := l.open(plan); err != nil {
		return nil, fmt.Errorf("open interface %q: %w", iface.Name, err)
	}
	return l, nil
}

func (l *interfaceLink) open(plan mode.Plan) error {
	home, err := namespace.Current()
	if err != nil {
		return err
	}
	defer home.Close()
	if l.locks.own, err = lockPort(l.iface.Index); err != nil {
		return err
	}
	if l.poller, err = newPoller(); err != nil {
		l.locks.close()
		return err
	}
	hadCarrier := hasCarrier(l.iface.Index)
	if err := l.openFirst(plan); err != nil {
		l.poller.close()
		l.locks.close()
		return err
	}
	if hadCarrier && l.xdp != nil {
		awaitCarrier(func() bool { return hasCarrier(l.iface.Index) }, carrierTimeout, l.config.Log)
	}
	w := &watcher{interfaceLink: l, mayLeave: slices.Contains(plan.Modes, mode.Packet)}
	if err := namespace.Go(home, w.run); err != nil {
		close(l.stopped)
		return errors.Join(err, l.Close())
	}
	return nil
}

func (l *interfaceLink) openFirst(plan mode.Plan) error {
	var failures failureList
	var xdpRuledOut bool
	for _, m := range plan.Modes {
		if m.XDP() && xdpRuledOut {
			continue
		}
		err := l.openMode(plan, m)
		if err == nil {
			l.publish(l.backend, m, l.reason(plan, m, failures))
			return nil
		}
		label := m.Label()
		if m.XDP() && failsEveryMode(err, m) {
			label, xdpRuledOut = m.Backend(), true
		}
		failures = append(failures, fmt.Errorf("%s: %w", label, err))
	}
	for _, skip := range plan.Skipped {
		failures = append(failures, errors.New(skip.String()))
	}
	return failures
}

func (l *interfaceLink) openMode(plan mode.Plan, m mode.Mode) (err error) {
	switch m {
	case mode.Packet:
		l.backend, err = l.openPacket()
		return err
	case mode.UDP:
		l.backend, err = l.openUDP(cmp.Or(l.config.ReceiveBuffer, packetReceiveBuffer))
		return err
	}
	if err := l.locks.setUp((*portLock).keepMissed); err != nil {
		return fmt.Errorf("set up the port lock: %w", err)
	}
	config := afxdp.Config{
		Index: l.iface.Index, MTU: l.iface.MTU, MaxQueues: l.iface.MaxQueues, Chunks: plan.CopyChunks, LateChunks: plan.LateChunks,
		Mode: m, Port: bth.Port, MaxFrame: MaxFrame, BusyPoll: l.config.BusyPoll,
	}
	if m == mode.ZeroCopy {
		config.Chunks = plan.Chunks
	}
	l.xdp, err = afxdp.Open(config)
	l.backend = xdpBackend{l.xdp}
	return err
}

func (l *interfaceLink) openPacket() (*packetBackend, error) {
	if err := l.locks.setUp(func(lock *portLock) error { return lock.dropAll(l.iface.Kernel) }); err != nil {
		return nil, fmt.Errorf("set up the port lock: %w", err)
	}
	return openPacket(l.iface, l.locks.own, cmp.Or(l.config.ReceiveBuffer, packetReceiveBuffer))
}

// failsEveryMode knows that zero-copy locks more memory than the others.
func failsEveryMode(err error, m mode.Mode) bool {
	return errors.Is(err, unix.EPERM) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EAFNOSUPPORT) ||
		errors.Is(err, unix.ENOBUFS) && m != mode.ZeroCopy
}

// reason names what stood in the way of each better mode.
func (l *interfaceLink) reason(plan mode.Plan, taken mode.Mode, failures failureList) string {
	if !taken.XDP() && l.config.Backend == taken.Backend() {
		return "it was asked for"
	}
	if l.iface.NotEthernet {
		return "no other serves an interface that is not Ethernet"
	}
	if taken == mode.UDP && l.iface.Unprivileged {
		return "the others are denied without CAP_NET_RAW and CAP_NET_ADMIN"
	}
	var obstacles []string
	for _, skip := range plan.Skipped {
		if skip.Mode.Beats(taken) {
			obstacles = append(obstacles, skip.String())
		}
	}
	if failures != nil {
		obstacles = append(obstacles, failures.Error())
	}
	if obstacles == nil {
		return "it receives single packets fastest"
	}
	if taken == mode.UDP {
		return "the others are denied or impossible; " + strings.Join(obstacles, "; ")
	}
	return "it receives single packets fastest of those that work; " + strings.Join(obstacles, "; ")
}

// failureList joins errors on one line.
type failureList []error

func (f failureList) Error() string {
	return strings.ReplaceAll(errors.Join(f...).Error(), "\n", "; ")
}

func (f failureList) Unwrap() []error { return f }
