package mode

import (
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// Kernel is what the running kernel lacks. The zero value lacks nothing.
type Kernel struct {
	Release      string
	NoXDPSockets bool
	// NoMultiBuffer says that a frame on an AF_XDP socket must fit one chunk.
	NoMultiBuffer bool
	// ProbeErr is why no AF_XDP socket could be asked. NoMultiBuffer then goes by Release.
	ProbeErr error
}

// Before reports whether the release is older than a version such as 6, 8. A distribution may have backported what
// came later.
func (k Kernel) Before(version ...int) bool {
	var own [3]int
	read, _ := fmt.Sscanf(k.Release, "%d.%d.%d", &own[0], &own[1], &own[2]) // what is missing stays zero
	return read >= 2 && slices.Compare(own[:], version) < 0
}

// SendsTrains reports whether packet sockets know UDP segmentation, which cannot be probed without sending.
func (k Kernel) SendsTrains() bool { return !k.Before(6, 2) }

// MergesSafely reports whether UDP GRO looks at IP IDs. A kernel that merges any IDs loses what the ICRC covers.
func (k Kernel) MergesSafely() bool { return !k.Before(6, 8, 10) }

// InspectKernel asks the running kernel. Inspect includes it.
func InspectKernel() Kernel {
	var name unix.Utsname
	_ = unix.Uname(&name) // cannot fail
	k := Kernel{Release: unix.ByteSliceToString(name.Release[:])}
	fd, err := unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		k.ProbeErr, k.NoXDPSockets, k.NoMultiBuffer = err, errors.Is(err, unix.EAFNOSUPPORT), k.Before(6, 6)
		return k
	}
	defer unix.Close(fd)
	k.NoMultiBuffer = !knowsBindFlag(fd, unix.XDP_USE_SG)
	return k
}

// knowsBindFlag binds to no interface. The kernel checks the flags before it finds that out.
func knowsBindFlag(fd int, flag uint16) bool {
	return !errors.Is(unix.Bind(fd, &unix.SockaddrXDP{Flags: flag}), unix.EINVAL)
}
