package main

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/verbs"
)

const megabits, milliseconds = "Mbit/s", "ms"

func port(name string, megabits, buffer int) path {
	return path{name, netlab.Path{Bottleneck: netlab.Bottleneck{Megabits: megabits, Buffer: buffer}}}
}

func line(name string, roundTrip, jitter time.Duration, loss float64) path {
	return path{name, netlab.Path{Impairment: netlab.Impairment{Delay: roundTrip / 2, Jitter: jitter, Loss: loss}}}
}

var (
	ports = []path{
		port("100 Mbit/s, 128 KB", 100, 128<<10), port("100 Mbit/s, 1 MB", 100, 1<<20),
		port("1 Gbit/s, 128 KB", 1000, 128<<10), port("1 Gbit/s, 1 MB", 1000, 1<<20),
	}
	lossless   = line("1 ms, no loss", time.Millisecond, 0, 0)
	lossy      = []path{line("1 ms, 1% loss", time.Millisecond, 0, 0.01), line("1 ms, 5% loss", time.Millisecond, 0, 0.05)}
	reordering = line("4 ms, reordering", 4*time.Millisecond, 500*time.Microsecond, 0)
	distant    = line("20 ms, 1% loss", 20*time.Millisecond, 0, 0.01)
)

func (p path) label(work string) string { return fmt.Sprintf("path, %s, %s", p.name, work) }

func (r *rig) pathDuration() time.Duration { return 2 * r.duration() }

func writing(qps, depth int) load {
	return load{op: verbs.OpWrite, size: messageSize, qps: qps, depth: depth}
}

// pathRows show roced on networks with queues, delay, loss and reordering.
func (r *rig) pathRows() (rows []row) {
	const mostStreams = 128 // iperf3's limit
	for _, p := range ports {
		for _, qps := range []int{1, 64, 1000} {
			work := fmt.Sprint(qps, " QPs")
			if qps == 1 {
				work = "1 QP"
			}
			rows = append(rows, r.writeRows(p, work, writing(qps, 2), r.tcpAlone(p, "bbr", min(qps, mostStreams)))...)
		}
		rows = append(rows, r.besideCUBIC(p)...)
	}
	clean := r.writeRows(lossless, "8 deep", writing(1, 8), measure{})
	rows = append(rows, clean...)
	for _, p := range lossy {
		rows = append(rows, r.writeRows(p, "8 deep", writing(1, 8), clean[0].work)...)
	}
	for _, p := range []path{reordering, distant} {
		rows = append(rows, r.writeRows(p, "128 deep", writing(1, 128), r.tcpAlone(p, "bbr", 1))...)
	}
	for _, p := range slices.Concat(ports, []path{lossless}, lossy, []path{reordering, distant}) {
		for _, mebibytes := range []int{4, 64} {
			rows = append(rows, row{work: r.oneMessage(p, verbs.OpRead, mebibytes), baseline: r.oneMessage(p, verbs.OpWrite, mebibytes)})
		}
	}
	return append(rows, r.neighbourRows()...)
}

func (r *rig) tcpAlone(p path, congestion string, streams int) measure {
	return measure{fmt.Sprintf("TCP, %s, %d × %s", p.name, streams, strings.ToUpper(congestion)), megabits, func() (float64, error) {
		return onPath(p, func(s pathSite) (float64, error) {
			rate, err := r.tcp(s, congestion, streams)
			overflows, errCount := s.overflows()
			progress("  %d port overflows", overflows)
			return rate, errors.Join(err, errCount)
		})
	}}
}

// send runs a load that has a path to itself.
func (r *rig) send(p path, l load, limit time.Duration) (traffic, error) {
	return onServedPath(r, p, func(s pathSite) (traffic, error) {
		f, err := l.connect(s.daemons)
		if err != nil {
			return traffic{}, err
		}
		defer f.close()
		o, err := f.run(limit)
		if err != nil {
			return traffic{}, err
		}
		return s.account(o)
	})
}

// writeRows are three figures of one run, the rate first.
func (r *rig) writeRows(p path, work string, l load, baseline measure) []row {
	run := share(func() (traffic, error) { return r.send(p, l, r.pathDuration()) })
	name := p.label(work)
	return []row{
		{work: measure{name, megabits, run.figure(traffic.megabits)}, baseline: baseline},
		{work: measure{name + ", failed", "QPs", run.figure(func(t traffic) float64 { return float64(len(t.failed)) })}},
		{work: measure{name + ", sent again", "%", run.figure(traffic.sentAgain)}},
	}
}

var opNames = map[verbs.Op]string{verbs.OpWrite: "WRITE", verbs.OpRead: "READ"}

// oneMessage is infinite if the message fails, or is not finished in the time that it takes at 50 Mbit/s and a run more.
func (r *rig) oneMessage(p path, op verbs.Op, mebibytes int) measure {
	const slowest = 50e6
	l := load{op: op, size: mebibytes << 20, qps: 1, depth: 1, once: true}
	limit := r.pathDuration() + time.Duration(float64(8*l.size)/slowest*float64(time.Second))
	return measure{p.label(fmt.Sprintf("%s of %d MiB", opNames[op], mebibytes)), milliseconds, func() (float64, error) {
		t, err := r.send(p, l, limit)
		if err != nil || t.unfinished+len(t.failed) > 0 {
			return math.Inf(1), err
		}
		return t.latencies[0] / 1000, nil
	}}
}

// besideCUBIC compares each of two rivals with the stream alone. The stream has begun when the queue pair joins it.
func (r *rig) besideCUBIC(p path) []row {
	run := share(func() ([2]float64, error) {
		return onServedPath(r, p, func(s pathSite) (rates [2]float64, _ error) {
			f, err := writing(1, 32).connect(s.daemons)
			if err != nil {
				return rates, err
			}
			defer f.close()
			ended := make(chan error)
			go func() {
				var err error
				rates[1], err = r.tcp(s, "cubic", 1)
				ended <- err
			}()
			errStart := await("the TCP stream", func() bool {
				link, err := s.hosts[1].Netlink().LinkByName(wireName)
				return err == nil && link.Attrs().Statistics.RxBytes > messageSize
			})
			o, errRun := f.run(r.pathDuration())
			_, errAccount := s.account(o)
			err = errors.Join(<-ended, errStart, errRun, errAccount)
			rates[0] = o.megabits()
			return rates, err
		})
	})
	var rows []row
	for i, who := range []string{"the QP", "the stream"} {
		work := measure{p.label("beside CUBIC, " + who), megabits, run.figure(func(rates [2]float64) float64 { return rates[i] })}
		rows = append(rows, row{work: work, baseline: r.tcpAlone(p, "cubic", 1)})
	}
	return rows
}
