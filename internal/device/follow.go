package device

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// ends names a path by what never changes in it.
type ends struct{ source, destination netip.Addr }

func endsOf(hop route.Hop) ends { return ends{hop.Source, hop.Destination} }

func addressesOf(port route.Port) []netip.Addr {
	addresses := make([]netip.Addr, len(port.Addresses))
	for i, prefix := range port.Addresses {
		addresses[i] = prefix.Addr()
	}
	return addresses
}

// follow keeps paths in step with the kernel. A newer change starts the lookups afresh.
func (d *Device) follow(ctx context.Context) {
	var rerouting sync.WaitGroup
	defer rerouting.Wait()
	cancel := func() {}
	defer func() { cancel() }()
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.routes.Changes():
		}
		cancel()
		rerouting.Wait()
		round, stop := context.WithCancel(ctx)
		cancel = stop

		if err := d.applyPort(d.routes.Port()); err != nil && !errors.Is(err, rdma.ErrClosed) {
			d.config.Log.Error("cannot take packets for the interface's new addresses", zap.Error(err))
		}
		rerouting.Go(func() { d.reroute(round) })
	}
}

// applyPort takes the port's new state, and fails the queue pairs that it no longer serves.
func (d *Device) applyPort(port route.Port) error {
	var renumbered bool
	var claiming error
	if err := d.do(func() error {
		old := d.port
		d.port, d.mtu = port, d.mtuWithin(port.MTU)
		if port.Up && !old.Up {
			d.report(rdma.Event{Kind: rdma.PortActive})
		} else if old.Up && !port.Up {
			d.report(rdma.Event{Kind: rdma.PortDown})
		}
		if renumbered = !slices.Equal(old.Addresses, port.Addresses); renumbered {
			claiming = d.nic.SetAddresses(addressesOf(port))
		}
		return nil
	}); err != nil {
		return err
	}
	if err := d.walkQPs(d.checkPort); err != nil || !renumbered {
		return err
	}
	// This comes last, so that whoever hears it finds the queue pairs failed.
	return d.do(func() error { d.report(rdma.Event{Kind: rdma.AddressChange}); return claiming })
}

func (d *Device) checkPort(e *nic.Endpoint) {
	path := e.Path()
	if path == nil {
		return
	}
	if source := path.Hop().Source; d.port.Owns(source) {
		d.checkFit(e, d.mtu)
	} else {
		d.fail(e, fmt.Errorf("the local address %v was removed from %s", source, d.port.Name))
	}
}

// reroute looks up every hop in use. A lookup for a silent neighbour takes seconds, so each has its own goroutine.
// One walk at a time applies the answers that have come, since the loop would run many walks' pages in one step.
func (d *Device) reroute(ctx context.Context) {
	hops, err := d.hopsInUse()
	if err != nil {
		return
	}
	answers := make(chan route.Hop, len(hops))
	var lookups sync.WaitGroup
	for _, old := range hops {
		lookups.Go(func() {
			// With no answer the old hop stays: the link may come back before the retries run out.
			if hop, err := d.routes.Resolve(ctx, old.Source, old.Destination); err == nil && hop != old {
				answers <- hop
			}
		})
	}
	go func() { lookups.Wait(); close(answers) }()
	for hop := range answers {
		changed := map[ends]route.Hop{endsOf(hop): hop}
		for range len(answers) {
			hop = <-answers
			changed[endsOf(hop)] = hop
		}
		_ = d.applyHops(changed) // fails only on a closed device
	}
}

func (d *Device) hopsInUse() (map[ends]route.Hop, error) {
	hops := map[ends]route.Hop{}
	note := func(path *nic.Path) {
		hop := path.Hop()
		if other, seen := hops[endsOf(hop)]; seen && other != hop {
			// A path made since the change must not hide older ones. Every answer differs from this.
			hop = route.Hop{Source: hop.Source, Destination: hop.Destination}
		}
		hops[endsOf(hop)] = hop
	}
	if err := walk(d, d.handles.Visit, note); err != nil {
		return nil, err
	}
	return hops, d.walkQPs(func(e *nic.Endpoint) {
		if e.Path() != nil && e.State() != queue.Error {
			note(e.Path())
		}
	})
}

func (d *Device) applyHops(changed map[ends]route.Hop) error {
	if err := walk(d, d.handles.Visit, func(path *nic.Path) {
		if hop, ok := changed[endsOf(path.Hop())]; ok {
			d.nic.Reroute(path, hop)
		}
	}); err != nil {
		return err
	}
	return d.walkQPs(func(e *nic.Endpoint) {
		if e.Path() == nil {
			return
		}
		if hop, ok := changed[endsOf(e.Path().Hop())]; ok {
			d.nic.Reroute(e.Path(), hop)
			d.checkFit(e, d.mtuWithin(hop.MTU))
		}
	})
}

func (d *Device) checkFit(e *nic.Endpoint, fits bth.MTU) {
	if e.MTU() > fits {
		d.fail(e, fmt.Errorf("the MTU towards %v has shrunk and no longer carries path MTU %d: connect again with %d",
			e.Path().Hop().Destination, e.MTU(), fits))
	}
}

func (d *Device) fail(e *nic.Endpoint, cause error) {
	e.Fail(cause)
	d.nic.Review(e)
}
