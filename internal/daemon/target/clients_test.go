package target

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/route"
)

func TestMemoryIsBoundedAndAnIdleClientGivesWay(t *testing.T) {
	d, err := device.OpenLocal(device.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	target, host := New(d, nil, zap.NewNop()), netip.MustParseAddr("192.0.2.1")
	target.config = Config{Port: 1, Memory: 2 * MinCharge, Admits: func(route.Port, netip.Addr, netip.Addr) bool { return true }}
	first, second := target.add(host, host), target.add(host, host)
	if err := errors.Join(first.Reserve(1), first.Reserve(1)); err != nil || first.Reserve(1) == nil {
		t.Fatalf("the limit is not two least charges: %v", err)
	}
	first.activeAt = time.Time{}
	if _, err := second.tryReserve(MinCharge); err == nil || !errors.Is(context.Cause(first.ctx), errEvicted) {
		t.Fatalf("the second client got %v, and the first %v", err, context.Cause(first.ctx))
	}
	target.remove(first, errEvicted)
	target.remove(second, second.Reserve(2*MinCharge))
	if got, want := target.Status(), (Status{Port: 1, Counters: Counters{Connections: 2, Served: 1, Evicted: 1}}); got != want {
		t.Errorf("the status is %+v, want %+v", got, want)
	}
}
