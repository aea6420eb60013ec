package sim

import (
	"encoding/binary"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/testenv"
)

const (
	ipAt    = 14
	latency = 5 * time.Microsecond
	// maxDelay is below the shortest ACK time-out in use, so a delay alone exhausts no retries.
	maxDelay = 400 * time.Microsecond
	// faultsPerStall bounds the faults that an RC flow suffers without progress. A fault is worth about one
	// of its seven retries, so the wire is no excuse for running out of them.
	faultsPerStall = 4
)

// packet is what the model needs to know of one packet in a frame.
type packet struct {
	flow     *flow // nil for a CNP
	psn      bth.PSN
	fatalNak bool
	damaged  bool
}

type frame struct {
	link.Frame
	header  int
	arrives clock.Instant
	packets []packet
	isTwin  bool
}

// port is one host's end of the wire.
type port struct {
	world   *world
	host    *host
	peer    *port
	out     channel
	info    link.Info
	room    int // frames that it takes before the next Flush
	inbound []frame

	lastArrival clock.Instant // of all that it has sent with jitter
}

func (p *port) Reserve(size int) []byte {
	if p.room == 0 {
		p.world.tally["wire: full"]++
		return nil
	}
	return p.world.buffers.reservation[:size]
}

func (p *port) Commit(size, header, stride int) {
	w := p.world
	p.room--
	data := w.buffers.reservation[:size]
	switch {
	case stride == 0:
		p.carry(w.buffers.join(data, nil), header, 0)
	case p.out.rate == 0 && p.out.jitter == 0 && w.oneIn(2): // a bottleneck sees packets, and so does jitter
		w.tally["wire: whole train"]++
		p.carry(w.buffers.join(data, nil), header, stride)
	default:
		w.tally["wire: segmented train"]++
		id := binary.BigEndian.Uint16(data[ipAt+4:])
		for payload := range slices.Chunk(data[header:], stride) {
			single := w.buffers.join(data[:header], payload)
			setLengths(single, header, id)
			p.carry(single, header, 0)
			id++
		}
	}
}

func isIPv4(frame []byte) bool { return frame[ipAt]>>4 == 4 }

func setLengths(frame []byte, header int, id uint16) {
	be := binary.BigEndian
	udpLength := uint16(8 + len(frame) - header)
	be.PutUint16(frame[header-4:], udpLength)
	if !isIPv4(frame) {
		be.PutUint16(frame[ipAt+4:], udpLength)
		return
	}
	be.PutUint16(frame[ipAt+2:], 20+udpLength)
	be.PutUint16(frame[ipAt+4:], id)
	setChecksum(frame[ipAt:])
}

func setChecksum(ip []byte) {
	clear(ip[10:12])
	var sum uint32
	for i := 0; i < 20; i += 2 {
		sum += uint32(binary.BigEndian.Uint16(ip[i:]))
	}
	binary.BigEndian.PutUint16(ip[10:], ^uint16((sum-1)%0xFFFF+1))
}

func (p *port) carry(data []byte, header, stride int) {
	w := p.world
	f := frame{Frame: link.Frame{Data: data, Stride: stride}, header: header}
	first := len(w.buffers.packets)
	for b := range slices.Chunk(data[header:], f.packetSize()) {
		w.buffers.packets = append(w.buffers.packets, p.observe(b, &f))
	}
	f.packets = w.buffers.packets[first:]
	w.referees.show(w.now, &f, p.host, p.peer.host, p.host)
	var passes bool
	f.arrives, passes = p.out.carry(w.now, len(data))
	if !passes || f.arrives.Sub(w.now) > p.out.delay+maxDelay {
		f.noteMistreatment()
	}
	if passes && p.out.jitter > 0 {
		p.addJitter(&f)
	}
	switch {
	case w.now >= w.deadAt:
		w.tally["wire: dead"]++
	case !passes:
		w.tally["wire: buffer full"]++
		w.trace("wire: buffer full")
	case w.random.IntN(100) < w.faultPercent && affordsFault(f.packets):
		p.mistreat(f)
	default:
		p.peer.enqueue(f)
	}
}

// addJitter is no fault that a flow must be able to afford: every packet still arrives, and long before a time-out.
func (p *port) addJitter(f *frame) {
	f.arrives = f.arrives.Add(p.world.upTo(p.out.jitter))
	if f.arrives >= p.lastArrival {
		p.lastArrival = f.arrives
		return
	}
	p.world.tally["wire: reordered by jitter"]++
	f.noteMistreatment()
}

func (f *frame) noteMistreatment() {
	for _, p := range f.packets {
		if p.flow != nil {
			p.flow.mistreated = true
		}
	}
}

func (f *flow) acked() uint64 { return testenv.Must(f.qp.Status()).AckedPackets }

func (f *frame) packetSize() int {
	if f.Stride > 0 {
		return f.Stride
	}
	return len(f.Data) - f.header
}

func (p *port) observe(b []byte, in *frame) packet {
	w := p.world
	var parsed bth.Packet
	testenv.Check(parsed.Parse(b))
	w.record(uint64(binary.LittleEndian.Uint32(b[len(b)-bth.ICRCSize:])))
	if *trace {
		w.trace("host %d sends %v to %#x, PSN %d, AckReq %v, syndrome %#x", p.host.index, parsed.Opcode(),
			uint32(parsed.DestQP()), parsed.PSN(), parsed.AckReq(), uint8(parsed.AETH().Syndrome))
	}
	if parsed.Opcode() == bth.CNP {
		w.tally["wire: CNP"]++
		return packet{}
	}
	f := p.peer.host.flowFrom(uint32(parsed.DestQP()))
	if parsed.Traits.Any(bth.IsResponse) {
		syndrome := parsed.AETH().Syndrome
		if syndrome.IsRNR() {
			w.tally["wire: RNR NAK"]++
		}
		return packet{flow: f, fatalNak: syndrome > bth.NakSequence}
	}
	if f = f.back; f.pause == drained {
		w.problem("%v sends a request after its drained event", f)
	}
	if w.plant != 0 && parsed.Opcode() == w.plant && in.Stride == 0 {
		f.specimen = frame{Frame: link.Frame{Data: slices.Clone(in.Data)}, header: in.header}
	}
	return packet{flow: f, psn: parsed.PSN()}
}

// affordsFault charges one fault to each flow in a frame, unless one of them has had its share.
func affordsFault(packets []packet) bool {
	var flows []*flow
	for _, p := range packets {
		if p.flow != nil && !slices.Contains(flows, p.flow) {
			flows = append(flows, p.flow)
		}
	}
	for _, f := range flows {
		if acked := f.acked(); acked != f.ackedAtFault {
			f.ackedAtFault, f.recentFaults = acked, 0
		}
		if f.transport == bth.RC && f.recentFaults == faultsPerStall {
			return false
		}
	}
	for _, f := range flows {
		f.recentFaults++
		f.mistreated = true
	}
	return true
}

func (p *port) mistreat(f frame) {
	w := p.world
	fault := pick(w, "wire: lost", "wire: lost", "wire: duplicated", "wire: reordered", "wire: delayed", "wire: corrupted", "wire: marked")
	w.tally[fault]++
	w.trace("%s", fault)
	switch fault {
	case "wire: lost":
		return
	case "wire: duplicated":
		twin := f
		twin.isTwin = true
		twin.Data, twin.arrives = w.buffers.join(f.Data, nil), f.arrives.Add(w.upTo(pick(w, 1, latency, maxDelay)))
		p.peer.enqueue(twin)
	case "wire: reordered":
		f.arrives = f.arrives.Add(w.upTo(latency))
	case "wire: delayed":
		f.arrives = f.arrives.Add(w.upTo(maxDelay))
	case "wire: corrupted":
		at := w.random.IntN(len(f.Data) - f.header)
		if at%f.packetSize() == 4 { // the one byte of the BTH that the ICRC leaves out
			at++
		}
		f.Data[f.header+at] ^= 1 << w.random.IntN(8)
		f.packets[at/f.packetSize()].damaged = true
	case "wire: marked":
		if isIPv4(f.Data) {
			f.Data[ipAt+1] |= 3
			setChecksum(f.Data[ipAt:])
		} else {
			f.Data[ipAt+1] |= 3 << 4
		}
	}
	p.peer.enqueue(f)
}

func (p *port) enqueue(f frame) {
	at := len(p.inbound)
	for at > 0 && p.inbound[at-1].arrives > f.arrives {
		at--
	}
	p.inbound = slices.Insert(p.inbound, at, f)
}

func (p *port) Receive(frames []link.Frame) (n int) {
	for ; n < len(frames) && n < len(p.inbound) && p.inbound[n].arrives <= p.world.now; n++ {
		frames[n] = p.inbound[n].Frame
		p.world.referees.show(p.world.now, &p.inbound[n], p.peer.host, p.host, p.host)
		for _, packet := range p.inbound[n].packets {
			switch f := packet.flow; {
			case f == nil || packet.damaged:
			case packet.fatalNak:
				f.heardFatalNak = true
			case f.transport != bth.RC:
				f.deliveries = append(f.deliveries, delivery{int(packet.psn.Since(f.firstPSN)), f.receives.posted})
			}
		}
	}
	p.inbound = slices.Delete(p.inbound, 0, n)
	return n
}

// Backlog is that of a ring without limit, which never fills.
func (*port) Backlog() (waiting, capacity int) { return 0, math.MaxInt32 }

func (p *port) nextArrival() clock.Instant {
	if len(p.inbound) == 0 {
		return clock.Never
	}
	return p.inbound[0].arrives
}

func (p *port) Info() link.Info        { return p.info }
func (*port) Flush() bool              { return false }
func (*port) Wait(clock.Instant)       {}
func (*port) Wake()                    {}
func (*port) Claim([]netip.Addr) error { return nil }
func (*port) Drops() drop.Link         { return drop.Link{} }
func (*port) Close() error             { return nil }
