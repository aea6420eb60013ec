package paths

import (
	"cmp"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
)

var (
	firstSeed   = flag.Uint64("seed", 1, "the seed of loss, jitter and the hosts' timing")
	series      = flag.Duration("series", 0, "print the traffic at this interval of virtual time, such as 5ms")
	showPackets = flag.Bool("packets", false, "print each packet and its fate")
)

// maxOffered ends a run that has collapsed: it is how many times the bottleneck's capacity may be sent to it.
const maxOffered = 4

// scenario is one run. Host A makes the requests and host B answers, unless a load says otherwise.
type scenario struct {
	path   path
	strict [2]bool // each host's GoBackN
	loads  []load
	// It ends after this long, or when no request is left. Rates leave out the warm-up.
	lasts, warmUp time.Duration
	cubic         bool // from A to B
	cubicAfter    time.Duration
	maxBytes      int    // that a host may send, in place of maxOffered
	variation     uint64 // of the seed
}

type world struct {
	scenario
	seed     uint64
	now      clock.Instant
	hosts    [2]*host
	streams  []*stream
	tcp      *cubic
	sinkUsed int

	wrong     int // messages
	collapsed bool
}

func (s scenario) run(t *testing.T) result {
	t.Helper()
	w := &world{scenario: s, seed: *firstSeed<<8 + s.variation}
	for i := range w.hosts {
		w.hosts[i] = newHost(w, i, s.strict[i])
		defer w.hosts[i].device.Close()
	}
	a, b := w.hosts[0].port, w.hosts[1].port
	a.peer, b.peer, w.tcp = b, a, newCubic(a.out, clock.Never)
	if s.cubic {
		w.tcp.startAt = w.now.Add(s.cubicAfter)
	}
	for _, l := range s.loads {
		w.streams = append(w.streams, newStream(w, l))
	}
	var from sample
	if w.runAndShow(clock.Instant(s.warmUp)); !w.over() {
		from = w.sample()
	}
	w.runAndShow(clock.Instant(s.lasts))
	for _, stream := range w.streams {
		stream.finish(w.now)
	}
	if w.wrong > 0 {
		t.Errorf("%d messages have the wrong data", w.wrong)
	}
	return w.resultSince(from)
}

func (w *world) over() bool {
	hasWork := func(s *stream) bool { return s.outstanding > 0 || s.startAt != clock.Never }
	return w.collapsed || !w.cubic && !slices.ContainsFunc(w.streams, hasWork)
}

func (w *world) runUntil(end clock.Instant) {
	a, b := w.hosts[0], w.hosts[1]
	limit := cmp.Or(w.maxBytes, int(maxOffered*w.lasts.Seconds()*w.path.rate/8))
	for !w.over() {
		dueA, dueB, dueTCP := a.due(), b.due(), w.tcp.due()
		next := min(dueA, dueB, dueTCP, end)
		w.now = max(w.now, next)
		switch next {
		case end:
			return
		case dueA:
			a.step(w.now)
		case dueB:
			b.step(w.now)
		default:
			w.tcp.step(w.now)
		}
		w.collapsed = max(a.port.out.offered, b.port.out.offered) > limit
	}
}

func (w *world) runAndShow(end clock.Instant) {
	for *series > 0 && w.now < end && !w.over() {
		from := w.sample()
		w.runUntil(min(w.now.Add(*series), end))
		r := w.resultSince(from)
		fmt.Printf("%9.3f ms  %7.1f Mbit/s  CUBIC %6.1f  queues %4d %4d KiB  sent %5d  again %5d  dropped %5d  time-outs %3d  cuts %2d\n",
			milliseconds(w.now), r.rate()/1e6, r.cubicRate/1e6, w.hosts[0].port.out.backlog(w.now)>>10, w.hosts[1].port.out.backlog(w.now)>>10,
			r.sent-from.sent, r.again-from.again, r.overflows-from.overflows, r.timeouts-from.timeouts, r.cuts-from.cuts)
	}
	w.runUntil(end)
}

func milliseconds(t clock.Instant) float64 { return float64(t) / float64(time.Millisecond) }

func (w *world) trace(format string, args ...any) {
	if *showPackets {
		fmt.Printf("%9.3f ms  %s\n", milliseconds(w.now), fmt.Sprintf(format, args...))
	}
}

func (w *world) tracePacket(from string, p *bth.Packet, again bool, arrives clock.Instant, what fate) {
	line := fmt.Sprintf("%s to %#06x  PSN %8d  %v", from, uint32(p.DestQP()), p.PSN(), p.Opcode())
	if p.Opcode() == bth.ReadRequest {
		line += fmt.Sprintf(" of %d", p.RETH().Length)
	}
	if p.Opcode() == bth.Acknowledge {
		line += fmt.Sprintf(" syndrome %#x", uint8(p.AETH().Syndrome))
	}
	if p.AckReq() {
		line += ", AckReq"
	}
	if again {
		line += ", again"
	}
	if what == carried {
		w.trace("%s: arrives at %.3f", line, milliseconds(arrives))
	} else {
		w.trace("%s: %s", line, what)
	}
}
