package nic

import (
	"cmp"
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// MaxHandles bounds the address handles of a NIC.
const MaxHandles = 1 << 18

const defaultTTL = 64

// Path is the way to one destination, as ready-made Ethernet, IP and UDP headers.
type Path struct {
	hop   route.Hop
	marks rdma.Marks
	peer  *peer

	header   [frame.MaxHeaders]byte
	ipAt     int
	size     int
	mirrored uint16 // the ID that the peer's frames carry
	flow     uint32
	domain   *mr.Domain // an address handle's
	// fromRoCEPort says that the source port is that of the link's socket, whatever the flow.
	fromRoCEPort bool
}

// Hop returns the path's addresses.
func (p *Path) Hop() route.Hop { return p.hop }

// Marks returns the path's header fields, with the defaults filled in.
func (p *Path) Marks() rdma.Marks { return p.marks }

// NewPath makes a path. Its UDP source port comes from the flow label, or else from the two queue pair
// numbers as in Linux, so that routers keep each connection's packets in order.
func (n *NIC) NewPath(hop route.Hop, marks rdma.Marks, local, remote bth.QPN) *Path {
	if marks.TrafficClass&frame.ECNMask == 0 && !n.config.NoECN {
		marks.TrafficClass |= frame.ECT0
	}
	if marks.HopLimit == 0 {
		marks.HopLimit = defaultTTL
	}
	if marks.Port == 0 {
		marks.Port = bth.Port
	}
	const labelMask = 1<<20 - 1
	marks.FlowLabel &= labelMask
	p := &Path{marks: marks, flow: marks.FlowLabel, peer: n.peerAt(hop)}
	if p.flow == 0 {
		mixed := uint64(local) * uint64(remote)
		mixed ^= mixed >> 20
		p.flow = uint32(mixed^mixed>>40) & labelMask
	}
	n.Reroute(p, hop)
	return p
}

// Reroute gives a path a new next hop to the same destination.
func (n *NIC) Reroute(p *Path, hop route.Hop) {
	p.hop, p.fromRoCEPort = hop, n.wire.info.KernelHeaders
	p.build()
	if (hop.Local || hop.Destination.IsMulticast()) && n.loopback.link == nil {
		n.openLoopback()
	}
}

// ReleasePath ends a path that is neither a queue pair's nor an address handle's.
func (n *NIC) ReleasePath(p *Path) { n.releasePeer(p.peer) }

// AddHandle makes a path an address handle for the UD queue pairs of a domain.
func (n *NIC) AddHandle(p *Path, domain *mr.Domain) (uint32, error) {
	if len(n.handles) >= MaxHandles {
		n.ReleasePath(p)
		return 0, fmt.Errorf("the device has its limit of %d address handles: close some", MaxHandles)
	}
	var handle uint32
	for handle == 0 || n.handles[handle] != nil {
		handle = n.config.Random.Uint32()
	}
	p.domain, n.handles[handle] = domain, p
	return handle, nil
}

// RemoveHandle ends an address handle.
func (n *NIC) RemoveHandle(handle uint32) {
	n.ReleasePath(n.handles[handle])
	delete(n.handles, handle)
}

func (p *Path) network() frame.Network { return p.header[p.ipAt:p.size] }

// mirror tags our frames as the peer's are, which reaches a VLAN that the host has no device for.
func (p *Path) mirror(vlan uint16) {
	if vlan != p.mirrored {
		p.mirrored = vlan
		p.build()
	}
}

func (p *Path) build() {
	hop, marks := &p.hop, &p.marks
	fields := frame.Fields{
		DestinationMAC: hop.NextMAC, SourceMAC: hop.SourceMAC,
		Tag:    marks.Tag | cmp.Or(marks.Tag&frame.VLANMask, hop.VLAN, p.mirrored),
		Source: hop.Source, Destination: hop.Destination,
		TrafficClass: marks.TrafficClass, HopLimit: marks.HopLimit, FlowLabel: marks.FlowLabel,
		SourcePort: 0xC000 | uint16(p.flow&0x3FFF^p.flow>>14), DestinationPort: marks.Port,
	}
	if p.fromRoCEPort {
		fields.SourcePort = bth.Port
	}
	h := fields.Encode(&p.header)
	p.ipAt, p.size = len(h)-len(h.Network()), len(h)
}
