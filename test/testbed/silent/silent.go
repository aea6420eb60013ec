// Package silent is a daemon in the test's process, with a neighbour that answers when the test says so.
package silent

import (
	"context"
	"net/netip"
	"path/filepath"
	"testing"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/session"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
)

// Neighbour is the other host on the daemon's memory link.
var Neighbour = netip.MustParseAddr("192.0.2.2")

// Daemon serves sessions until the test ends.
type Daemon struct {
	route.Table
	Socket string
	// Awaited has a token for each lookup that waits, and Answer ends them.
	Awaited chan struct{}
	Answer  context.CancelFunc

	answered context.Context
}

// Start makes a daemon at 192.0.2.1.
func Start(t *testing.T) *Daemon {
	own := netip.MustParsePrefix("192.0.2.1/24")
	port := route.Port{Name: "mem", MAC: route.StaticMAC(own.Addr()), MTU: 4200, Up: true, Addresses: []netip.Prefix{own}}
	d := &Daemon{Table: route.Static(port), Socket: filepath.Join(t.TempDir(), "s"), Awaited: make(chan struct{}, 8)}
	d.answered, d.Answer = context.WithCancel(t.Context())
	wire, other := link.NewMemoryPair(0)
	nic, err := device.New(wire, d, device.Config{})
	if err != nil {
		t.Fatal(err)
	}
	calls, err := admin.Listen(d.Socket)
	if err != nil {
		t.Fatal(err)
	}
	calls.HandleSessions(session.New(nic, zap.NewNop()).Serve)
	done := make(chan struct{})
	go func() { calls.Serve(t.Context()); close(done) }()
	t.Cleanup(func() { <-done; nic.Close(); other.Close() })
	return d
}

// Resolve implements route.Table.
func (d *Daemon) Resolve(ctx context.Context, source, destination netip.Addr) (route.Hop, error) {
	if destination == Neighbour && d.answered.Err() == nil {
		if ctx.Err() == nil {
			d.Awaited <- struct{}{}
		}
		select {
		case <-d.answered.Done():
		case <-ctx.Done():
			return route.Hop{}, ctx.Err()
		}
	}
	return d.Table.Resolve(ctx, source, destination)
}
