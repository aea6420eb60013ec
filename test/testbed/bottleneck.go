package testbed

import (
	"cmp"
	"flag"
	"time"

	"github.com/roced/roced/internal/netlab"
)

var bottleneckEverywhere = flag.Bool("bottleneck", false, "put a slow port with a small buffer into every network of two hosts")

// The port that the flag adds is slower than rxepeer, and holds half of its window.
const (
	commonMegabits = 400
	commonFrames   = 64
	deepBuffer     = 64 << 20 // holds all that a test sends without waiting
)

// processDeadline is longer through a bottleneck, where rxe as a sender has no congestion control, and spends
// most of its time waiting for time-outs.
func processDeadline() time.Duration {
	if *bottleneckEverywhere {
		return 10 * Deadline
	}
	return Deadline
}

// port returns the bottleneck that a network has towards each host, or the zero value.
func (o Options) port() netlab.Bottleneck {
	port := o.Bottleneck
	if port == (netlab.Bottleneck{}) && *bottleneckEverywhere {
		port = netlab.Bottleneck{Megabits: commonMegabits, Buffer: commonFrames * cmp.Or(o.MTU, 1500)}
		if o.Lossless {
			port.Buffer = deepBuffer
		}
	}
	return port
}

func (n *Network) connectThroughSwitch(a, b netlab.End, options Options) {
	t := n.A.t
	t.Helper()
	between, err := netlab.ConnectThrough(a, b, options.wire(), netlab.Path{Bottleneck: options.port()})
	must(t, err)
	t.Cleanup(func() { must(t, between.Close()) })
	n.between = between.Host
	options.setOffloads(t, a, b)
	for _, port := range netlab.SwitchPorts {
		options.setOffloads(t, netlab.End{Host: between.Host, Name: port})
	}
}

// Overflows returns how many packets the network's bottleneck has dropped. It must have one.
func (n *Network) Overflows() int {
	n.A.t.Helper()
	drops, err := n.between.Overflows()
	must(n.A.t, err)
	return drops
}
