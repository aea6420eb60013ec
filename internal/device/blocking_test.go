package device

import (
	"net/netip"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
)

func TestAPinnedLoopKeepsItsCPUOverAStuckCall(t *testing.T) {
	var allowed, want, got unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil || allowed.Count() < 2 {
		t.Skip("this test needs two CPUs")
	}
	cpu := 0
	for !allowed.IsSet(cpu) {
		cpu++
	}
	want.Set(cpu)
	l, _ := link.NewMemoryPair(1 << 20)
	port := route.Port{Name: "mem", MTU: 4200, Up: true, Addresses: []netip.Prefix{netip.MustParsePrefix("192.0.2.1/24")}}
	d, err := New(l, route.Static(port), Config{CPUs: []int{cpu}})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	release := make(chan struct{})
	defer close(release)
	err = d.do(func() error {
		d.blocking.Try(func() { <-release }, func() {})
		return unix.SchedGetaffinity(0, &got)
	})
	if err != nil || got != want {
		t.Errorf("the loop may run on %d CPUs (%v), want CPU %d alone", got.Count(), err, cpu)
	}
}
