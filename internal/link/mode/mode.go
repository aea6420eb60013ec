// Package mode chooses how a link uses an interface, and says which settings would get it a better way.
//
// That a socket binds and a program attaches does not prove that frames will arrive, so the choice rests on what
// is known of each driver. Inspect does all the I/O. Choose is pure, so the daemon and doctor cannot disagree.
package mode

import (
	"fmt"
	"math/bits"
	"slices"
)

// Mode is a backend in one of its ways of working.
type Mode string

// The modes.
const (
	ZeroCopy Mode = "zero-copy" // AF_XDP; the NIC reads and writes roced's memory
	Copy     Mode = "copy"      // AF_XDP; the driver runs the program, and the kernel copies
	Packet   Mode = "raw"       // a packet socket
	Generic  Mode = "generic"   // AF_XDP; the network stack runs the program
	UDP      Mode = "socket"    // an ordinary UDP socket, which needs no capability
)

// ranking is in order of the rate at which single packets are received, since a card sends no trains. UDP is last
// because it cannot check all of an ICRC.
var ranking = []Mode{ZeroCopy, Copy, Packet, Generic, UDP}

// Backend is "xdp", "packet" or "udp".
func (m Mode) Backend() string {
	switch m {
	case Packet:
		return "packet"
	case UDP:
		return "udp"
	}
	return "xdp"
}

// XDP reports whether the mode attaches a program.
func (m Mode) XDP() bool { return m != Packet && m != UDP }

// Label is the mode's name for users, such as "xdp copy".
func (m Mode) Label() string {
	if !m.XDP() {
		return m.Backend()
	}
	return m.Backend() + " " + string(m)
}

// Native reports whether the driver itself runs the XDP program.
func (m Mode) Native() bool { return m == ZeroCopy || m == Copy }

// Beats reports whether m is the better mode where both work.
func (m Mode) Beats(other Mode) bool { return slices.Index(ranking, m) < slices.Index(ranking, other) }

// Skip is a mode that is not tried.
type Skip struct {
	Mode Mode
	Why  string
}

func (s Skip) String() string { return s.Mode.Label() + ": " + s.Why }

// Plan is how to open an interface.
type Plan struct {
	// Modes are to be tried in order. There are none if the backend cannot work or is unknown.
	Modes []Mode
	// Skipped are the backend's other modes, best first.
	Skipped []Skip
	// Chunks is the number of receive chunks for each queue, a power of two that suits every one of Modes.
	// CopyChunks is enough for all but ZeroCopy.
	Chunks, CopyChunks int
	// LateChunks is the fewest that will do. A queue that is added later gets those: its peers are timing out
	// while the memory is locked, which can take a virtual machine 10 ms for each MiB.
	LateChunks int
	// Warnings are for the start-up log.
	Warnings []string
}

// Choose plans for a backend: "xdp", "packet", "udp", or "auto" or empty for the best that works.
func Choose(iface Interface, backend string) Plan {
	auto := backend == "" || backend == "auto"
	plan := Plan{Chunks: iface.copyChunks(), CopyChunks: iface.copyChunks(), LateChunks: fewestChunks}
	for _, m := range ranking {
		if !auto && m.Backend() != backend {
			continue
		}
		if why := iface.obstacle(m, auto); why != "" {
			plan.Skipped = append(plan.Skipped, Skip{m, why})
		} else {
			plan.Modes = append(plan.Modes, m)
		}
	}
	if slices.Contains(plan.Modes, ZeroCopy) {
		plan.Chunks, plan.LateChunks = iface.zeroCopyChunks(), max(fewestChunks, iface.twoRings())
	}
	for _, engine := range iface.RoCE {
		plan.Warnings = append(plan.Warnings, engine.Warning())
	}
	return plan
}

const (
	chunkSize = 4096
	// chunkMTU is the largest MTU whose tagged frames fit one chunk, after the kernel's headroom.
	chunkMTU = chunkSize - 256 - 18
	// A card sends at line rate with no window, and one flow lands on one queue, so each queue is deep.
	// Many queues share a budget, since all of it is locked in memory.
	mostChunks, fewestChunks, chunkBudget = 8192, 2048, 32768
	// mostLockedMiB bounds what zero-copy may lock for many queues with long rings.
	mostLockedMiB = 4096
)

func (i Interface) copyChunks() int {
	share := min(max(chunkBudget/max(i.Queues, 1), fewestChunks), mostChunks)
	return 1 << (bits.Len(uint(share)) - 1)
}

// zeroCopyChunks leaves as many chunks for roced as the NIC's ring holds. A driver that cannot fill its ring asks
// to be woken for ever.
func (i Interface) zeroCopyChunks() int {
	return max(i.copyChunks(), i.twoRings())
}

func (i Interface) twoRings() int { return 1 << bits.Len(uint(2*max(i.Ring, 1)-1)) }

// LockedMiB is the memory that the queues' receive chunks take.
func (i Interface) LockedMiB(chunks int) int { return i.Queues * (chunks * chunkSize >> 20) }

// obstacle says why a mode would not work or would do harm, or is empty.
func (i Interface) obstacle(m Mode, auto bool) string {
	switch {
	case i.NotEthernet && m != UDP:
		return "it needs Ethernet, and only udp does not"
	case auto && i.Unprivileged && m != UDP:
		// A packet socket opens with the first alone, but roced could then not ask for neighbours.
		return "it needs CAP_NET_RAW and CAP_NET_ADMIN"
	case !m.XDP():
		return ""
	case i.Kernel.NoXDPSockets:
		return "the kernel has no AF_XDP (CONFIG_XDP_SOCKETS)"
	case m == Generic:
		return i.socketObstacle()
	case auto && i.Kind == "veth":
		return "on veth, XDP is slower than a packet socket and slows the host's other traffic"
	}
	if why := i.nativeObstacle(); why != "" {
		return why
	}
	if m == ZeroCopy {
		return i.zeroCopyObstacle()
	}
	if limit := i.driver().oneBufferMTU; i.MTU > limit && !i.features().Has(Fragments) {
		return fmt.Sprintf("%s runs XDP only up to MTU %d", i.DriverName(), limit)
	}
	return i.socketObstacle()
}

func (i Interface) socketObstacle() string {
	if i.MTU > chunkMTU && i.Kernel.NoMultiBuffer {
		return fmt.Sprintf("above MTU %d AF_XDP needs the multi-buffer support of Linux 6.6", chunkMTU)
	}
	return ""
}

func (i Interface) nativeObstacle() string {
	d := i.driver()
	switch refusals := i.refusals(); {
	case d.never != "":
		return d.never
	case refusals != nil && (d.hidesFeatures || i.features().Has(Redirect)):
		return refusals[0].Why
	case !i.features().Has(Basic):
		return i.DriverName() + " has no native XDP"
	case !i.features().Has(Redirect):
		return i.DriverName() + " cannot redirect frames to a socket"
	}
	return ""
}

// refusals lists the settings, other than the MTU, with which the driver refuses XDP.
func (i Interface) refusals() (advice []Advice) {
	d := i.driver()
	if d.refusesLRO && i.LRO {
		advice = append(advice, Advice{LRO, 0, i.Driver + " refuses XDP while LRO is on"})
	}
	if d.refusesHardwareGRO && i.HardwareGRO {
		advice = append(advice, Advice{HardwareGRO, 0, i.Driver + " refuses XDP while hardware GRO is on"})
	}
	if half := i.QueueLimit / 2; d.halvesQueues && i.QueueLimit != 0 && (i.Queues != i.SendQueues || i.Queues > half) {
		rule := fmt.Sprintf("%s runs XDP only with at most %d queues, and as many for sending as for receiving", i.Driver, half)
		advice = append(advice, Advice{Queues, min(half, manyQueues), rule})
	}
	return advice
}

func (i Interface) zeroCopyObstacle() string {
	limit, locked := i.driver().oneBufferMTU, i.LockedMiB(i.zeroCopyChunks())
	switch {
	case !i.features().Has(ZeroCopySockets):
		return i.DriverName() + " has no zero-copy"
	case i.MTU > limit && i.ZeroCopySegments > 1:
		// The drivers that offer it overwrite the end of the first buffer, in kernels that are still in use.
		return fmt.Sprintf("it needs MTU %d or less, since zero-copy in several buffers corrupts frames on many kernels", limit)
	case i.MTU > limit:
		return fmt.Sprintf("it needs MTU %d or less on %s", limit, i.DriverName())
	case locked > mostLockedMiB:
		return fmt.Sprintf("%d queues with rings of %d would lock %d MiB, and the limit is %d", i.Queues, i.Ring, locked, mostLockedMiB)
	}
	return ""
}
