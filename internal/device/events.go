package device

import (
	"context"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/rdma"
)

// logBacklog is how many events wait for the log, which bounds their rate.
const logBacklog = 16

// Events delivers what no completion reports, but nothing about another tenant's objects.
func (d *Device) Events() <-chan rdma.Event { return d.events }

// report never blocks, since it runs on the loop.
func (d *Device) report(event rdma.Event) {
	d.tellTenants(event)
	if event.Err != nil || event.Kind == rdma.PortActive || event.Kind == rdma.PortDown {
		rdma.Offer(d.toLog, event)
	}
}

func (d *Device) enqueue(event rdma.Event) {
	if lost := d.events.Push(event); lost {
		d.lostEvents++
	}
}

func (d *Device) logEvents(ctx context.Context) {
	log := func(event rdma.Event) {
		switch {
		case event.Err == nil:
			d.config.Log.Info(event.Kind.String())
		case event.Kind == rdma.CQError:
			d.config.Log.Warn(event.Kind.String(), zap.Error(event.Err))
		default:
			d.config.Log.Warn(event.Kind.String(), zap.Uint32("qpn", event.Number), zap.Error(event.Err))
		}
	}
	for {
		select {
		case event := <-d.toLog:
			log(event)
		case <-ctx.Done():
			for range len(d.toLog) { // a command's last event is often why it ends
				log(<-d.toLog)
			}
			return
		}
	}
}
