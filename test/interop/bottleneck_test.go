//go:build interop

package interop

import (
	"fmt"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/test/testbed"
)

// narrowPort holds a quarter of rxe's window at path MTU 1024.
var narrowPort = netlab.Bottleneck{Megabits: 100, Buffer: 32 << 10}

// throughNarrowPort runs a test on each backend, with perftest's time-out and retry count at both ends.
func throughNarrowPort(t *testing.T, size int, test func(*pair)) {
	t.Helper()
	for i, backend := range backends {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			n := testbed.New(t, testbed.Options{Bottleneck: narrowPort})
			nic := n.A.OpenNIC(device.Config{Backend: backend}, size+2*guard)
			test(connectNIC(t, n, nic, bth.RC, i == 1, "timeout=14", "retry=7"))
		})
	}
}

// untilOverflow repeats some traffic until the port has dropped a packet of it, which a busy machine may put off.
func (p *pair) untilOverflow(traffic func()) {
	p.t.Helper()
	const tries = 20
	before := p.Overflows()
	for range tries {
		if traffic(); p.Overflows() > before {
			return
		}
	}
	p.t.Fatalf("the port dropped nothing in %d tries", tries)
}

func TestEveryRCOperationCrossesABottleneck(t *testing.T) {
	const length = 256<<10 + 1
	throughNarrowPort(t, length, func(p *pair) {
		p.atomics()
		p.untilOverflow(func() {
			for op := range ourOps {
				p.request(op, length)
				p.serve(op, length)
			}
		})
		equal(p.t, "the ICRC errors", p.nic.Counters().ICRCErrors+p.rxe.Close().ICRCErrors, 0)
	})
}

// A READ's responder has no window, so each request for the rest of a message may bring all of it.
func TestALongReadCrossesABottleneck(t *testing.T) {
	const length = 4 << 20
	for reader, read := range map[string]func(*pair, testbed.Operation, int){"roced": (*pair).request, "rxe": (*pair).serve} {
		t.Run(fmt.Sprint(reader, " reads"), func(t *testing.T) {
			t.Parallel()
			throughNarrowPort(t, length, func(p *pair) { read(p, testbed.Read, length) })
		})
	}
}
