package device

import (
	"context"

	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/roced/roced/internal/qp"
)

const (
	// MaxEvents is how many asynchronous events wait for a reader. Then the oldest goes, and is counted.
	MaxEvents       = 256
	loggedPerSecond = 4
)

// Events delivers what no completion reports, but nothing about another tenant's objects.
func (d *Device) Events() <-chan qp.Event { return d.events }

// report never blocks, since it runs on the loop.
func (d *Device) report(event qp.Event) {
	d.tellTenants(event)
	if event.Err != nil || event.Kind == qp.PortActive || event.Kind == qp.PortDown {
		select {
		case d.toLog <- event:
		default:
		}
	}
}

func (d *Device) enqueue(event qp.Event) {
	if len(d.events) == cap(d.events) {
		select {
		case <-d.events:
			d.lostEvents++
		default:
		}
	}
	d.events <- event
}

func (d *Device) logEvents(ctx context.Context) {
	limiter := rate.NewLimiter(loggedPerSecond, loggedPerSecond)
	log := func(event qp.Event) {
		switch {
		case !limiter.Allow():
		case event.Err == nil:
			d.config.Log.Info(event.Kind.String())
		case event.Kind == qp.CQError:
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
