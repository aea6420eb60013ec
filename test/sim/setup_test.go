package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

const (
	memorySize     = 32 << 20
	maxExtent      = 1 << 16
	guardSize      = 8
	localBase      = 0x7000_0000_0000
	maxSegments    = 3
	maxInline      = 320 // more than the smallest path MTU
	maxRequests    = 32  // in a connection
	maxConnections = 300
	// longMessage is more packets than a queue pair sends in one turn.
	longMessage = 64
	// completionsEach is room for all that one queue pair can complete in a step.
	completionsEach = 2 * maxRequests
	sharedReceive   = 1500 // the size of each buffer in a shared receive queue
	qkey            = 0x1234
	// Every so many seeds one is a crowd: a world of hundreds of queue pairs, which costs as much as hundreds of others.
	crowdEvery = 1000
)

var background = context.Background()

// extent is a range of a host's memory.
type extent struct{ at, length int }

type host struct {
	index  int
	strict bool // it is set to go-back-N
	addr   netip.Addr
	port   *port
	device *device.Device
	pd     rdma.Domain
	cq     rdma.CQ
	srq    rdma.SRQ
	shared *receiveQueue
	flows  map[uint32]*flow // those that it is the requester of, by QPN

	memory, model []byte // both end after the last extent's guard
	source        extent // what requests send; nothing writes to it
	writable      mr.Key // all memory, for local use
	readOnly      mr.Key

	// Its backings.
	gathered              int // bytes that have yet to land
	readStall, writeStall stall
	parked                []*flow
	refusedArrival        bool
}

// flow is one direction of a connection.
type flow struct {
	from, to  *host
	back      *flow
	qp        *rdma.QP // the requester
	transport bth.Transport
	mtu       int
	firstPSN  bth.PSN
	handle    uint32

	// The plan.
	requests   []*request
	packets    int
	receives   *receiveQueue // the responder's
	target     view          // the responder's memory that this flow alone reaches
	views      []view        // parts of the target that the responder has lent
	staleView  *view
	fastSource *view // part of the requester's source, under a fast region's key
	fastRegion mr.Key
	noFlush    bool // the responder's queue pair does not allow FLUSH
	doomed     *request

	// The run.
	posted       int
	postAt       clock.Instant
	pause        pause
	pauseAt      clock.Instant
	ackedAtFault uint64
	recentFaults int
	specimen     frame

	// What was seen.
	mistreated    bool
	heardFatalNak bool
	deliveries    []delivery
	completed     []queue.Completion
	received      []queue.Completion
	events        []rdma.EventKind // the responder's
}

func (f *flow) String() string {
	return fmt.Sprintf("%v %#x of host %d", f.transport, uint32(f.qp.Number()), f.from.index)
}

func (f *flow) usesSRQ() bool { return f.receives == f.to.shared }

func (f *flow) runsOutOfRNRRetries() bool {
	return f.doomed != nil && f.doomed.fate.status == queue.RNRRetryExceeded
}

type receive struct {
	extents  []extent
	segments []queue.Segment
	size     int
	used     bool
}

type receiveQueue struct {
	post     func(id uint64, segments ...queue.Segment) error
	receives []receive
	late     bool
	posted   int
	postAt   clock.Instant
}

func (h *host) flowFrom(qpn uint32) *flow {
	if f := h.flows[qpn]; f != nil {
		return f
	}
	panic(fmt.Sprintf("host %d has no queue pair %#x", h.index, qpn))
}

// allocate takes fresh memory, full of noise, with guard bytes after it.
func (w *world) allocate(h *host, length int) extent {
	e := extent{len(h.memory), length}
	noise := w.buffers.noise[w.random.IntN(maxExtent):][:length+guardSize]
	h.memory, h.model = append(h.memory, noise...), append(h.model, noise...)
	return e
}

func newWorld(seed uint64, b *buffers, tally map[string]int) *world {
	b.frames, b.packets = b.frames[:0], b.packets[:0]
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), buffers: b, tally: tally, deadAt: clock.Never}
	w.faultPercent, w.tightLink = pick(w, 0, 2, 5, 10, 20, 40), w.oneIn(4)
	if w.oneIn(30) {
		w.deadAt = w.now.Add(w.upTo(200 * time.Microsecond))
	}
	w.crowded, w.unmapped, w.connections = seed%crowdEvery == 0, w.oneIn(3), 1+w.random.IntN(3)
	if w.crowded {
		w.connections = maxConnections - w.random.IntN(maxConnections/2)
		tally["hundreds of queue pairs"]++
	}
	w.channel = w.drawChannel()
	family := pick(w, "IPv4", "IPv6")
	tally[family]++
	strictHosts, firstStrict := pick(w, 0, 0, 0, 1, 1, 2), w.random.IntN(2)
	tally[fmt.Sprint("strict hosts: ", strictHosts)]++
	for i := range w.hosts {
		addr := netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})
		if family == "IPv6" {
			addr = netip.AddrFrom16([16]byte{0x20, 0x01, 0x0D, 0xB8, 15: byte(i + 1)})
		}
		w.hosts[i] = w.newHost(i, addr, i^firstStrict < strictHosts)
	}
	w.hosts[0].port.peer, w.hosts[1].port.peer = w.hosts[1].port, w.hosts[0].port
	for range w.connections {
		w.addConnection()
	}
	w.active = slices.Clone(w.flows)
	if w.unmapped && w.oneIn(2) {
		w.allowStalls()
	}
	return w
}

// allowStalls lets backings be not ready. For arrivals, that is only where every sender tries again without limit.
func (w *world) allowStalls() {
	givesUp := func(f *flow) bool { return f.transport != bth.RC || f.runsOutOfRNRRetries() }
	for _, h := range w.hosts {
		h.readStall.left = maxReadStalls
		if !slices.ContainsFunc(w.flows, givesUp) {
			h.writeStall.left = maxWriteStalls
		}
	}
}

func (w *world) close() {
	for i, h := range w.hosts {
		w.buffers.inbound[i] = h.port.inbound
		testenv.Check(h.device.Close())
	}
}

func (w *world) newHost(index int, addr netip.Addr, strict bool) *host {
	b := w.buffers
	h := &host{index: index, strict: strict, addr: addr, flows: map[uint32]*flow{}, memory: b.memory[index][:0], model: b.model[index][:0]}
	h.port = &port{world: w, host: h, out: w.channel, inbound: b.inbound[index][:0], info: link.Info{Backend: "simulated", MaxFrame: link.MaxFrame}}
	if w.oneIn(2) {
		h.port.info.MaxTrain, h.port.info.MaxTrainPackets = pick(w, 9000, 65000), pick(w, 2, 5, 64)
	}
	routes := route.Static(route.Port{
		Name: "sim", MAC: route.StaticMAC(addr), MTU: 4200, Up: true, Addresses: []netip.Prefix{netip.PrefixFrom(addr, 24)},
	})
	config := device.Config{Seed: w.random.Uint64() | 1, Offload: pick(w, rdma.OffloadAuto, rdma.OffloadOn), GoBackN: strict}
	w.trace("host %d: go-back-N %v", index, strict)
	h.device = testenv.Must(device.NewStepped(h.port, routes, config))
	h.pd, h.cq = testenv.Must(h.device.NewDomain()), testenv.Must(h.device.CreateCQ(w.connections*completionsEach))
	h.writable = w.register(h, b.memory[index], localBase, mr.LocalWrite)
	h.readOnly = w.register(h, b.memory[index], localBase, mr.LocalRead)
	w.allocate(h, 0)
	h.source = w.allocate(h, 40<<10)
	return h
}

func (w *world) addConnection() {
	transport := pick(w, bth.RC, bth.RC, bth.RC, bth.RC, bth.UC, bth.UD)
	mtu := pick(w, 256, 256, 256, 512, 1024, 2048, 4096)
	w.tally[fmt.Sprint("path MTU ", mtu)]++
	if transport == bth.UD {
		mtu = int(bth.MaxMTU)
	}
	a := &flow{from: w.hosts[0], to: w.hosts[1], transport: transport, mtu: mtu}
	b := &flow{from: w.hosts[1], to: w.hosts[0], transport: transport, mtu: mtu, back: a}
	a.back = b
	w.flows = append(w.flows, a, b)
	w.open(a)
	w.open(b)
	w.plan(a, b)
	depths := [2]uint8{pick[uint8](w, 1, 2, 4, 16), pick[uint8](w, 1, 2, 4, 16)}
	w.connect(a, depths[0], depths[1])
	w.connect(b, depths[1], depths[0])
}

// open makes a flow's requester, which is also the responder of the flow back.
func (w *world) open(f *flow) {
	h := f.from
	config := rdma.QPConfig{
		Transport: f.transport, SendCQ: h.cq, SendDepth: pick(w, 1, 4, 16), ReceiveDepth: 2 * maxRequests,
		Segments: maxSegments, Inline: maxInline,
	}
	if f.transport == bth.RC && w.oneIn(3) {
		if h.srq == nil {
			h.srq = testenv.Must(h.pd.CreateSRQ(w.connections*(maxRequests+1), maxSegments))
			h.shared = &receiveQueue{post: h.srq.PostRecv, late: !w.crowded && w.oneIn(2)}
		}
		config.SRQ, config.ReceiveDepth, f.back.receives = h.srq, 0, h.shared
	}
	f.qp = testenv.Must(h.pd.CreateQP(config))
	h.flows[uint32(f.qp.Number())] = f
	if config.SRQ == nil {
		f.back.receives = &receiveQueue{post: f.qp.PostRecv, late: w.oneIn(3)}
	}
	if f.transport == bth.UD {
		f.handle = testenv.Must(h.pd.CreateAddressHandle(background, rdma.Address{Destination: f.to.addr})).Number
	}
	f.firstPSN = pick(w, bth.PSN(w.random.Uint32())&bth.MaxPSN, bth.MaxPSN-bth.PSN(w.random.IntN(20)))
	if f.noFlush, f.pauseAt = w.oneIn(4), clock.Never; w.oneIn(4) {
		f.pauseAt = w.now.Add(w.upTo(80 * time.Microsecond))
	}

	size := 3*f.mtu + 8
	if f.mtu == 256 && (w.crowded || w.oneIn(6)) { // a crowd must be able to fill a path
		size = 2 * longMessage * f.mtu
	}
	w.allocate(f.to, -len(f.to.memory)&7) // most targets are aligned, as a program's would be
	w.allocate(f.to, pick(w, 0, 0, 0, 3))
	e := w.allocate(f.to, size)
	start := pick(w, 0, 0x1000, -uint64(size))
	key := w.register(f.to, f.to.memory[e.at:][:size], start, mr.LocalWrite|mr.Remote|mr.WindowBind)
	f.target = view{extent: e, addr: start, key: key}
}

func (w *world) connect(f *flow, readDepth, serveDepth uint8) {
	a := rdma.Defaults()
	a.Address.Destination, a.RemoteQPN, a.QKey = f.to.addr, f.back.qp.Number(), qkey
	a.MTU, a.SendPSN, a.ReceivePSN = bth.MTU(f.mtu), f.firstPSN, f.back.firstPSN
	a.Timeout, a.RNRTimer = pick[uint8](w, 8, 10, 14), pick[uint8](w, 4, 7, 10)
	if w.channel.longestWay() > maxDelay/2 {
		a.Timeout = 14 // perftest's 67 ms; the others are shorter than some round trips
	}
	a.MaxRdAtomic, a.MaxDestRdAtomic = readDepth, serveDepth
	if f.back.noFlush {
		a.Access &^= mr.RemoteFlush
	}
	if f.runsOutOfRNRRetries() {
		a.RNRRetry, f.receives.late = uint8(w.random.IntN(rdma.RetryForever)), false
	}
	testenv.Check(f.qp.Connect(background, a))
}
