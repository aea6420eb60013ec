package decode

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/layers"
)

const (
	udpHeaderSize = 8
	lrhSize       = 8
	timeLayout    = "2006-01-02T15:04:05.000000000Z"
)

// dissector turns frames into records. It reuses its layers, and carries the control registers from one
// datagram to the next.
type dissector struct {
	controlPort base.UDPPort
	registers   datagram.Registers
	peeler      peeler
	passedOver  map[string]uint64 // frames, by reason

	parsers map[gopacket.LayerType]*gopacket.DecodingLayerParser // by first layer
	found   []gopacket.LayerType
	ipv4    base.IPv4
	ipv6    base.IPv6
	udp     lastUDP
	lrh     layers.LRH
	grh     layers.GRH
	bth     layers.BTH
}

// lastUDP ends the parse, since gopacket would also choose the next layer by the source port.
type lastUDP struct{ base.UDP }

func (*lastUDP) NextLayerType() gopacket.LayerType { return gopacket.LayerTypeZero }

func newDissector(controlPort uint16) *dissector {
	return &dissector{
		controlPort: base.UDPPort(controlPort), peeler: peeler{controlPort: controlPort},
		passedOver: map[string]uint64{}, parsers: map[gopacket.LayerType]*gopacket.DecodingLayerParser{},
	}
}

func (d *dissector) parser(first gopacket.LayerType) *gopacket.DecodingLayerParser {
	if d.parsers[first] == nil {
		d.parsers[first] = gopacket.NewDecodingLayerParser(first, &d.ipv4, &d.ipv6, &base.IPv6ExtensionSkipper{}, &d.udp, &d.lrh, &d.grh)
		d.parsers[first].IgnoreUnsupported = true
	}
	return d.parsers[first]
}

var firstLayers = map[header]gopacket.LayerType{
	ipv4Header: base.LayerTypeIPv4, ipv6Header: base.LayerTypeIPv6, grhHeader: layers.LayerTypeGRH, lrhHeader: layers.LayerTypeLRH,
}

var reasonNames = map[header]string{
	otherTraffic: "other_traffic", cutShort: "cut_short", unknownTunnel: "unknown_tunnel", ipFragment: "ip_fragment", unknownLink: "unknown_link_type",
	badIPLength: "bad_ip_length",
}

func (d *dissector) passOver(reason header) record {
	d.passedOver[reasonNames[reason]]++
	return nil
}

// dissect returns nil for a frame of no interest.
func (d *dissector) dissect(number int, f frame) record {
	innermost, data := d.peeler.peel(unwrappers[f.link](f.data))
	first, found := firstLayers[innermost]
	if !found {
		return d.passOver(innermost)
	}
	parser := d.parser(first)
	d.found = d.found[:0]
	err := parser.DecodeLayers(data, &d.found)

	e := envelope{Frame: number, Time: f.time.UTC().Format(timeLayout), VLANs: d.peeler.vlans, Tunnels: d.peeler.tunnels, at: f.time}
	switch {
	case first == layers.LayerTypeLRH:
		e.Protocol = "infiniband"
		return d.routed(e, parser, err)
	case d.has(layers.LayerTypeGRH) || rejectedRouteHeader(err):
		e.Protocol = "rocev1"
		return d.routed(e, parser, err)
	case !d.has(base.LayerTypeUDP) || d.has(base.LayerTypeIPv6Fragment):
		return d.passOver(otherTraffic)
	case d.udp.DstPort == layers.PortRoCEv2:
		e.Protocol = "rocev2"
		network := d.addressIP(&e)
		return d.transport(e, parser, d.udp.Payload, d.udpPayloadLength(parser), network, &d.udp.UDP)
	case d.isControl64(d.udpPayloadLength(parser)):
		return d.control64(e)
	case d.udp.DstPort == d.controlPort && d.controlPort != 0:
		e.Protocol = "control"
		d.addressIP(&e)
		return d.control(e, d.udpPayloadLength(parser))
	default:
		return d.passOver(otherTraffic)
	}
}

func (d *dissector) has(layer gopacket.LayerType) bool { return slices.Contains(d.found, layer) }

func rejectedRouteHeader(err error) bool {
	return errors.Is(err, layers.ErrGRHVersion) || errors.Is(err, layers.ErrNextHeader) || errors.Is(err, layers.ErrTruncated)
}

// udpPayloadLength returns the length on the wire, and lets only that decide whether the packet is whole.
func (d *dissector) udpPayloadLength(parser *gopacket.DecodingLayerParser) int {
	length := max(int(d.udp.Length)-udpHeaderSize, len(d.udp.Payload))
	parser.Truncated = len(d.udp.Payload) < length
	return length
}

// addressIP fills in what the IP header nearest to UDP says, and returns that header.
func (d *dissector) addressIP(e *envelope) gopacket.Layer {
	port := uint16(d.udp.SrcPort)
	e.SourcePort = &port
	for _, layer := range slices.Backward(d.found) {
		switch layer {
		case base.LayerTypeIPv4:
			e.address(ipAddress(d.ipv4.SrcIP), ipAddress(d.ipv4.DstIP), d.ipv4.TOS)
			return &d.ipv4
		case base.LayerTypeIPv6:
			e.address(ipAddress(d.ipv6.SrcIP), ipAddress(d.ipv6.DstIP), d.ipv6.TrafficClass)
			return &d.ipv6
		}
	}
	panic("UDP was decoded without IP")
}

func ipAddress(b []byte) netip.Addr {
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

// lidAddress lets a LID stand where an address must.
func lidAddress(lid uint16) netip.Addr {
	return netip.AddrFrom4([4]byte{2: byte(lid >> 8), 3: byte(lid)})
}

// routed finishes a packet whose BTH follows an LRH or a GRH.
func (d *dissector) routed(e envelope, parser *gopacket.DecodingLayerParser, err error) record {
	if d.has(layers.LayerTypeLRH) {
		e.LRH = &localRoute{d.lrh.SourceLID, d.lrh.DestLID, d.lrh.VirtualLane, d.lrh.ServiceLevel}
		e.Source, e.Dest = "lid:"+strconv.Itoa(int(d.lrh.SourceLID)), "lid:"+strconv.Itoa(int(d.lrh.DestLID))
		e.source, e.dest = lidAddress(d.lrh.SourceLID), lidAddress(d.lrh.DestLID)
	}
	switch {
	case err != nil:
		return reject(e, err)
	case d.has(layers.LayerTypeGRH):
		e.address(d.grh.SourceGID, d.grh.DestGID, d.grh.TrafficClass)
		return d.transport(e, parser, d.grh.Payload, int(d.grh.PayloadLength), &d.grh)
	default:
		return d.transport(e, parser, d.lrh.Payload, int(d.lrh.PacketLength)*4-lrhSize, &d.lrh)
	}
}

// transport decodes data, the captured part of a packet that had length bytes from its BTH to its end.
func (d *dissector) transport(e envelope, feedback gopacket.DecodeFeedback, data []byte, length int, outer ...gopacket.Layer) record {
	if err := d.bth.DecodeFromBytes(data, feedback); err != nil {
		return reject(e, err)
	}
	payload := length - bth.Opcode(d.bth.Opcode).HeaderSize() - int(d.bth.PadCount) - bth.ICRCSize
	if payload < 0 {
		return reject(e, fmt.Errorf("%w: %d bytes cannot hold the transport headers, pad and ICRC", layers.ErrLength, length))
	}
	p := newPacket(e, &d.bth, payload)
	p.wire = data
	switch err := layers.CheckICRC(append(outer, &d.bth)...); {
	case err == nil:
		p.ICRC = "ok"
	case errors.Is(err, layers.ErrTruncated):
		p.ICRC = "truncated"
	case errors.Is(err, layers.ErrICRC):
		p.ICRC = "bad"
	default:
		p.ICRC, p.Error = "bad", err.Error()
	}
	return p
}

func (d *dissector) control(e envelope, length int) record {
	if length != datagram.Size {
		return &ignoredDatagram{e, length}
	}
	parsed, err := datagram.Parse(d.udp.Payload)
	if err != nil {
		return &rejected{envelope: e, Error: "truncated within the control datagram, so later registers may be stale"}
	}
	pulses := d.registers.Latch(parsed)
	return newControl(e, parsed.QPValid, pulses, d.registers)
}
