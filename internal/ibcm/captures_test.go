package ibcm_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
)

// recording is one real connection: REQ, REP, RTU, data, DREQ and DREP.
type recording struct {
	packets  map[mad.Kind]gopacket.Packet
	req      *mad.REQ
	rep      *mad.REP
	header   mad.IPHeader
	port     uint16
	firstPSN map[netip.Addr]bth.PSN // of each end's requests
}

func transportOf(p gopacket.Packet) *layers.BTH { return p.Layer(layers.LayerTypeBTH).(*layers.BTH) }

func datagramOf(p gopacket.Packet) *mad.Datagram { return must(mad.Parse(transportOf(p).Payload)) }

func sourceOf(p gopacket.Packet) netip.Addr {
	return netip.AddrFrom4([4]byte(p.NetworkLayer().(*base.IPv4).SrcIP))
}

func forEachRecording(t *testing.T, test func(*testing.T, *recording)) {
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data/captures"), "*-cm-*.pcap"))
	if len(paths) != 6 {
		t.Fatalf("%d captures, want 6", len(paths))
	}
	for _, path := range paths {
		r := &recording{packets: map[mad.Kind]gopacket.Packet{}, firstPSN: map[netip.Addr]bth.PSN{}}
		file := must(pcapgo.NewReader(bytes.NewReader(must(os.ReadFile(path)))))
		for p := range gopacket.NewPacketSource(file, file.LinkType()).Packets() {
			transport := transportOf(p)
			if _, seen := r.firstPSN[sourceOf(p)]; p.Layer(layers.LayerTypeCM) != nil {
				r.packets[datagramOf(p).Kind()] = p
			} else if !seen && !bth.Opcode(transport.Opcode).Traits().Any(bth.IsResponse) {
				r.firstPSN[sourceOf(p)] = bth.PSN(transport.PSN)
			}
		}
		r.req, r.rep = datagramOf(r.packets[mad.KindREQ]).Message().(*mad.REQ), datagramOf(r.packets[mad.KindREP]).Message().(*mad.REP)
		r.header, _ = mad.ParseIPHeader(r.req.Private[:])
		r.port = uint16(r.req.ServiceID)
		t.Run(filepath.Base(path), func(t *testing.T) { test(t, r) })
	}
}

func TestCapturedMessagesSerializeToTheSameBytes(t *testing.T) {
	forEachRecording(t, func(t *testing.T, r *recording) {
		for kind, p := range r.packets {
			got := must(layers.Serialize(p.Layer(layers.LayerTypeCM).(*layers.CM)))
			testenv.SameBytes(t, kind.String(), got, transportOf(p).Payload)
		}
	})
}

// standIn is a device in the place of one end of a recording.
type standIn struct {
	*recording
	t       *testing.T
	address netip.Addr
	wire    link.Link
	device  *device.Device
	channel *ibcm.Channel
	id      *ibcm.ID
	// ours is our communication ID, which takes the recorded end's place in the messages.
	ours uint32
}

func (r *recording) standIn(t *testing.T, address netip.Addr) *standIn {
	near, far := link.NewMemoryPair(1 << 20)
	s := &standIn{recording: r, t: t, address: address, wire: far}
	s.device = must(device.NewStepped(near, route.Static(portOf(1500, address)), device.Config{}))
	t.Cleanup(func() { _ = s.device.Close() })
	s.channel = must(must(ibcm.New(s.device.Management())).NewClient(true)).NewChannel(func() {})
	s.id = must(s.channel.NewID(mad.TCP, bth.RC))
	return s
}

// replay delivers a recorded message: the REQ as it is, and the others addressed to our ID.
func (s *standIn) replay(kind mad.Kind, want ibcm.EventKind) *ibcm.Event {
	p := s.packets[kind]
	frame := p.Data()
	if kind != mad.KindREQ {
		payload := bytes.Clone(transportOf(p).Payload)
		binary.BigEndian.PutUint32(payload[28:], s.ours)
		frame = must(layers.Serialize(p.LinkLayer().(*base.Ethernet), p.NetworkLayer().(*base.IPv4), p.TransportLayer().(*base.UDP),
			transportOf(p), gopacket.Payload(payload)))
	}
	s.wire.Commit(copy(s.wire.Reserve(len(frame)), frame), 0, 0)
	s.wire.Flush()
	s.device.Step(0)
	e := must(s.channel.Take())
	if e == nil || e.Kind != want {
		s.t.Fatalf("the %v gave %+v\n%+v", kind, e, must(s.device.Status()).Counters)
	}
	return e
}

// sent returns the one packet that the device sends, whose headers must be like the recorded one's.
func (s *standIn) sent(kind mad.Kind) gopacket.Packet {
	s.device.Step(0)
	var frames [2]link.Frame
	if n := s.wire.Receive(frames[:]); n != 1 {
		s.t.Fatalf("%d frames for the %v", n, kind)
	}
	p, like := gopacket.NewPacket(frames[0].Data, base.LayerTypeEthernet, gopacket.Default), s.packets[kind]
	got, want := transportOf(p), transportOf(like)
	if err := layers.CheckICRC(p.Layers()...); err != nil || p.NetworkLayer().NetworkFlow() != like.NetworkLayer().NetworkFlow() ||
		got.Opcode != want.Opcode || got.PKey != want.PKey || got.DestQP != want.DestQP || got.DETH != want.DETH {
		s.t.Fatalf("%v: got\n%v, want\n%v", err, p, like)
	}
	return p
}

// sameButFor compares a whole datagram with the recorded one, once adopt has copied what is the sender's to choose.
func sameButFor[M mad.Message](s *standIn, got gopacket.Packet, adopt func(recorded, ours M)) {
	s.t.Helper()
	ours := datagramOf(got)
	recorded := *datagramOf(s.packets[ours.Kind()])
	message, transaction := recorded.Message().(M), recorded.Transaction()
	adopt(message, ours.Message().(M))
	if kind := ours.Kind(); kind == mad.KindREQ || kind == mad.KindDREQ || kind == mad.KindRTU {
		transaction = ours.Transaction()
	}
	recorded.Write(transaction, message)
	testenv.SameBytes(s.t, ours.Kind().String(), ours[:], recorded[:])
}

// finish checks the first PSN against the recorded traffic, and ends the connection as the recording does.
func (s *standIn) finish() {
	if want, sent := s.firstPSN[s.address]; sent && must(s.id.Describe()).Attributes.SendPSN != want {
		s.t.Errorf("the first PSN to send is %d, and the card's was %d", must(s.id.Describe()).Attributes.SendPSN, want)
	}
	if sourceOf(s.packets[mad.KindDREQ]) == s.address {
		check(s.t, s.id.Disconnect())
		sameButFor(s, s.sent(mad.KindDREQ), func(recorded, _ *mad.DREQ) { recorded.LocalID = s.ours })
		s.replay(mad.KindDREP, ibcm.Disconnected)
		return
	}
	s.replay(mad.KindDREQ, ibcm.Disconnected)
	check(s.t, s.id.Disconnect())
	sameButFor(s, s.sent(mad.KindDREP), func(recorded, _ *mad.DREP) { recorded.LocalID = s.ours })
}

func TestACardsREQGetsTheREPThatItsPeerGave(t *testing.T) {
	forEachRecording(t, func(t *testing.T, r *recording) {
		s := r.standIn(t, r.header.Destination)
		check(t, errors.Join(s.id.Bind(netip.AddrPortFrom(s.address, r.port)), s.id.Listen(1)))
		request := s.replay(mad.KindREQ, ibcm.Requested)
		testenv.SameBytes(t, "the private data", request.Params.Private, r.req.Private[mad.IPHeaderSize:])
		s.id = request.ID
		check(t, s.id.Accept(ibcm.Params{
			QPN: bth.QPN(r.rep.QPN), MaxDestRdAtomic: r.rep.ResponderResources, MaxRdAtomic: r.rep.InitiatorDepth,
			RNRRetry: r.rep.RNRRetryCount, FlowControl: r.rep.FlowControl, Private: r.rep.Private[:],
		}))
		rep := s.sent(mad.KindREP)
		if got, want := rep.LinkLayer().LinkFlow(), r.packets[mad.KindREQ].LinkLayer().LinkFlow().Reverse(); got != want {
			t.Errorf("the REP goes %v, want %v", got, want)
		}
		sameButFor(s, rep, func(recorded, ours *mad.REP) {
			s.ours = ours.LocalID
			recorded.LocalID, recorded.StartingPSN, recorded.GUID, recorded.AckDelay = ours.LocalID, ours.StartingPSN, ours.GUID, ours.AckDelay
		})
		s.replay(mad.KindRTU, ibcm.Established)
		s.finish()
	})
}

func TestOurREQIsLikeACardsAndTakesItsREP(t *testing.T) {
	forEachRecording(t, func(t *testing.T, r *recording) {
		s := r.standIn(t, r.header.Source.Addr())
		check(t, s.id.Configure(ibcm.Settings{AckTimeout: r.req.AckTimeout, HasAckTimeout: true}))
		check(t, s.id.Resolve(t.Context(), r.header.Source, netip.AddrPortFrom(r.header.Destination, r.port)))
		check(t, s.id.Connect(ibcm.Params{
			QPN: bth.QPN(r.req.QPN), MaxDestRdAtomic: r.req.ResponderResources, MaxRdAtomic: r.req.InitiatorDepth, Retry: r.req.RetryCount,
			RNRRetry: r.req.RNRRetryCount, FlowControl: r.req.FlowControl, Private: r.req.Private[mad.IPHeaderSize:],
		}))
		sameButFor(s, s.sent(mad.KindREQ), func(recorded, ours *mad.REQ) {
			s.ours = ours.LocalID
			recorded.LocalID, recorded.StartingPSN, recorded.GUID, recorded.PacketRate = ours.LocalID, ours.StartingPSN, ours.GUID, 0
			if recorded.LocalTimeout != ours.LocalTimeout { // the cards' hosts wait longer than Linux does now
				recorded.LocalTimeout, recorded.RemoteTimeout = ours.LocalTimeout, ours.RemoteTimeout
			}
			if recorded.FlowLabel == 0 { // as before Linux 5.8
				recorded.FlowLabel = ours.FlowLabel
			}
		})
		testenv.SameBytes(t, "the private data", s.replay(mad.KindREP, ibcm.Responded).Params.Private, r.rep.Private[:])
		check(t, s.id.Establish())
		sameButFor(s, s.sent(mad.KindRTU), func(recorded, _ *mad.RTU) { recorded.LocalID = s.ours })
		s.finish()
	})
}
