package paths

import (
	"math"
	"net/netip"
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/testenv"
)

const (
	maxFrame, maxTrain = 1518, 65000
	sendRing           = 256 << 10 // the bytes that a port takes before the next Flush
)

// spare frames pass from run to run, which spares the garbage collector.
var spare [][]byte

type arrival struct {
	at   clock.Instant
	data []byte
}

// sequence is one series of PSNs on the wire.
type sequence struct {
	to        bth.QPN
	responses bool
}

// port is one host's end of the wire. It cuts trains into packets, and its receive ring has no limit.
type port struct {
	world *world
	name  string
	peer  *port
	out   *channel

	reservation [maxTrain]byte
	unflushed   int
	leftAt      clock.Instant // when its last packet has left the host
	inbound     []arrival
	lent        [][]byte
	taken       int

	// Counted on the wire, since no counter has the READ responses that were sent again.
	furthest    map[sequence]bth.PSN
	gone        map[bth.QPN]bool // packets to these are left out
	sent, again int              // packets with a payload
	overflows   int
}

func newPort(w *world, name string, out *channel) *port {
	return &port{world: w, name: name, out: out, furthest: map[sequence]bth.PSN{}, gone: map[bth.QPN]bool{}}
}

func (p *port) Reserve(size int) []byte {
	if p.unflushed >= sendRing {
		return nil
	}
	return p.reservation[:size]
}

func (p *port) Commit(size, header, stride int) {
	p.unflushed += size
	headers, payload, _ := frame.Parse(p.reservation[:size])
	if stride == 0 {
		p.send(p.reservation[:header], payload)
		return
	}
	network := headers.Network()
	train := frame.Train{Payload: payload, Stride: stride, FirstID: network.ID()}
	for i := range train.Count() {
		packet := train.Cut(network, i, i+1)
		network.SetChecksums()
		p.send(headers, packet)
	}
}

func (p *port) send(headers, packet []byte) {
	var parsed bth.Packet
	testenv.Check(parsed.Parse(packet))
	again := p.count(&parsed)
	at, what := p.out.carry(p.world.now, len(headers)+len(packet))
	p.leftAt = p.out.sentUntil
	if *showPackets {
		p.world.tracePacket(p.name, &parsed, again, at, what)
	}
	switch what {
	case overflow:
		p.overflows++
	case carried:
		p.peer.enqueue(arrival{at, append(append(takeFrame(), headers...), packet...)})
	}
}

func (p *port) count(packet *bth.Packet) (again bool) {
	if len(packet.Payload) == 0 || packet.Opcode() == bth.CNP || p.gone[packet.DestQP()] {
		return false
	}
	p.sent++
	s := sequence{packet.DestQP(), packet.Traits.Any(bth.IsResponse)}
	if furthest, ok := p.furthest[s]; ok && packet.PSN().Sub(furthest) <= 0 {
		p.again++
		return true
	}
	p.furthest[s] = packet.PSN()
	return false
}

func takeFrame() (b []byte) {
	if len(spare) == 0 {
		return make([]byte, 0, maxFrame)
	}
	b, spare = spare[len(spare)-1], spare[:len(spare)-1]
	return b[:0]
}

func (p *port) enqueue(a arrival) {
	at := len(p.inbound)
	for at > 0 && p.inbound[at-1].at > a.at {
		at--
	}
	p.inbound = slices.Insert(p.inbound, at, a)
}

func (p *port) nextArrival() clock.Instant {
	if len(p.inbound) == 0 {
		return clock.Never
	}
	return p.inbound[0].at
}

func (p *port) Receive(frames []link.Frame) (n int) {
	spare, p.lent = append(spare, p.lent...), p.lent[:0]
	for ; n < len(frames) && p.nextArrival() <= p.world.now; n++ {
		data := p.inbound[0].data
		frames[n], p.lent, p.inbound = link.Frame{Data: data}, append(p.lent, data), p.inbound[1:]
	}
	p.taken += n
	return n
}

func (p *port) Flush() bool {
	p.unflushed = 0
	return false
}

func (*port) Info() link.Info {
	return link.Info{Backend: "simulated", MaxFrame: maxFrame, MaxTrain: maxTrain, MaxTrainPackets: 64}
}

func (*port) Backlog() (waiting, capacity int) { return 0, math.MaxInt32 }
func (*port) Wait(clock.Instant)               {}
func (*port) Wake()                            {}
func (*port) Claim([]netip.Addr) error         { return nil }
func (*port) Drops() drop.Link                 { return drop.Link{} }
func (*port) Close() error                     { return nil }
