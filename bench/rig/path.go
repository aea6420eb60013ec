package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/rdma"
)

// path is a way between two hosts, with link MTU 1500. The zero value is a veth pair.
type path struct {
	name string
	netlab.Path
}

// pathSite is a path that has been built, the sender's host first.
type pathSite struct {
	hosts   [2]*netlab.Host
	daemons [2]daemon
	between *netlab.Switch // nil on a veth pair
}

// onPath runs f on a new path with no daemons.
func onPath[T any](p path, f func(pathSite) (T, error)) (result T, err error) {
	if p.Path == (netlab.Path{}) {
		return onWire(1500, func(hosts [2]*netlab.Host) (T, error) { return f(pathSite{hosts: hosts}) })
	}
	if p.Impairment != (netlab.Impairment{}) {
		p.Impairment.Seed = rand.Uint64() // or every round would lose the same packets
	}
	return onHosts(func(hosts [2]*netlab.Host, ends [2]netlab.End) (result T, err error) {
		between, err := netlab.ConnectThrough(ends[0], ends[1], netlab.Wire{}, p.Path)
		if err != nil {
			return result, err
		}
		result, err = f(pathSite{hosts: hosts, between: between})
		return result, errors.Join(err, between.Close())
	})
}

// onServedPath is onPath with a new daemon in each host, which knows nothing of the path.
func onServedPath[T any](r *rig, p path, f func(pathSite) (T, error)) (T, error) {
	return onPath(p, func(s pathSite) (none T, err error) {
		for side, host := range s.hosts {
			if s.daemons[side], err = r.startDaemon(host, append([]string{"--interface", wireName}, r.Serve...)); err != nil {
				return none, err
			}
			defer s.daemons[side].end()
		}
		return f(s)
	})
}

func (s pathSite) overflows() (int, error) {
	if s.between == nil {
		return 0, nil
	}
	return s.between.Overflows()
}

// tcp returns the rate of some streams together, in Mbit/s.
func (r *rig) tcp(s pathSite, congestion string, streams int) (float64, error) {
	rate, err := r.iperf(s.hosts, "--time", strconv.Itoa(int(r.pathDuration().Seconds())),
		"--congestion", congestion, "--parallel", strconv.Itoa(streams))
	if err != nil {
		return 0, fmt.Errorf("TCP with %s: %w", congestion, err)
	}
	return 1000 * rate, nil
}

// traffic is a load's outcome, with the counters of the requester's daemon and the responder's.
type traffic struct {
	outcome
	counters [2]rdma.Counters
}

// sentAgain is the percentage of the requester's packets that were repeats.
func (t traffic) sentAgain() float64 {
	return 100 * float64(t.counters[0].RetransmittedPackets) / float64(max(1, t.counters[0].TxPackets))
}

// account reads the daemons' counters, and prints what explains a figure.
func (s pathSite) account(o outcome) (traffic, error) {
	t := traffic{outcome: o}
	for side, d := range s.daemons {
		status, err := d.status()
		if err != nil {
			return t, fmt.Errorf("%w: %s", err, &d.stderr)
		}
		t.counters[side] = status.Counters
	}
	overflows, err := s.overflows()
	near, far := t.counters[0], t.counters[1]
	progress("  %d KiB placed in %.3f s, %d messages unfinished; requester: %d packets, %d again, %d probes, %d NAKs, %d time-outs, %d cuts; "+
		"responder: %d packets; %d trains, %d refusals; %d port overflows",
		o.placed>>10, o.took.Seconds(), o.unfinished, near.TxPackets, near.RetransmittedPackets, near.Probes, near.PacketSeqErr,
		near.LocalAckTimeoutErr, near.WindowCuts, far.TxPackets, near.TxTrains+far.TxTrains, near.OffloadRefused+far.OffloadRefused, overflows)
	for _, cause := range o.failed {
		progress("  %d QPs FAILED, such as with: %v", len(o.failed), cause)
		break
	}
	return t, err
}
