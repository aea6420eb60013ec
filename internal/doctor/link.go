package doctor

import (
	"errors"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/route"
)

const (
	// fullMTU is a round link MTU that carries path MTU 4096.
	fullMTU = 4200
	// singleBufferMTU is the largest link MTU whose frames fit one AF_XDP chunk.
	singleBufferMTU = 3822
	// manyQueues is where the receive rings of AF_XDP stop sharing a fixed amount of locked memory.
	manyQueues = 16
)

func (f *Facts) checkLink() Finding {
	switch {
	case f.encap != "ether" && f.encap != "loopback":
		return finding(Fail, "its link type is %q, and RoCE needs Ethernet: choose another interface", f.encap).fix("ip", "-brief", "link")
	case !f.adminUp:
		return finding(Fail, "it is down").fix("ip", "link", "set", "dev", f.port.Name, "up")
	case !f.port.Up:
		return finding(Fail, "it has no carrier: check the cable and the far end").fix("ethtool", f.port.Name)
	}
	return finding(OK, "Ethernet, up")
}

func (f *Facts) checkAddress() Finding {
	if len(f.port.Addresses) == 0 {
		return finding(Fail, "it has no IP address: add one on the peer's subnet").fix("ip", "address", "add", "ADDRESS/PREFIX", "dev", f.port.Name)
	}
	return finding(OK, "%v", f.port.Addresses)
}

func (f *Facts) checkXDP() Finding {
	switch features := f.xdpFeatures.value; {
	case f.xdpFeatures.err != nil:
		return finding(Unknown, "the kernel does not say what %s supports (%v), as none does before 6.3; the daemon tries each mode and logs its choice", f.driver, f.xdpFeatures.err)
	case features&xdpRedirect == 0:
		return finding(Warn, "%s has no native XDP, so the packet backend is the fastest", f.driver).fix(f.usePacket()...)
	case features&xdpMultiBuffer == 0 && f.port.MTU > singleBufferMTU:
		return finding(Warn, "%s has no multi-buffer XDP, which MTU %d needs: keep the packet backend, or take path MTU 2048", f.driver, f.port.MTU).
			fix(f.setMTU(2200)...)
	case features&xdpZeroCopy == 0:
		return finding(OK, "%s has native XDP, without zero-copy", f.driver)
	}
	return finding(OK, "%s has native XDP with zero-copy", f.driver)
}

func (f *Facts) setMTU(mtu int) []string {
	return []string{"ip", "link", "set", "dev", f.port.Name, "mtu", fmt.Sprint(mtu)}
}

func (f *Facts) checkMTU() Finding {
	switch path := bth.MTUWithin(f.port.MTU); {
	case path < bth.MinMTU:
		return finding(Fail, "link MTU %d carries no path MTU", f.port.MTU).fix(f.setMTU(1500)...)
	case path < bth.MaxMTU:
		return finding(Warn, "link MTU %d carries path MTU %d; 4096 is faster, if the peer and the switches take it too", f.port.MTU, path).
			fix(f.setMTU(fullMTU)...)
	}
	return finding(OK, "link MTU %d carries path MTU 4096", f.port.MTU)
}

func (f *Facts) checkQueues() Finding {
	switch rings := f.rings.value; {
	case f.rings.err == nil && rings.RxPending < rings.RxMaxPending:
		return finding(Warn, "each of %d receive rings holds %d of a possible %d frames, and a card sends bursts at line rate", f.queues, rings.RxPending, rings.RxMaxPending).
			fix("ethtool", "-G", f.port.Name, "rx", fmt.Sprint(rings.RxMaxPending))
	case f.queues > manyQueues:
		return finding(Warn, "one loop polls all %d receive queues, and each locks memory", f.queues).fix("ethtool", "-L", f.port.Name, "combined", "4")
	}
	return finding(OK, "receive queues: %d", f.queues)
}

func (f *Facts) checkOffloads() Finding {
	switch on := f.features.value; {
	case f.features.err != nil:
		return finding(Unknown, "%s does not list its offloads: %v", f.driver, f.features.err)
	case on["rx-lro"]:
		return finding(Warn, "LRO is on, with which most drivers refuse XDP").fix("ethtool", "-K", f.port.Name, "lro", "off")
	case on["rx-vlan-hw-parse"] && f.hasVLANs:
		return finding(Warn, "the card strips VLAN tags, which XDP sees only with Linux 6.8 and some drivers").fix("ethtool", "-K", f.port.Name, "rxvlan", "off")
	case on["rx-fcs"]:
		return finding(Warn, "frames keep their FCS, which takes room in the buffers").fix("ethtool", "-K", f.port.Name, "rx-fcs", "off")
	}
	return finding(OK, "none is in the way")
}

func (f *Facts) checkPause() Finding {
	switch pause := f.pause.value; {
	case f.pause.err != nil:
		return finding(Unknown, "%s does not report pause frames", f.driver)
	case pause.RxPause == 0 || pause.TxPause == 0:
		return finding(Warn, "pause frames are off, so a burst that overruns the card is lost and sent again; unless the fabric uses PFC, turn them on at both ends").
			fix("ethtool", "-A", f.port.Name, "rx", "on", "tx", "on")
	}
	return finding(OK, "pause frames are on both ways")
}

func (f *Facts) checkRoute() Finding {
	switch hop, err := f.hop.value, f.hop.err; {
	case errors.Is(err, route.ErrNoSource):
		return finding(Fail, "%v", err).fix("ip", "address", "add", "ADDRESS/PREFIX", "dev", f.port.Name)
	case errors.Is(err, route.ErrNoRoute):
		return finding(Fail, "%v", err).fix("ip", "route", "replace", f.peer.String(), "via", "GATEWAY", "dev", f.port.Name)
	case errors.Is(err, route.ErrNoNeighbour):
		return finding(OK, "%v is routed through %s", f.peer, f.port.Name)
	case err != nil:
		return finding(Unknown, "%v", err)
	case bth.MTUWithin(hop.MTU) < bth.MTUWithin(f.port.MTU):
		return finding(Warn, "the route's MTU is %d, so the peer must use path MTU %d or less", hop.MTU, bth.MTUWithin(hop.MTU)).
			fix("ip", "route", "get", f.peer.String())
	default:
		return finding(OK, "%v is reached from %v", f.peer, hop.Source)
	}
}

func (f *Facts) checkNeighbour() Finding {
	switch err := f.hop.err; {
	case errors.Is(err, route.ErrNoNeighbour):
		return finding(Fail, "%v: check the address, the VLAN and the cable; an FPGA that has no ARP needs a fixed entry", err).
			fix("ip", "neighbour", "replace", f.peer.String(), "lladdr", "MAC", "dev", f.port.Name)
	case err != nil:
		return finding(Unknown, "there is no next hop to look for")
	}
	return finding(OK, "the next hop is %v", f.hop.value.NextMAC)
}
