// Package metrics shows a daemon's status to Prometheus. Each counter keeps the name that roced status
// gives it, which is ConnectX's wherever the meaning is the same.
package metrics

import (
	"reflect"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/queue"
)

// Source is asked at each scrape.
type Source func() (api.Status, error)

// Describe sends nothing: the counters follow the status.
func (Source) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector. No label holds a peer's address or a QPN, so that peers cannot
// add series.
func (source Source) Collect(out chan<- prometheus.Metric) {
	s, err := source()
	if err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	e := emitter{out, prometheus.Labels{"interface": strings.ToValidUTF8(s.Interface, "?")}}
	e.gauge("info", "The daemon's version and backend.", 1, "version", s.Version, "backend", s.Backend, "mode", s.Mode)
	up := 0
	if s.Up {
		up = 1
	}
	e.gauge("port_up", "Whether the interface is up and has a carrier.", up)
	e.gauge("path_mtu_bytes", "The largest path MTU that a queue pair may use.", int(s.MTU))
	e.gauge("memory_regions", "Registered regions and windows.", s.Regions)
	e.gauge("unshared_memory_regions", "Regions of programs that are reached by system calls.", s.Unshared)
	for state, count := range s.ByState {
		e.gauge("queue_pairs", "Queue pairs in each state.", count, "state", queue.State(state).String())
	}
	e.counters("", s.Counters)

	e.counters("control_", s.Control.Counters)
	e.gauge("control_queued_starts", "Starts that wait behind a running transfer.", s.Control.Queued)
	e.gauge("control_open_qps", "Queue pairs that 64-byte requests hold open.", s.Control.OpenQPs)
	for reason, count := range s.Control.Refused {
		e.emit("control_refused_total", "Control datagrams that were not obeyed.", prometheus.CounterValue, float64(count), "reason", string(reason))
	}

	e.counters("cm_", s.CM.Counters)
	e.counters("perftest_", s.Perftest.Counters)
	e.gauge("perftest_clients", "Clients of the standing perftest target.", s.Perftest.Clients)
	e.gauge("perftest_memory_bytes", "What they hold of its memory limit.", int(s.Perftest.Memory))
	e.emit("capture_frames_lost_total", "Frames that ended captures had no room for.", prometheus.CounterValue, float64(s.CaptureFramesLost))
	e.emit("log_lines_dropped_total", "Log lines past the rate limit.", prometheus.CounterValue, float64(s.LogLinesDropped))
}

type emitter struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (e emitter) emit(name, help string, kind prometheus.ValueType, value float64, pairs ...string) {
	var names, values []string
	for i := 0; i < len(pairs); i += 2 {
		names, values = append(names, pairs[i]), append(values, pairs[i+1])
	}
	e.out <- prometheus.MustNewConstMetric(prometheus.NewDesc("roced_"+name, help, names, e.labels), kind, value, values...)
}

func (e emitter) gauge(name, help string, value int, pairs ...string) {
	e.emit(name, help, prometheus.GaugeValue, float64(value), pairs...)
}

func (e emitter) counters(prefix string, counters any) {
	for name, count := range ByName(counters) {
		e.emit(prefix+name+"_total", "The counter "+name+" of roced status.", prometheus.CounterValue, float64(count))
	}
}

// ByName returns a struct of counters by their JSON names.
func ByName(counters any) map[string]uint64 {
	named, value := map[string]uint64{}, reflect.ValueOf(counters)
	for _, field := range reflect.VisibleFields(value.Type()) {
		if name := field.Tag.Get("json"); name != "" {
			named[name] = value.FieldByIndex(field.Index).Uint()
		}
	}
	return named
}
