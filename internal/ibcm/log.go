package ibcm

import (
	"fmt"
	"net/netip"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
)

// maxUnlogged bounds the refusals that wait for the log. The loop drops any more rather than wait.
const maxUnlogged = 8

// mtuRefusal is a request for a larger path MTU than ours. Linux's rdma_cm takes its MTU from the interface
// and does not ask again, and all that its program learns is "status 26".
type mtuRefusal struct {
	peer         netip.Addr
	port         uint16
	theirs, ours bth.MTU
}

// logRefusals runs beside the loop until the manager or its port ends.
func (m *Manager) logRefusals(log *zap.Logger) {
	for {
		select {
		case r := <-m.refusals:
			log.Warn("refused a connection: the peer's path MTU is larger than ours",
				zap.Stringer("peer", r.peer), zap.Uint16("port", r.port),
				zap.Int("peer_mtu", int(r.theirs)), zap.Int("our_mtu", int(r.ours)), zap.String("remedy", m.mtuRemedy(r)))
		case <-m.done:
			return
		case <-m.port.Stopped():
			return
		}
	}
}

func (m *Manager) mtuRemedy(r mtuRefusal) string {
	lower := fmt.Sprintf("lower the peer's link MTU to %d or less (ip link set DEVICE mtu N)", 2*int(r.ours)+bth.LinkOverhead-1)
	port := m.port.Port()
	if bth.MTUWithin(port.MTU) >= r.theirs {
		return fmt.Sprintf("%s, or lift what holds ours below the link's: the mtu setting, the route's MTU or the backend (roced doctor %s)",
			lower, port.Name)
	}
	return fmt.Sprintf("%s, or raise ours and the switches' (ip link set %s mtu %d) and restart roced",
		lower, port.Name, int(r.theirs)+bth.LinkOverhead)
}
