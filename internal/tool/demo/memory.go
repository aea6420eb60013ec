package demo

import (
	"context"
	"fmt"
	"net/netip"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/receive"
	"github.com/roced/roced/internal/tool/starter"
)

const memoryRing = 1 << 20

// InMemory runs both NICs in this process, which needs no rights at all. It prints where first.
func (d Demo) InMemory(ctx context.Context, where string) error {
	a, b := link.NewMemoryPair(memoryRing)
	sender, err := device.New(a, staticRoutes(daemonAddress), device.Config{})
	if err != nil {
		return err
	}
	defer sender.Close()
	receiver, err := device.New(b, staticRoutes(receiverAddress), device.Config{})
	if err != nil {
		return err
	}
	defer receiver.Close()
	fmt.Fprintf(d.Out, "network   %s\n", where)
	control := controlPort{connmgr.New(sender, connmgr.Config{MaxMessage: bth.MaxMessage}, zap.NewNop())}
	defer control.manager.Close()
	return d.transfer(ctx, receiver, func(*receive.Receiver) (*starter.Starter, error) {
		return starter.Over44(control, receiverAddress.Addr()), nil
	})
}

func staticRoutes(address netip.Prefix) route.Table {
	return route.Static(route.Port{
		Name: "memory", MAC: route.StaticMAC(address.Addr()), MTU: linkMTU, Up: true, Addresses: []netip.Prefix{address},
	})
}

// controlPort hands datagrams to the manager without a socket.
type controlPort struct{ manager *connmgr.Manager }

func (p controlPort) Write(payload []byte) (int, error) {
	p.manager.Deliver(receiverAddress.Addr(), daemonAddress.Addr(), payload)
	return len(payload), nil
}
