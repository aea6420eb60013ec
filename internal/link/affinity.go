package link

import (
	"runtime"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link/mode"
)

const (
	// affinityTerm is how long a stream keeps a CPU before it asks whether it has had that to itself.
	affinityTerm = 100 * time.Millisecond
	// crowdedBelow is the part of a term's time under which the CPU counts as shared with another busy thread.
	crowdedBelow = 0.6
	// drainTimeout bounds the wait before a move. If it is not enough, the link is what limits the rate, not the CPU.
	drainTimeout = 2 * time.Millisecond
)

// mayPickQueueByCPU takes it that a bond, a bridge or a VLAN device has a NIC with several queues under it.
func mayPickQueueByCPU(iface mode.Interface) bool {
	return iface.SendQueues > 1 || !slices.Contains([]string{"device", "veth", "tuntap"}, iface.Kind)
}

// sendAffinity keeps the sending thread on one CPU while frames of its socket are queued. The kernel picks a packet
// socket's transmit queue anew for each frame, by the CPU (XPS), so a thread that moved would overtake itself.
type sendAffinity struct {
	socket int
	needed bool

	held    bool
	allowed unix.CPUSet
	since   clock.Instant
	cpuTime time.Duration
	crowded bool
}

// hold reports whether frames may be sent now. They may not while the queue drains before a move.
func (a *sendAffinity) hold() bool {
	if a.held && a.wantsToMove() {
		if !a.releaseIfDrained() {
			return false
		}
		// A thread that wakes is put on an idle CPU, if there is one.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 1}, nil)
	}
	if !a.held {
		a.pin()
	}
	return true
}

func (a *sendAffinity) pin() {
	runtime.LockOSThread()
	if unix.SchedGetaffinity(0, &a.allowed) != nil || a.allowed.Count() == 1 {
		runtime.UnlockOSThread()
		a.needed = false // the thread is pinned already, or cannot be
		return
	}
	var cpu uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	var here unix.CPUSet
	here.Set(int(cpu))
	_ = unix.SchedSetaffinity(0, &here) // a failure costs only the order
	a.held, a.crowded, a.since, a.cpuTime = true, false, clock.Now(), threadTime()
}

func (a *sendAffinity) wantsToMove() bool {
	now := clock.Now()
	if term := now.Sub(a.since); term > affinityTerm && !a.crowded {
		used := threadTime()
		a.crowded = float64(used-a.cpuTime) < crowdedBelow*float64(term)
		a.since, a.cpuTime = now, used
	}
	if now.Sub(a.since) > drainTimeout {
		a.crowded = false
	}
	return a.crowded
}

// releaseIfDrained reports whether the thread is free to move.
func (a *sendAffinity) releaseIfDrained() bool {
	if !a.held {
		return true
	}
	if queued, err := unix.IoctlGetInt(a.socket, unix.SIOCOUTQ); err == nil && queued > 0 {
		return false
	}
	_ = unix.SchedSetaffinity(0, &a.allowed)
	runtime.UnlockOSThread()
	a.held = false
	return true
}

func threadTime() time.Duration {
	var used unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &used) // cannot fail
	return time.Duration(used.Nano())
}
