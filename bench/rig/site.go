package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/roced/roced/internal/netlab"
)

// layout says where the two ends of an unmodified program run.
type layout string

const (
	oneHost  layout = "one host"
	twoHosts layout = "two hosts"
)

// site is a layout's hosts, the client's first. On one host both entries are the same.
type site struct {
	hosts     [2]*netlab.Host
	addresses [2]string
	daemons   [2]daemon
}

// onSites runs f at each link MTU that matters to the layout, with no daemon attached.
func onSites[T any](r *rig, l layout, f func(site) (T, error)) (results []T, _ error) {
	linkMTUs := r.LinkMTU
	if l == oneHost { // traffic to the host's own address takes the loopback interface
		linkMTUs = linkMTUs[:1]
	}
	for _, mtu := range linkMTUs {
		result, err := onWire(mtu, func(hosts [2]*netlab.Host) (T, error) {
			s := site{hosts: hosts, addresses: [2]string{addresses[0].String(), addresses[1].String()}}
			if l == oneHost {
				s.hosts[0], s.addresses[0] = s.hosts[1], s.addresses[1]
			}
			return f(s)
		})
		if err != nil {
			return nil, err
		}
		if len(linkMTUs) > 1 {
			progress("  link MTU %d: %.3g", mtu, result)
		}
		results = append(results, result)
	}
	return results, nil
}

// onServedSites is onSites with roced as a user gets it: the private daemon on one host, and a daemon with no
// settings but its interface on each of two.
func onServedSites[T any](r *rig, l layout, f func(site) (T, error)) ([]T, error) {
	return onSites(r, l, func(s site) (none T, err error) {
		if l == oneHost {
			if s.daemons[0], err = r.holdPrivateDaemon(s.hosts[0]); err != nil {
				return none, err
			}
			defer s.daemons[0].process.end()
			s.daemons[1] = s.daemons[0]
			return f(s)
		}
		for side, host := range s.hosts {
			if s.daemons[side], err = r.startDaemon(host, []string{"--interface", wireName}); err != nil {
				return none, err
			}
			defer s.daemons[side].end()
		}
		return f(s)
	})
}

// holdPrivateDaemon keeps roced run's own daemon alive until the returned process ends. The prefix may confine it.
func (r *rig) holdPrivateDaemon(host *netlab.Host, prefix ...string) (d daemon, err error) {
	underRoced := slices.Concat(prefix, []string{r.Roced, "run", "--memory", "--"})
	if d.process, err = start(host, append(underRoced, "sleep", "infinity")...); err != nil {
		return d, err
	}
	err = await("the private daemon", func() bool { return d.command() == "sleep" })
	if err != nil {
		d.process.end()
		return d, fmt.Errorf("%w: %s", err, &d.stderr)
	}
	socket, err := run(host, append(underRoced, "printenv", "ROCED_SOCKET")...)
	d.socket = strings.TrimSpace(string(socket))
	return d, err
}

// under returns the words that run a command on a daemon.
func (r *rig) under(d daemon, command ...string) []string {
	return append([]string{r.Roced, "run", "--socket", d.socket, "--"}, command...)
}

// best returns the least of times, and the greatest of rates.
func best(unit string, values []float64) float64 {
	if unit == microseconds {
		return slices.Min(values)
	}
	return slices.Max(values)
}

// atBest measures the best of a run's figures.
func atBest(name, unit string, run func() ([]float64, error)) measure {
	return measure{name, unit, func() (float64, error) {
		values, err := run()
		if err != nil {
			return 0, err
		}
		return best(unit, values), nil
	}}
}
