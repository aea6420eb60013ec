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

// follow keeps paths in step with the kernel. A lookup for a silent neighbour takes seconds, so each
// path has its own, and a newer change starts it afresh.
func (d *Device) follow(ctx context.Context) {
	var lookups sync.WaitGroup
	defer lookups.Wait()
	cancel := func() {}
	defer func() { cancel() }()
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.routes.Changes():
		}
		cancel()
		lookups.Wait()
		round, stop := context.WithCancel(ctx)
		cancel = stop

		port := d.routes.Port()
		var hops map[ends]route.Hop
		err := d.do(func() (err error) {
			err, hops = d.applyPort(port), d.hopsInUse()
			return err
		})
		if err != nil && !errors.Is(err, rdma.ErrClosed) {
			d.config.Log.Error("cannot take packets for the interface's new addresses", zap.Error(err))
		}
		for _, old := range hops {
			lookups.Go(func() {
				// With no answer the old hop stays: the link may come back before the retries run out.
				if hop, err := d.routes.Resolve(round, old.Source, old.Destination); err == nil && hop != old {
					_ = d.do(func() error { d.applyHop(hop); return nil })
				}
			})
		}
	}
}

func (d *Device) applyPort(port route.Port) error {
	old := d.port
	d.port, d.mtu = port, d.mtuWithin(port.MTU)
	if port.Up && !old.Up {
		d.report(rdma.Event{Kind: rdma.PortActive})
	} else if old.Up && !port.Up {
		d.report(rdma.Event{Kind: rdma.PortDown})
	}
	for _, e := range d.nic.Endpoints() {
		if path := e.Path(); path == nil {
			continue
		} else if source := path.Hop().Source; !port.Owns(source) {
			d.fail(e, fmt.Errorf("the local address %v was removed from %s", source, port.Name))
		} else {
			d.checkFit(e, d.mtu)
		}
	}
	if slices.Equal(old.Addresses, port.Addresses) {
		return nil
	}
	d.report(rdma.Event{Kind: rdma.AddressChange})
	return d.nic.SetAddresses(addressesOf(port))
}

func (d *Device) hopsInUse() map[ends]route.Hop {
	hops := map[ends]route.Hop{}
	for _, path := range d.nic.Handles() {
		hops[endsOf(path.Hop())] = path.Hop()
	}
	for _, e := range d.nic.Endpoints() {
		if e.Path() != nil && e.State() != queue.Error {
			hops[endsOf(e.Path().Hop())] = e.Path().Hop()
		}
	}
	return hops
}

func (d *Device) applyHop(hop route.Hop) {
	for _, path := range d.nic.Handles() {
		if endsOf(path.Hop()) == endsOf(hop) {
			d.nic.Reroute(path, hop)
		}
	}
	for _, e := range d.nic.Endpoints() {
		if path := e.Path(); path != nil && endsOf(path.Hop()) == endsOf(hop) {
			d.nic.Reroute(path, hop)
			d.checkFit(e, d.mtuWithin(hop.MTU))
		}
	}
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
