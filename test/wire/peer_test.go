package wire_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

const (
	mtu       = 1024
	deviceQPN = 0x11
	peerQPN   = 0x22
	qkey      = 0x1234
	base      = 0x10000 // the region's first address
	guard     = 64

	ringFrames = 8192
)

var (
	deviceIPv4, peerIPv4 = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	deviceIPv6, peerIPv6 = netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2")
)

// tap is a link whose far end is the script.
type tap struct {
	arriving []link.Frame
	capacity int // that Backlog reports
	sent     [][]byte
	room     [link.MaxFrame]byte
}

func (l *tap) Reserve(size int) []byte {
	for i := range size {
		l.room[i] = 0xA5 // what the engine does not write must show
	}
	return l.room[:size]
}

func (l *tap) Receive(frames []link.Frame) int {
	n := copy(frames, l.arriving)
	l.arriving = l.arriving[n:]
	return n
}

func (l *tap) Backlog() (waiting, capacity int) { return len(l.arriving), l.capacity }

// handTo moves what was sent to another device's ring.
func (l *tap) handTo(other *tap) {
	for _, frame := range l.sent {
		other.arriving = append(other.arriving, link.Frame{Data: frame})
	}
	l.sent = nil
}

func (l *tap) Commit(size, _, _ int)  { l.sent = append(l.sent, bytes.Clone(l.room[:size])) }
func (*tap) Flush() bool              { return false }
func (*tap) Wait(clock.Instant)       {}
func (*tap) Wake()                    {}
func (*tap) Claim([]netip.Addr) error { return nil }
func (*tap) Info() link.Info          { return link.Info{Backend: "tap", MaxFrame: link.MaxFrame} }
func (*tap) Drops() drop.Link         { return drop.Link{} }
func (*tap) Close() error             { return nil }

// setup describes a device and its queue pair. Both sides start at PSN zero unless it says otherwise.
type setup struct {
	rdma.Attributes
	transport bth.Transport
	number    bth.QPN
	linkMTU   int
	size      int
	// wire, if set, takes the place of the script's link.
	wire link.Link
	// unconnected leaves the queue pair in RESET.
	unconnected bool
	goBackN     bool
	offload     rdma.Offload
}

func overIPv6(s *setup)  { s.Address.Source, s.Address.Destination = deviceIPv6, peerIPv6 }
func overUC(s *setup)    { s.transport = bth.UC }
func overUD(s *setup)    { s.transport = bth.UD }
func strict(s *setup)    { s.goBackN = true }
func selective(s *setup) { s.goBackN = false }

func inEachMode(t *testing.T, test func(t *testing.T, mode func(*setup))) {
	t.Run("strict", func(t *testing.T) { test(t, strict) })
	t.Run("selective", func(t *testing.T) { test(t, selective) })
}

// peer is the script's hold on one device, with one queue pair and one region.
type peer struct {
	t      testing.TB
	setup  setup
	link   *tap
	now    clock.Instant
	device *device.Device
	domain rdma.Domain
	cq     rdma.CQ
	qp     *rdma.QP
	region *rdma.Region
	// memory is the region. It lies in arena between guards, and starts as the same part of pristine.
	memory, arena, pristine []byte
	ipID                    uint16
}

func newPeer(t testing.TB, changes ...func(*setup)) *peer {
	t.Helper()
	s := setup{Attributes: rdma.Defaults(), number: deviceQPN, linkMTU: 4200, size: 32 * mtu, offload: rdma.OffloadOff}
	s.MTU, s.RemoteQPN, s.QKey = mtu, peerQPN, qkey
	s.Address.Source, s.Address.Destination = deviceIPv4, peerIPv4
	for _, change := range changes {
		change(&s)
	}
	p := &peer{t: t, setup: s, link: &tap{capacity: ringFrames}, now: 1, pristine: noise(0, s.size+2*guard)}
	p.arena = bytes.Clone(p.pristine)
	p.memory = p.arena[guard:][:s.size]

	port := route.Port{Name: "tap", MAC: route.StaticMAC(s.Address.Source), MTU: s.linkMTU, Up: true}
	port.Addresses = []netip.Prefix{netip.PrefixFrom(s.Address.Source, 24), netip.MustParsePrefix("192.0.2.9/24")}
	var err error
	p.device, err = device.NewStepped(cmp.Or[link.Link](s.wire, p.link), route.Static(port), device.Config{Seed: 1, Offload: s.offload, GoBackN: s.goBackN})
	p.must(err)
	t.Cleanup(func() { p.must(p.device.Close()) })
	p.domain = p.newDomain()
	p.region = p.register(p.memory, mr.LocalWrite|mr.Remote|mr.WindowBind)
	p.cq, err = p.device.CreateCQ(512)
	p.must(err)
	p.qp, err = p.domain.CreateQP(rdma.QPConfig{
		Transport: s.transport, Number: s.number, SendCQ: p.cq, SendDepth: 128, ReceiveDepth: 128, Segments: 2,
	})
	p.must(err)
	if !s.unconnected {
		p.must(p.qp.Connect(t.Context(), s.Attributes))
	}
	return p
}

func noise(seed byte, length int) []byte {
	b := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func (p *peer) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *peer) register(memory []byte, access mr.Access) *rdma.Region {
	p.t.Helper()
	region, err := p.domain.RegisterAt(memory, base, access)
	p.must(err)
	return region
}

// address fills in what a packet to the queue pair leaves at zero.
func (p *peer) address(k packet) packet {
	p.ipID++
	k.qpn, k.pkey = cmp.Or(k.qpn, uint32(p.setup.number)), cmp.Or(k.pkey, 0xFFFF)
	k.from, k.to = cmp.Or(k.from, p.setup.Address.Destination), cmp.Or(k.to, p.setup.Address.Source)
	k.toMAC, k.ttl, k.id = route.StaticMAC(k.to), 64, cmp.Or(k.id, p.ipID)
	return k
}

// arrive queues packets as one burst, and does not step.
func (p *peer) arrive(packets ...packet) {
	for _, k := range packets {
		p.link.arriving = append(p.link.arriving, link.Frame{Data: p.address(k).frame()})
	}
}

// send delivers packets, and returns what the device sends until it is idle.
func (p *peer) send(packets ...packet) []packet {
	p.t.Helper()
	p.arrive(packets...)
	return p.settle()
}

// gapTime is more than a gap is given to fill on a path that keeps order, and less than a probe waits.
const gapTime = 100 * time.Microsecond

// judged adds what the device sends once a gap has had its time. In strict go-back-N it has none.
func (p *peer) judged(atOnce []packet) []packet {
	p.t.Helper()
	if p.setup.goBackN {
		return atOnce
	}
	return append(atOnce, p.wait(gapTime)...)
}

func (p *peer) sendFrame(frame link.Frame) []packet {
	p.t.Helper()
	p.link.arriving = append(p.link.arriving, frame)
	return p.settle()
}

// settle steps the device, with the clock standing, until it is idle. Every packet must be valid.
func (p *peer) settle() (packets []packet) {
	p.t.Helper()
	for steps := 0; p.device.Step(p.now) || p.device.Deadline() <= p.now; steps++ {
		if steps > 10_000 {
			p.t.Fatal("the device does not come to rest")
		}
	}
	for _, frame := range p.link.sent {
		k, err := parse(frame, p.pathMTU())
		switch {
		case err != nil:
			p.t.Fatalf("the device sent %v: %v", k, err)
		case k.qpn != uint32(p.setup.RemoteQPN), k.pkey != 0xFFFF, k.sourcePort < 0xC000,
			k.from != p.setup.Address.Source, k.to != p.setup.Address.Destination, k.toMAC != route.StaticMAC(k.to):
			p.t.Fatalf("the device misaddressed %#v", k)
		}
		packets = append(packets, k)
	}
	p.link.sent = nil
	return packets
}

func (p *peer) pathMTU() int {
	if p.setup.transport == bth.UD {
		return int(p.device.MTU())
	}
	return int(p.setup.MTU)
}

// wait moves the clock from deadline to deadline, and returns what the device sends meanwhile.
func (p *peer) wait(d time.Duration) (packets []packet) {
	p.t.Helper()
	for end := p.now.Add(d); p.now < end; {
		p.now = max(p.now, min(p.device.Deadline(), end))
		packets = append(packets, p.settle()...)
	}
	return packets
}

// enqueue posts a signalled request on a range of the region, and does not step.
func (p *peer) enqueue(request queue.Send, offset, length int) {
	p.t.Helper()
	request.Flags |= queue.Signaled
	p.must(p.qp.PostSend(&request, p.region.Segment(offset, length)))
}

func (p *peer) post(request queue.Send, offset, length int) []packet {
	p.t.Helper()
	p.enqueue(request, offset, length)
	return p.settle()
}

func (p *peer) postReceive(offset, length int) {
	p.t.Helper()
	p.must(p.qp.PostRecv(uint64(offset), p.region.Segment(offset, length)))
}

// cut splits data into packets. The opcodes are for first, middle, last and only; the last one asks.
func cut(head packet, opcodes [4]byte, data []byte) (packets []packet) {
	count := max(1, (len(data)+mtu-1)/mtu)
	for i := range count {
		k := head
		k.op, k.psn, k.payload = opcodes[1], (head.psn+uint32(i))&psnMask, data[i*mtu:min(len(data), (i+1)*mtu)]
		packets = append(packets, k)
	}
	packets[0].op, packets[count-1].op, packets[count-1].ask = opcodes[0], opcodes[2], true
	if count == 1 {
		packets[0].op = opcodes[3]
	}
	return packets
}

func (p *peer) write(psn uint32, offset int, data []byte) []packet {
	head := packet{psn: psn, addr: base + uint64(offset), rkey: p.region.Key, length: uint32(len(data))}
	return cut(head, [4]byte{writeFirst, writeMiddle, writeLast, writeOnly}, data)
}

func (p *peer) read(psn uint32, offset, length int) packet {
	return packet{op: readRequest, psn: psn, addr: base + uint64(offset), rkey: p.region.Key, length: uint32(length)}
}

func (p *peer) add(psn uint32, offset int, amount uint64) packet {
	return packet{op: fetchAdd, psn: psn, addr: base + uint64(offset), rkey: p.region.Key, swap: amount}
}

func message(psn uint32, data []byte) []packet {
	return cut(packet{psn: psn}, [4]byte{sendFirst, sendMiddle, sendLast, sendOnly}, data)
}

func response(psn uint32, data []byte) []packet {
	return cut(packet{psn: psn, syndrome: ack}, [4]byte{readFirst, readMiddle, readLast, readOnly}, data)
}

func reply(syndrome byte, psn uint32) packet {
	return packet{op: acknowledge, syndrome: syndrome, psn: psn & psnMask}
}

// expect compares opcodes, PSNs and payloads, and the syndromes of acknowledgements.
func (p *peer) expect(got []packet, want ...packet) {
	p.t.Helper()
	if !slices.EqualFunc(got, want, func(g, w packet) bool {
		return g.op == w.op && g.psn == w.psn && bytes.Equal(g.payload, w.payload) && (g.op != acknowledge || g.syndrome == w.syndrome)
	}) {
		p.t.Fatalf("the device sent\n%v, want\n%v", got, want)
	}
}

// expectCompletions takes all the completions, which must have these statuses.
func (p *peer) expectCompletions(want ...queue.Status) []queue.Completion {
	p.t.Helper()
	all := make([]queue.Completion, p.cq.Depth())
	all = all[:p.cq.Poll(all)]
	if !slices.EqualFunc(all, want, func(c queue.Completion, s queue.Status) bool { return c.Status == s }) {
		p.t.Fatalf("the completions are %+v, want %v", all, want)
	}
	return all
}

// expectMemory checks that data is at the offset, and that no other byte has changed since the last check.
func (p *peer) expectMemory(offset int, data []byte) {
	p.t.Helper()
	copy(p.pristine[guard+offset:], data)
	for i := range p.arena {
		if p.arena[i] != p.pristine[i] {
			p.t.Fatalf("byte %d of the region is %#02x, want %#02x", i-guard, p.arena[i], p.pristine[i])
		}
	}
}

func (p *peer) expectEvent(kind rdma.EventKind) rdma.Event {
	p.t.Helper()
	if len(p.device.Events()) == 0 {
		p.t.Fatalf("no event, want %v", kind)
	}
	event := <-p.device.Events()
	equal(p.t, "the event", event.Kind, kind)
	return event
}

func (p *peer) expectState(want queue.State) {
	p.t.Helper()
	equal(p.t, "the state", p.qp.State(), want)
}

func (p *peer) counters() rdma.Counters {
	p.t.Helper()
	status, err := p.device.Status()
	p.must(err)
	return status.Counters
}

// counts returns the counters by their published names.
func (p *peer) counts() (counts map[string]uint64) {
	p.t.Helper()
	text, err := json.Marshal(p.counters())
	p.must(err)
	p.must(json.Unmarshal(text, &counts))
	return counts
}

// expectOnlyCount checks that one counter is 1, and that all others but those of traffic are zero.
func (p *peer) expectOnlyCount(name string) {
	p.t.Helper()
	counts := p.counts()
	maps.DeleteFunc(counts, func(name string, n uint64) bool { return n == 0 || name[1:3] == "x_" })
	if !maps.Equal(counts, map[string]uint64{name: 1}) {
		p.t.Fatalf("the counters are %v, want only %s", counts, name)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func (p *peer) newDomain() rdma.Domain {
	pd, err := p.device.NewDomain()
	if err != nil {
		p.t.Fatal(err)
	}
	return pd
}
