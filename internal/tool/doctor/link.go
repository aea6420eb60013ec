package doctor

import (
	"errors"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/route"
)

func (f *Facts) checkLink() Finding {
	switch {
	case !f.adminUp:
		return finding(Fail, "it is down").fix("ip", "link", "set", "dev", f.port.Name, "up")
	case !f.port.Up:
		return finding(Fail, "it has no carrier: check the cable and the far end").fix("ethtool", f.port.Name)
	case f.iface.NotEthernet:
		return finding(OK, "up; it is not Ethernet, so only the udp backend serves it")
	}
	return finding(OK, "Ethernet, up")
}

func (f *Facts) checkAddress() Finding {
	if len(f.port.Addresses) == 0 {
		return finding(Fail, "it has no IP address: add one on the peer's subnet").fix("ip", "address", "add", "ADDRESS/PREFIX", "dev", f.port.Name)
	}
	return finding(OK, "%v", f.port.Addresses)
}

func (f *Facts) checkPause() Finding {
	switch pause := f.pause.value; {
	case f.pause.err != nil:
		return finding(Unknown, "%s does not report pause frames", f.iface.DriverName())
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
	case f.forSocket:
		return finding(Unknown, "on udp the kernel looks for the next hop; ping %v to see whether it answers", f.peer)
	}
	return finding(OK, "the next hop is %v", f.hop.value.NextMAC)
}
