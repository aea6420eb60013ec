package link

import (
	"time"

	"github.com/vishvananda/netlink"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"
)

// carrierTimeout is enough for copper to negotiate.
const carrierTimeout = 10 * time.Second

func hasCarrier(index int) bool {
	const running = unix.IFF_RUNNING | unix.IFF_LOWER_UP
	found, err := netlink.LinkByIndex(index)
	return err == nil && found.Attrs().RawFlags&running == running
}

// awaitCarrier waits out the reset that attaching causes, so that a command does not fail on its own doing.
func awaitCarrier(present func() bool, timeout time.Duration, log *zap.Logger) {
	if present() {
		return
	}
	log.Info("attaching has reset the port: waiting for its carrier")
	for start := time.Now(); !present(); time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > timeout {
			log.Warn("the carrier has not come back since attaching", zap.Duration("waited", timeout))
			return
		}
	}
}
