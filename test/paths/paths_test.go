package paths

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/queue"
)

const (
	kib, mib = 1 << 10, 1 << 20
	lan      = 5 * time.Microsecond
	// toFail is longer than the 8 time-outs that end a queue pair.
	toFail = 700 * time.Millisecond
)

var (
	port100M = path{name: "100M-128K", rate: 100e6, buffer: 128 * kib, delay: lan}
	port1G   = path{name: "1G-128K", rate: 1e9, buffer: 128 * kib, delay: lan}
	ports    = []path{
		port100M, {name: "100M-1M", rate: 100e6, buffer: mib, delay: lan},
		port1G, {name: "1G-1M", rate: 1e9, buffer: mib, delay: lan},
	}
	slowPorts = []path{
		{name: "2M-32K", rate: 2e6, buffer: 32 * kib, delay: lan},
		{name: "2M-128K", rate: 2e6, buffer: 128 * kib, delay: lan},
	}
	open = path{name: "10G", rate: hostRate, buffer: mib, delay: lan, steady: true}

	lossy1     = path{name: "1ms-1%", rate: 1e9, buffer: mib, delay: 500 * time.Microsecond, loss: 0.01}
	lossy5     = path{name: "1ms-5%", rate: 1e9, buffer: mib, delay: 500 * time.Microsecond, loss: 0.05}
	reordering = path{name: "4ms-reordering", rate: 1e9, buffer: mib, delay: 2 * time.Millisecond, jitter: 500 * time.Microsecond}
	long       = path{name: "20ms-1%", rate: 1e9, buffer: mib, delay: 10 * time.Millisecond, loss: 0.01}

	opNames = map[queue.Op]string{queue.OpWrite: "write", queue.OpSend: "send", queue.OpRead: "read"}
	allOps  = []queue.Op{queue.OpWrite, queue.OpSend, queue.OpRead}
	rdmaOps = []queue.Op{queue.OpWrite, queue.OpRead}
)

// disturbs reports whether the path makes gaps that no sender can avoid.
func (p path) disturbs() bool { return p.loss > 0 || p.jitter > 0 }

func (p path) at(rate float64) path {
	p.name, p.rate = fmt.Sprintf("%s-%.0fM", p.name, rate/1e6), rate
	return p
}

func (p path) timeFor(bytes int) time.Duration { return timeFor(bytes, p.rate) }

// busy keeps queue pairs supplied with 64 KiB messages.
func busy(op queue.Op, qps int) load {
	return load{op: op, qps: qps, size: 64 * kib, depth: max(2, 128/qps)}
}

func sustained(p path, lasts time.Duration, loads ...load) scenario {
	return scenario{path: p, loads: loads, lasts: lasts, warmUp: lasts / 5}
}

func TestPort(t *testing.T) {
	for _, p := range ports {
		for _, qps := range []int{1, 64, 1000} {
			for _, op := range allOps {
				if op == queue.OpSend && qps != 64 {
					continue
				}
				lasts := p.timeFor(24 * mib)
				if qps == 1000 {
					lasts = max(lasts, toFail)
				}
				withEachPeer(t, fmt.Sprintf("%s/%dqp/%s", p.name, qps, opNames[op]), func(r *row) string {
					got := r.run(sustained(p, lasts, busy(op, qps)))
					r.wantShare(got, 0.85, 0.6)
					return got.String()
				})
			}
		}
	}
}

func TestSlowPort(t *testing.T) {
	for _, p := range slowPorts {
		for _, qps := range []int{1, 64} {
			for _, op := range rdmaOps {
				withEachPeer(t, fmt.Sprintf("%s/%dqp/%s", p.name, qps, opNames[op]), func(r *row) string {
					r.waste = 0.4 // of the first second, before a round trip is known
					got := r.run(sustained(p, 15*time.Second, busy(op, qps)))
					r.wantShare(got, 0.85, 0.6)
					return got.String()
				})
			}
		}
	}
}

// Such a buffer fills without a delay that could be measured.
func TestShallowPort(t *testing.T) {
	for _, p := range []path{{name: "1G-16K", rate: 1e9, buffer: 16 * kib, delay: lan}, {name: "5G-64K", rate: 5e9, buffer: 64 * kib, delay: lan}} {
		for _, qps := range []int{1, 64} {
			for _, op := range rdmaOps {
				withEachPeer(t, fmt.Sprintf("%s/%dqp/%s", p.name, qps, opNames[op]), func(r *row) string {
					r.waste = 0.6
					got := r.run(sustained(p, p.timeFor(24*mib), busy(op, qps)))
					r.wantShare(got, 0.6, 0.5)
					return got.String()
				})
			}
		}
	}
}

func TestOpenPath(t *testing.T) {
	for _, qps := range []int{1, 64} {
		for _, op := range rdmaOps {
			withEachPeer(t, fmt.Sprintf("%dqp/%s", qps, opNames[op]), func(r *row) string {
				got := r.run(sustained(open, 30*time.Millisecond, busy(op, qps)))
				r.wantShare(got, 0.9, 0.9)
				r.want(got.again == 0, "nothing sent again")
				return got.String()
			})
		}
	}
}

// transfer moves one message, with several seeds if it is short, and returns the median run.
func (r *row) transfer(p path, op queue.Op, size int) result {
	s := scenario{path: p, loads: []load{{op: op, qps: 1, size: size, depth: 1, once: true}}, lasts: 3*p.timeFor(size) + time.Second}
	s.maxBytes = 2*size + 36*mib // room for all the waste that a row may have
	if p.disturbs() {
		s.lasts = 10*p.timeFor(size) + 2*time.Second
	}
	runs := make([]result, 1)
	if size < maxMessage {
		runs = make([]result, 3)
	}
	for i := range runs {
		s.variation = uint64(i)
		runs[i] = r.run(s)
		r.want(runs[i].finished || p.disturbs() && !r.selective(), "the %s finished", opNames[op])
	}
	slices.SortFunc(runs, func(a, b result) int { return int(a.took - b.took) })
	return runs[len(runs)/2]
}

func TestLongRead(t *testing.T) {
	for _, p := range append([]path{lossy1, lossy5, reordering, long}, ports...) {
		compare := func(size int) func(*row) string {
			return func(r *row) string {
				if size < maxMessage && r.selective() && p.loss == 0 {
					r.waste = 0.6 // the first window to overflow the port is much of a short message
				}
				write, read := r.transfer(p, queue.OpWrite, size), r.transfer(p, queue.OpRead, size)
				ratio := write.rate() / read.rate()
				r.want(ratio <= 1.25 || !r.selective() && (p.disturbs() || ratio <= 2), "about the WRITE's time")
				return fmt.Sprintf("%v  %.2f times the WRITE's %v", read, ratio, write.took.Round(time.Millisecond))
			}
		}
		withEachPeer(t, p.name+"/4MiB", compare(4*mib))
		runRow(t, p.name+"/64MiB/selective", [2]bool{}, compare(64*mib))
	}
}

// A card asks for all of a READ at once, and goes back N as a sender.
func TestCard(t *testing.T) {
	card := [2]bool{true, false}
	for _, p := range ports {
		runRow(t, p.name+"/4MiB/read", card, func(r *row) string {
			r.waste = 0.7 // all of it has left before the first loss is heard of
			got := r.transfer(p, queue.OpRead, 4*mib)
			r.wantShare(got, 0.5, 0.5)
			return got.String()
		})
		for _, op := range rdmaOps {
			runRow(t, p.name+"/16qp/"+opNames[op], card, func(r *row) string {
				if op == queue.OpRead {
					r.waste = 0.6
				}
				got := r.run(sustained(p, p.timeFor(24*mib), load{op: op, qps: 16, size: mib, depth: 4}))
				r.wantShare(got, 0.5, 0.5)
				return got.String()
			})
		}
	}
}

func TestBesideCubic(t *testing.T) {
	for _, p := range ports {
		for _, first := range []string{"cubic", "roce"} {
			withEachPeer(t, p.name+"/"+first+"-first", func(r *row) string {
				s := sustained(p, p.timeFor(16*mib+80*p.buffer), busy(queue.OpWrite, 1))
				if s.cubic = true; first == "cubic" {
					s.loads[0].after = s.warmUp / 2
				} else {
					s.cubicAfter = s.warmUp / 2
				}
				r.waste = 0.2 // one that joins a full queue takes it for the path's length at first
				got := r.run(s)
				r.wantShare(got, 0.25, 0.05)
				r.want(got.cubicRate >= p.tcpRate()/4, "a quarter for CUBIC")
				return fmt.Sprintf("%v  CUBIC %.0f%%", got, 100*got.cubicRate/p.tcpRate())
			})
		}
	}
}

func TestLoss(t *testing.T) {
	for _, c := range []struct {
		path  path
		least float64
	}{{lossy1.at(100e6), 0.9}, {lossy5.at(100e6), 0.75}, {lossy1.at(300e6), 0.75}, {lossy5.at(300e6), 0.5}, {lossy1, 0.55}, {lossy5, 0.2}} {
		for _, op := range allOps {
			withEachPeer(t, c.path.name+"/"+opNames[op], func(r *row) string {
				s := sustained(c.path, c.path.timeFor(32*mib), load{op: op, qps: 1, size: 64 * kib, depth: 8})
				got := r.run(s)
				s.path.loss, s.lasts, s.warmUp = 0, s.lasts/4, s.warmUp/2
				ratio := got.rate() / r.run(s).rate()
				least := c.least
				if op == queue.OpRead { // one READ must not overtake another, so a stream of them goes back N
					least *= 0.5
				}
				r.want(ratio >= least || !r.selective(), "%.0f%% of the lossless rate", 100*least)
				return fmt.Sprintf("%v  %.0f%% of lossless", got, 100*ratio)
			})
		}
	}
}

// On the long path BBR is taken to fill the bottleneck. A queue pair has only 16 READs out, so that one is long.
func TestLongPath(t *testing.T) {
	for _, c := range []struct {
		path  path
		lasts time.Duration
		least float64
	}{{reordering, 500 * time.Millisecond, 0.5}, {long, 1500 * time.Millisecond, 0.25}} {
		for _, l := range []load{busy(queue.OpWrite, 1), busy(queue.OpWrite, 64), {op: queue.OpRead, qps: 1, size: 32 * mib, depth: 1}} {
			withEachPeer(t, fmt.Sprintf("%s/%dqp/%s", c.path.name, l.qps, opNames[l.op]), func(r *row) string {
				got := r.run(sustained(c.path, c.lasts, l))
				r.wantShare(got, c.least, 0)
				return got.String()
			})
		}
	}
}

func TestFairness(t *testing.T) {
	for _, p := range []path{port100M, port1G} {
		lasts := p.timeFor(40 * mib)
		for _, op := range rdmaOps {
			withEachPeer(t, p.name+"/qps/"+opNames[op], func(r *row) string {
				got := r.run(sustained(p, lasts, busy(op, 32)))
				slowest := slices.Min(got.rates[0]) / (got.rate() / 32)
				r.want(slowest >= 0.5, "half the mean for each QP")
				return fmt.Sprintf("%v  the slowest has %.0f%% of the mean", got, 100*slowest)
			})
			withEachPeer(t, p.name+"/clients/"+opNames[op], func(r *row) string {
				got := r.run(sustained(p, lasts, busy(op, 1), busy(op, 64)))
				part := sum(got.rates[0]) / got.rate()
				r.want(part >= 0.25 && part <= 0.75, "a quarter for each client")
				return fmt.Sprintf("%v  1 QP beside 64 has %.0f%%", got, 100*part)
			})
		}
	}
}

func TestLatency(t *testing.T) {
	probes := []load{
		{op: queue.OpWrite, qps: 1, size: 64, depth: 1},
		{op: queue.OpRead, qps: 1, size: 64, depth: 1},
		{op: queue.OpRead, qps: 1, size: 64, depth: 1, fromB: true},
	}
	dead := load{op: queue.OpWrite, qps: 3000, size: 64 * kib, depth: 1, once: true, dead: true}
	quitter := dead
	quitter.quitAfter = 100 * time.Millisecond
	for _, c := range []struct {
		name      string
		path      path
		neighbour load
		lasts     time.Duration
		quantile  float64 // a full port loses some of the small requests too
	}{
		{"2000-writing", open, load{op: queue.OpWrite, qps: 2000, size: 64 * kib, depth: 1}, 80 * time.Millisecond, 0.99},
		{"2000-writing", port1G, load{op: queue.OpWrite, qps: 2000, size: 64 * kib, depth: 1}, toFail / 2, 0.9},
		{"2000-reading", port1G, load{op: queue.OpRead, qps: 2000, size: 64 * kib, depth: 1}, toFail / 2, 0.9},
		{"3000-dead", open, dead, toFail, 0.99},
		{"3000-dead", port1G, dead, toFail, 0.9},
		{"3000-dead-then-closed", open, quitter, 2 * quitter.quitAfter, 0.99},
	} {
		c.path.steady, c.neighbour.after = true, 5*time.Millisecond
		withEachPeer(t, c.path.name+"/"+c.name, func(r *row) string {
			idle := r.run(scenario{path: c.path, loads: probes, lasts: c.neighbour.after})
			got := r.run(scenario{path: c.path, loads: append(slices.Clip(probes), c.neighbour), lasts: c.lasts})
			line := got.String()
			for i, name := range []string{"WRITE", "READ", "peer's READ"} {
				slow, limit := got.latency(i, c.quantile), max(10*idle.latency(i, 0.5), 2*time.Millisecond)
				r.want(slow <= limit, "a %s within %v", name, limit)
				line += fmt.Sprintf("  %s %v", name, slow.Round(10*time.Microsecond))
			}
			return line
		})
	}
}

func TestARunRepeatsExactly(t *testing.T) {
	s := sustained(lossy1, 100*time.Millisecond, busy(queue.OpWrite, 8), busy(queue.OpRead, 8))
	first, second := s.run(t), s.run(t)
	if !reflect.DeepEqual(first, second) {
		t.Errorf("one seed gave\n%v and\n%v", first, second)
	}
	if s.variation++; reflect.DeepEqual(first, s.run(t)) {
		t.Error("another seed gave the same run")
	}
}
