package session

import (
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
)

// Limits bound what clients can take from the daemon.
type Limits struct {
	Sessions int
	// SessionsOfUser binds all but root and the daemon's user.
	SessionsOfUser int
	// Extents are the mappings of all pools. A region that finds none left takes the slower way.
	Extents int
	// SpareChannels are those of all sessions beyond each one's first ownChannels. Each takes a descriptor.
	SpareChannels int

	// The rest are for each session.
	Objects          [protocol.Kinds]uint32
	Groups           int // memberships of multicast groups
	RingBytes        int
	SharedBytes      uint64
	ExtentsOfSession int
}

// DefaultLimits leave most of the device to others. All sessions' mappings together stay below the
// kernel's usual limit of 65,530 for a process.
func DefaultLimits() Limits {
	return Limits{
		Sessions: 512, SessionsOfUser: 128, Groups: 64, RingBytes: 1 << 30, SharedBytes: 16 << 30,
		Extents: 12288, ExtentsOfSession: 2048, SpareChannels: descriptorLimit() / 4 * 3,
		Objects: [...]uint32{
			protocol.KindQP: 16384, protocol.KindHandle: 65536, protocol.KindWindow: 16384,
			protocol.KindRegion: 65536, protocol.KindSRQ: 4096, protocol.KindCQ: 16384,
			protocol.KindDomain: 16384, protocol.KindMemory: 96, protocol.KindChannel: 32768,
		},
	}
}

func descriptorLimit() int {
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only on a bad argument
	return count(limit.Cur)
}

var kindNames = [protocol.Kinds]string{
	protocol.KindQP: "queue pair", protocol.KindHandle: "address handle", protocol.KindWindow: "window",
	protocol.KindRegion: "region", protocol.KindSRQ: "shared receive queue", protocol.KindCQ: "completion queue",
	protocol.KindDomain: "protection domain", protocol.KindMemory: "shared mapping", protocol.KindChannel: "channel",
}
