package link_test

import (
	"net/netip"
	"testing"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/afxdp/model"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/link/mode"
)

// modelLink lets the model move a little between calls, and all that it can during a sleep.
type modelLink struct {
	link.Link
	world *model.World
}

func (l modelLink) Flush() bool {
	l.world.Step(3)
	return l.Link.Flush()
}

func (l modelLink) Receive(frames []link.Frame) int {
	l.world.Step(3)
	return l.Link.Receive(frames)
}

func (l modelLink) Wait(deadline clock.Instant) {
	l.world.Settle()
	l.Link.Wait(deadline)
}

func TestConformanceOnEachDriversModel(t *testing.T) {
	for seed, driver := range model.Working {
		t.Run(driver.Name, func(t *testing.T) {
			world, err := model.New(model.Config{Driver: driver, Seed: uint64(seed), Lossless: true})
			must(t, err)
			config := afxdp.Config{MTU: 1500, MaxQueues: model.MaxQueues, Chunks: 8192, Mode: mode.Copy, MaxFrame: link.MaxFrame}
			if driver.ZeroCopy {
				config.Mode = mode.ZeroCopy
			}
			open := func(port *model.Port) link.Link {
				device, err := afxdp.OpenOn(port, config)
				must(t, err)
				l, err := link.OnDevice(device)
				must(t, err)
				t.Cleanup(func() { must(t, l.Close()) })
				must(t, l.Claim([]netip.Addr{b4}))
				port.SetCarrier(true)
				return modelLink{l, world}
			}
			conform(t, open(world.A), open(world.B))
			must(t, world.Breach())
		})
	}
}
