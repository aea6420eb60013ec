package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/link/fault"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

const (
	messageSize = 64 << 10
	memoryRing  = 1 << 20
	warmUp      = 200 * time.Millisecond
)

// stream is WRITEs of 64 KiB between two devices in this process, for the cases that perftest has no
// flags for.
type stream struct {
	setting // whose backend may be "memory"
	busy    int
	idle    int
	loss    float64 // at each end, on arrival
	buffer  int     // unless zero, the limit of the udp backend's socket buffer
}

func noise(size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func same(sent, placed []byte) error {
	if !bytes.Equal(sent, placed) {
		return errors.New("the data that was placed differs from what was sent")
	}
	return nil
}

func (r *rig) stream(name string, s stream) measure {
	return measure{name, gigabits, func() (float64, error) {
		if s.backend == "memory" {
			var links [2]link.Link
			links[0], links[1] = link.NewMemoryPair(memoryRing)
			return s.run(r.duration(), func(i int) (*device.Device, error) { return openInMemory(links[i], i, rdma.Offload(s.offload)) })
		}
		return onVeth(s.mtu, func(hosts [2]*netlab.Host) (float64, error) {
			return s.run(r.duration(), func(i int) (*device.Device, error) {
				if s.backend == "udp" {
					return s.openUDP(hosts[i], i)
				}
				return r.openIn(hosts[i], s.backend, i)
			})
		})
	}}
}

func openInMemory(l link.Link, side int, offload rdma.Offload) (*device.Device, error) {
	port := route.Port{
		Name: wireName, MAC: route.StaticMAC(addresses[side]), MTU: linkMTU(bth.MaxMTU), Up: true,
		Addresses: []netip.Prefix{netip.PrefixFrom(addresses[side], 24)},
	}
	return device.New(l, route.Static(port), device.Config{Offload: offload, CPUs: cpus[side : side+1]})
}

func (r *rig) openIn(host *netlab.Host, backend string, side int) (d *device.Device, err error) {
	err = host.Do(func() (err error) {
		if r.UnitCapabilities {
			if err := limitThread(); err != nil {
				return fmt.Errorf("drop capabilities: %w", err)
			}
		}
		d, err = device.Open(device.Config{Interface: wireName, Backend: backend, CPUs: cpus[side : side+1]})
		return err
	})
	return d, err
}

func (s stream) openUDP(host *netlab.Host, side int) (d *device.Device, err error) {
	err = host.Do(func() error {
		l, err := link.Open(link.Config{Interface: wireName, Backend: s.backend, ReceiveBuffer: s.buffer})
		if err != nil {
			return err
		}
		routes, err := route.OpenForSocket(wireName)
		if err != nil {
			return errors.Join(err, l.Close())
		}
		d, err = device.New(l, routes, device.Config{Offload: rdma.Offload(s.offload), CPUs: cpus[side : side+1]})
		return err
	})
	return d, err
}

// end is one side's resources.
type end struct {
	region *rdma.Region
	cq     rdma.CQ
	qps    []*rdma.QP
}

// depth keeps more than a window posted on each queue pair.
const depth = 64

// registrar makes an end's region.
type registrar func(rdma.Domain) (*rdma.Region, error)

func registering(memory []byte) registrar {
	return func(pd rdma.Domain) (*rdma.Region, error) { return pd.Register(memory, writable) }
}

func newEnd(d rdma.Device, register registrar, qps, depth int) (e *end, err error) {
	e = &end{qps: make([]*rdma.QP, qps)}
	pd, err := d.NewDomain()
	if err != nil {
		return nil, err
	}
	if e.region, err = register(pd); err != nil {
		return nil, err
	}
	if e.cq, err = d.CreateCQ(qps * depth); err != nil {
		return nil, err
	}
	for i := range e.qps {
		if e.qps[i], err = pd.CreateQP(rdma.QPConfig{SendCQ: e.cq, SendDepth: depth, SignalAll: true}); err != nil {
			return nil, err
		}
	}
	return e, nil
}

func connect(q *rdma.QP, peer netip.Addr, remote bth.QPN, mtu bth.MTU) error {
	a := rdma.Defaults()
	a.Address.Destination, a.RemoteQPN, a.MTU = peer, remote, mtu
	return q.Connect(context.Background(), a)
}

func (s stream) run(duration time.Duration, open func(side int) (*device.Device, error)) (float64, error) {
	var ends [2]*end
	var devices [2]*device.Device
	sent, placed := noise(messageSize), make([]byte, messageSize)
	for i, memory := range [][]byte{sent, placed} {
		d, err := open(i)
		if err != nil {
			return 0, err
		}
		defer d.Close()
		devices[i] = d
		if ends[i], err = newEnd(d, registering(memory), s.busy+s.idle, depth); err != nil {
			return 0, err
		}
		if s.loss > 0 {
			rule := fault.Rule{Action: fault.Drop, Direction: fault.In, Probability: s.loss, Seed: uint64(i)}
			if _, err := fault.NewInjector(d).Add(rule); err != nil {
				return 0, err
			}
		}
	}
	for i, e := range ends {
		for n, q := range e.qps {
			if err := connect(q, addresses[1-i], ends[1-i].qps[n].Number(), s.mtu); err != nil {
				return 0, err
			}
		}
	}
	rate, err := s.write(devices[0], ends[0], ends[1].region, duration)
	if err != nil {
		return 0, err
	}
	status, err := devices[0].Status()
	if err == nil && s.loss > 0 && status.Counters.RetransmittedPackets == 0 {
		err = errors.New("nothing was lost")
	}
	return rate, errors.Join(err, ends[1].region.Close(), same(sent, placed))
}

// write keeps every busy queue full, and returns the rate of completions after the warm-up.
func (s stream) write(d *device.Device, from *end, to *rdma.Region, duration time.Duration) (float64, error) {
	segment := from.region.Segment(0, messageSize)
	post := func(n uint64) error {
		return from.qps[n].PostSend(&queue.Send{ID: n, Op: queue.OpWrite, RemoteAddr: to.Addr, RKey: to.Key}, segment)
	}
	for i := range s.busy * depth {
		if err := post(uint64(i % s.busy)); err != nil {
			return 0, err
		}
	}
	var completions [64]queue.Completion
	var counted uint64
	begin := clock.Now().Add(warmUp)
	err := d.Drive(context.Background(), func(now clock.Instant) (bool, error) {
		if now.Sub(begin) > duration {
			return true, nil
		}
		for _, c := range completions[:from.cq.Poll(completions[:])] {
			if c.Status != queue.Success {
				return false, fmt.Errorf("a WRITE failed: %v", c.Status)
			}
			if now >= begin {
				counted += messageSize
			}
			if err := post(c.ID); err != nil {
				return false, err
			}
		}
		return false, nil
	})
	return gigabitsOf(counted, duration), err
}

// idleQP measures the heap that a connected queue pair takes, with rings of one entry included.
func idleQP() measure {
	const qps = 10000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	return measure{"memory for an idle QP", "bytes", func() (float64, error) {
		d, err := openInMemory(link.NewMemoryLoop(memoryRing), 0, rdma.OffloadAuto)
		if err != nil {
			return 0, err
		}
		defer d.Close()
		before := heap()
		e, err := newEnd(d, registering(nil), qps, 1)
		if err != nil {
			return 0, err
		}
		for _, q := range e.qps {
			err = errors.Join(err, connect(q, addresses[1], q.Number(), bth.MaxMTU))
		}
		defer runtime.KeepAlive(e)
		return (heap() - before) / qps, err
	}}
}
