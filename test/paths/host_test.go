package paths

import (
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

const (
	stepTime, receiveTime       = time.Microsecond, 200 * time.Nanosecond // for a step, and for each packet that it takes
	leastLag, mostLag           = 10 * time.Microsecond, 50 * time.Microsecond
	leastStall, mostStall       = time.Millisecond, 3 * time.Millisecond
	leastStallGap, mostStallGap = 50 * time.Millisecond, 350 * time.Millisecond
)

// host is a device, its programs, and the time that they take.
type host struct {
	name    string
	addr    netip.Addr
	port    *port
	device  *device.Device
	random  *rand.Rand
	streams []*stream // those that it is the requester of

	freeAt  clock.Instant // the end of its last step or stall
	wakeAt  clock.Instant // when it has work, if no packet arrives
	lag     time.Duration // how long it takes to notice work; zero while it is busy
	stallAt clock.Instant
}

func newHost(w *world, index int, strict bool) *host {
	random := func(use uint64) *rand.Rand { return rand.New(rand.NewPCG(w.seed, 2*use+uint64(index))) }
	h := &host{name: string(rune('A' + index)), addr: netip.AddrFrom4([4]byte{192, 0, 2, byte(index + 1)}), random: random(0)}
	h.port = newPort(w, h.name, newChannel(w.path, random(1)))
	routes := route.Static(route.Port{
		Name: "sim", MAC: route.StaticMAC(h.addr), MTU: 1500, Up: true, Addresses: []netip.Prefix{netip.PrefixFrom(h.addr, 24)},
	})
	h.device = testenv.Must(device.NewStepped(h.port, routes, device.Config{Seed: h.random.Uint64() | 1, GoBackN: strict}))
	h.stallAt = clock.Never
	if !w.path.steady {
		h.stallAt = w.now.Add(between(h.random, leastStallGap, mostStallGap))
	}
	return h
}

// due returns the time of the next step.
func (h *host) due() clock.Instant {
	work := min(h.wakeAt, h.port.nextArrival())
	if work == clock.Never {
		return clock.Never
	}
	return max(h.freeAt, work.Add(h.lag))
}

func (h *host) step(now clock.Instant) {
	if now >= h.stallAt {
		h.freeAt = now.Add(between(h.random, leastStall, mostStall))
		h.stallAt = now.Add(between(h.random, leastStallGap, mostStallGap))
		h.port.world.trace("%s stalls for %v", h.name, h.freeAt.Sub(now))
		return
	}
	h.port.taken = 0
	busy := h.device.Step(now)
	h.wakeAt = h.device.Deadline()
	for _, s := range h.streams {
		busy = s.step(now) || busy
		h.wakeAt = min(h.wakeAt, s.startAt, s.quitAt)
	}
	h.freeAt = max(now.Add(stepTime+time.Duration(h.port.taken)*receiveTime), h.port.leftAt)
	if h.lag = 0; busy {
		h.wakeAt = now
	} else {
		h.lag = between(h.random, leastLag, mostLag)
	}
}

func (h *host) counters() rdma.Counters { return testenv.Must(h.device.Status()).Counters }
