package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

const (
	cardTimeout = 67 * time.Millisecond
	cardRetries = 7
	cardQPN     = 0x11
	bthAt       = frame.EthernetSize + frame.IPv4Size + frame.UDPSize
	// drainShare is the part of the card's rate that the slowed receiver can place.
	drainShare = 0.75
)

// card sends WRITEs with a ConnectX's manners: single packets, UDP checksum 0, no window, go-back-N.
type card struct {
	link    link.Link
	mtu     int
	qpn     bth.QPN
	target  bth.RETH
	message []byte
	headers [2]frame.Headers // Ethernet, IP and UDP: of a First packet, and of the others

	next, acked uint64
	retries     int
	heardAt     clock.Instant
}

// slowMemory places packets no faster than a set rate.
type slowMemory struct {
	memory    []byte
	perPacket time.Duration
}

func (s *slowMemory) WriteAt(b []byte, offset int64) (int, error) {
	done := clock.Now().Add(s.perPacket)
	n := copy(s.memory[offset:], b)
	for s.perPacket > 0 && clock.Now() < done { //nolint:revive // spinning is the point
	}
	return n, nil
}

// fromCard measures what roced places. On veth the sender's core does both ends' kernel work, so no sender
// can overrun roced; with overrun set, its memory is slowed until the receive ring overflows.
func (r *rig) fromCard(mtu bth.MTU, overrun bool) measure {
	name := fmt.Sprintf("from a card-like sender, `xdp`, MTU %d", mtu)
	if overrun {
		name += ", ring overflowing"
	}
	return measure{name, gigabits, func() (float64, error) {
		rate, err := r.receiveFromCard(mtu, 0)
		if err != nil || !overrun {
			return rate, err
		}
		return r.receiveFromCard(mtu, time.Duration(float64(mtu)*8/(rate*drainShare)))
	}}
}

func (r *rig) receiveFromCard(mtu bth.MTU, perPacket time.Duration) (float64, error) {
	return onVeth(mtu, func(hosts [2]*netlab.Host) (rate float64, err error) {
		d, err := r.openIn(hosts[1], "xdp", 1)
		if err != nil {
			return 0, err
		}
		defer d.Close()
		c := &card{mtu: int(mtu), message: noise(messageSize)}
		placed := &slowMemory{make([]byte, messageSize), perPacket}
		register := func(pd rdma.Domain) (*rdma.Region, error) {
			return pd.RegisterBacking(mr.Sink{WriterAt: placed}, 0, messageSize, writable)
		}
		if err := c.open(hosts[0], d, register); err != nil {
			return 0, err
		}
		defer c.link.Close()
		var group sync.WaitGroup
		pinned(&group, senderCPU, func() { rate, err = c.send(r.duration()) })
		group.Wait()
		status, statusErr := d.Status()
		err = errors.Join(err, statusErr)
		if err == nil && perPacket > 0 && status.Counters.RxOverflow == 0 {
			err = errors.New("the receive ring never overflowed")
		}
		return rate, errors.Join(err, d.Close(), same(c.message, placed.memory))
	})
}

const writable = mr.LocalWrite | mr.RemoteWrite

// open makes the card in a host, connected to a new queue pair and region of d.
func (c *card) open(host *netlab.Host, d rdma.Device, register registrar) error {
	e, err := newEnd(d, register, 1, 1)
	if err != nil {
		return err
	}
	c.qpn, c.target = e.qps[0].Number(), bth.RETH{Addr: e.region.Addr, RKey: e.region.Key, Length: uint32(len(c.message))}
	if err := connect(e.qps[0], addresses[0], cardQPN, bth.MTU(c.mtu)); err != nil {
		return err
	}
	own, err := host.Netlink().LinkByName(wireName)
	if err != nil {
		return err
	}
	fields := frame.Fields{
		DestinationMAC: d.Port().MAC, SourceMAC: route.MAC(own.Attrs().HardwareAddr), Source: addresses[0], Destination: addresses[1],
		HopLimit: 64, SourcePort: 0xC000, DestinationPort: bth.Port,
	}
	for i, size := range []int{bth.WriteFirst.HeaderSize(), bth.Size} {
		c.headers[i] = fields.Encode(new([frame.MaxHeaders]byte))
		c.headers[i].Network().Complete(size+c.mtu+bth.ICRCSize, 0)
	}
	return host.Do(func() (err error) {
		if c.link, err = link.Open(link.Config{Interface: wireName, Backend: "xdp"}); err != nil {
			return err
		}
		return c.link.Claim([]netip.Addr{addresses[0]})
	})
}

func (c *card) send(duration time.Duration) (float64, error) {
	frames := make([]link.Frame, 64)
	begin := clock.Now()
	c.retries, c.heardAt = cardRetries, begin
	for now := begin; now.Sub(begin) < duration; now = clock.Now() {
		for _, f := range frames[:c.link.Receive(frames)] {
			c.hear(f.Data[bthAt:], now)
		}
		if now.Sub(c.heardAt) > cardTimeout {
			c.goBack(now)
		}
		if c.retries < 0 {
			return 0, errors.New("the card's retries ran out")
		}
		for range 32 {
			c.sendPacket()
		}
		c.link.Flush()
	}
	return gigabitsOf(c.acked*uint64(c.mtu), duration), nil
}

func (c *card) hear(b []byte, now clock.Instant) {
	var p bth.Packet
	if p.Parse(b) != nil || p.Opcode() != bth.Acknowledge { // this card ignores CNPs
		return
	}
	ahead := int64(p.PSN().Sub(bth.PSN(c.acked) & bth.MaxPSN))
	if p.AETH().Syndrome.IsAck() {
		ahead++
	}
	if ahead > 0 {
		c.acked += uint64(ahead)
		c.next, c.retries, c.heardAt = max(c.next, c.acked), cardRetries, now
	}
	if !p.AETH().Syndrome.IsAck() {
		c.goBack(now)
	}
}

func (c *card) goBack(now clock.Instant) { c.next, c.retries, c.heardAt = c.acked, c.retries-1, now }

func (c *card) sendPacket() {
	offset := int(c.next) * c.mtu % len(c.message)
	fields := bth.Fields{Opcode: bth.WriteMiddle, MigReq: true, PKey: bth.DefaultPKey, DestQP: c.qpn, PSN: bth.PSN(c.next)}
	network := c.headers[1]
	switch {
	case len(c.message) == c.mtu:
		fields.Opcode, fields.AckReq, network = bth.WriteOnly, true, c.headers[0]
	case offset == 0:
		fields.Opcode, network = bth.WriteFirst, c.headers[0]
	case offset == len(c.message)-c.mtu:
		fields.Opcode, fields.AckReq = bth.WriteLast, true
	}
	room := c.link.Reserve(bthAt + fields.Opcode.HeaderSize() + c.mtu + bth.ICRCSize)
	if room == nil {
		return
	}
	headers := fields.Append(append(room[:0], network...))
	if offset == 0 {
		headers = c.target.Append(headers)
	}
	crc := icrc.Begin(network.Network(), headers[bthAt:]).Copy(room[len(headers):], c.message[offset:][:c.mtu])
	binary.LittleEndian.PutUint32(room[len(room)-bth.ICRCSize:], crc.Sum())
	c.link.Commit(len(room), bthAt, 0)
	c.next++
}
