// Package link moves Ethernet frames between the engine and a wire, in batches and in place.
package link

import (
	"net/netip"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
)

// MaxFrame is the longest single frame that any link must carry: a tagged IPv6 packet with the largest
// headers at path MTU 4096, rounded up.
const MaxFrame = 4224

// Frame is one Ethernet frame, or a train: a run of UDP packets that share one copy of their Ethernet,
// IP and UDP headers. A train's headers give the lengths of the whole, and its IPv4 ID is that of the
// first packet; the ID counts up from there, or in a received train may stay the same (see frame.Train).
type Frame struct {
	// Data starts at the Ethernet header and is always contiguous.
	Data []byte
	// Stride is the UDP payload length of each packet in a train, of which only the last may be
	// shorter. It is zero for a single packet.
	Stride int
	// Tag is the 802.1Q tag control word that the NIC or the kernel took out of the frame, or zero.
	Tag uint16
}

// Link is a wire. One goroutine, the engine's loop, owns it; only Wake and Info may be called from others. The
// packet path (Reserve, Commit, Flush, Receive) neither blocks nor allocates.
type Link interface {
	// Reserve lends room for a frame of up to size bytes, to be filled in place. It returns nil while
	// the link is full. A reservation that is not committed lapses at the next Reserve or Flush.
	Reserve(size int) []byte
	// Commit queues the first size bytes of the reservation. For a train, header is the length of its
	// Ethernet, IP and UDP headers, and stride is as in Frame; for a single packet stride is zero.
	// The UDP checksum is left zero; a link that needs one for segmentation fills it in.
	Commit(size, header, stride int)
	// Flush hands the committed frames to the wire, and reports whether some need another Flush.
	// Frames that the wire refuses, as when it is down, are dropped and counted.
	Flush() (pending bool)
	// Receive fills frames with what has arrived. They stay valid, and may be changed, until the next
	// Receive or Wait.
	Receive(frames []Frame) int
	// Backlog returns the frames that wait in the fullest receive ring, beyond those that Receive has lent,
	// and how many that ring holds. It makes no system call except on udp, and may be as of the last Receive.
	Backlog() (waiting, capacity int)
	// Wait sleeps until a frame arrives, Wake is called or the deadline passes. It may return early.
	Wait(deadline clock.Instant)
	// Wake ends the current Wait, or the next one.
	Wake()

	// Claim replaces the set of destination addresses, multicast groups included, whose RoCE packets
	// the link takes. A link may deliver others too.
	Claim(addresses []netip.Addr) error
	// Info describes the link, to any goroutine. It changes when the link moves to another backend.
	Info() Info
	// Drops returns the frames that the link has lost since it was opened.
	Drops() drop.Link
	// Close releases the link and leaves the interface as it was.
	Close() error
}

// Info describes an open link.
type Info struct {
	// Backend is "xdp", "packet", "udp" or "memory".
	Backend string
	// Mode is "zero-copy", "copy" or "generic" for xdp, "raw" for packet, "socket" for udp and "ring" for memory.
	Mode string
	// Reason says why this backend and mode were taken, naming each better one that failed.
	Reason string
	// Queues is the number of receive queues that the link reads.
	Queues int
	// MaxFrame is the longest single frame that the link sends and receives.
	MaxFrame int
	// MaxTrain is the longest train, headers included, that Reserve grants; zero if trains cannot be sent.
	MaxTrain int
	// MaxTrainPackets is the most packets in a train.
	MaxTrainPackets int
	// KernelHeaders says that the kernel routes, and writes and strips the headers. A frame must have RoCE's port as
	// its source port, and leaves with IPv4 IDs from zero. Those of a received frame are only a guess.
	KernelHeaders bool
	// Lossless says that a full receive ring makes the sender wait, and drops nothing.
	Lossless bool
	// Moved is closed once the link has moved to another backend, which it does at most once. It may be nil.
	Moved <-chan struct{}
}
