package perftest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
)

// Setup describes a test that is ready to run.
type Setup struct {
	Test string `json:"test"`
	// Role is "client" or "server".
	Role          string     `json:"role"`
	Connection    string     `json:"connection"`
	QPs           int        `json:"qps"`
	Bidirectional bool       `json:"bidirectional"`
	MTU           int        `json:"mtu"`
	Local         netip.Addr `json:"local"`
	Remote        netip.Addr `json:"remote"`
	PeerVersion   string     `json:"peer_version"`
	Backend       string     `json:"backend"`
	Mode          string     `json:"mode"`

	plan plan
}

// Reporter presents a test as it runs.
type Reporter interface {
	// Listening is called once a server can be connected to.
	Listening(protocol string, port uint16)
	// Begin is called before any Row.
	Begin(Setup)
	// Row presents one result. counters are the device's, and marshal to a JSON object.
	Row(result Result, counters any)
	// End returns the first error in writing the report.
	End() error
}

// output remembers the first error, so that a failing report cannot upset the peer's test.
type output struct {
	writer io.Writer
	err    error
}

func (o *output) Listening(string, uint16) {}
func (o *output) End() error               { return o.err }

func (o *output) printf(format string, arguments ...any) {
	if o.err == nil {
		_, o.err = fmt.Fprintf(o.writer, format, arguments...)
	}
}

// JSON returns a Reporter that writes one line for each result, with the set-up and the counters.
func JSON(w io.Writer) Reporter { return &jsonReport{output: output{writer: w}} }

type jsonReport struct {
	output
	setup Setup
}

func (r *jsonReport) Begin(setup Setup) { r.setup = setup }

func (r *jsonReport) Row(result Result, counters any) {
	if r.err == nil {
		r.err = json.NewEncoder(r.writer).Encode(struct {
			Setup
			Result
			Counters any `json:"counters"`
		}{r.setup, result, counters})
	}
}

// Figure returns a Reporter that writes one number for each result: its "bandwidth", "message_rate" or "latency".
func Figure(w io.Writer, test Test, figure string) (Reporter, error) {
	choices := []string{"bandwidth", "message_rate"}
	if test.Latency {
		choices = []string{"latency"}
	}
	if !slices.Contains(choices, figure) {
		return nil, fmt.Errorf("%v has no figure %q: give --output %s", test, figure, strings.Join(choices, " or "))
	}
	return &figureReport{output: output{writer: w}, messageRate: figure == "message_rate"}, nil
}

type figureReport struct {
	output
	messageRate, gbits bool
}

func (r *figureReport) Begin(setup Setup) { r.gbits = setup.plan.Gbits }

func (r *figureReport) Row(result Result, _ any) {
	switch b := result.Bandwidth; {
	case b != nil && r.messageRate:
		r.printf("%f\n", b.Mpps)
	case b != nil:
		r.printf("%f\n", inUnit(b.AverageGbps, r.gbits))
	case result.Latency != nil:
		r.printf("%f\n", result.Latency.Average)
	}
}

// Table returns a Reporter that writes perftest's own columns, which people's scripts parse.
func Table(w io.Writer) Reporter { return &tableReport{output: output{writer: w}} }

type tableReport struct {
	output
	plan  plan
	begun bool
}

var rule = strings.Repeat("-", 87)

func (r *tableReport) Listening(protocol string, port uint16) {
	r.printf("Waiting for a client on %s port %d\n", protocol, port)
}

func (r *tableReport) Begin(s Setup) {
	r.plan, r.begun = s.plan, true
	p := s.plan
	r.printf("%s\n", rule)
	setting := func(name string, value any) { r.printf(" %-16s: %v\n", name, value) }
	setting("Test", s.Test+" "+s.Role)
	setting("Backend", fmt.Sprintf("%s (%s)", s.Backend, s.Mode))
	setting("Connection type", s.Connection)
	setting("Number of qps", s.QPs)
	setting("Bidirectional", s.Bidirectional)
	setting("Mtu", fmt.Sprintf("%d[B]", s.MTU))
	if p.sends() && !p.Test.Latency {
		setting("TX depth", p.txDepth())
		setting("CQ Moderation", p.moderation())
	}
	if p.receives() {
		setting("RX depth", p.rxDepth())
	}
	if p.Test.Verb.fetches() {
		setting("Outstand reads", p.outstanding())
	}
	setting("Local address", s.Local)
	setting("Remote address", fmt.Sprintf("%v (perftest %s)", s.Remote, s.PeerVersion))
	r.printf("%s\n%s\n", rule, r.heading())
}

func (r *tableReport) heading() string {
	switch p := r.plan; {
	case !p.Test.Latency && p.Gbits:
		return " #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]"
	case !p.Test.Latency:
		return " #bytes     #iterations    BW peak[MiB/sec]    BW average[MiB/sec]   MsgRate[Mpps]"
	case !p.sends():
		return " The other end measures this test."
	case !p.counted():
		return " #bytes        #iterations       t_avg[usec]    tps average"
	}
	return " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]" +
		"   99% percentile[usec]   99.9% percentile[usec] "
}

func (r *tableReport) Row(result Result, _ any) {
	r.samples(result.Samples)
	switch l := result.Latency; {
	case result.Bandwidth != nil:
		r.bandwidth(result, result.Bandwidth)
		if r.plan.BothDirections && result.Sent != nil {
			r.printf(" Local results:\n")
			r.bandwidth(result, result.Sent)
			r.printf(" Remote results:\n")
			r.bandwidth(result, result.Received)
		}
	case l != nil && !r.plan.counted():
		r.printf(" %-13d %-17d %-14.2f %.2f\n", result.Size, result.Iterations, l.Average, l.PerSecond)
	case l != nil:
		r.printf(" %-7d %-13d %-14.2f %-12.2f %-18.2f %-14.2f %-15.2f %-22.2f %.2f\n",
			result.Size, result.Iterations, l.Min, l.Max, l.Median, l.Average, l.Deviation, l.P99, l.P999)
	}
	if result.Lost > 0 {
		r.printf(" Lost %d messages, which %v does not send again\n", result.Lost, r.plan.Connection)
	}
}

func (r *tableReport) bandwidth(result Result, b *Bandwidth) {
	r.printf(" %-10d %-14d %-19.2f %-21.2f %.6f\n",
		result.Size, result.Iterations, inUnit(b.PeakGbps, r.plan.Gbits), inUnit(b.AverageGbps, r.plan.Gbits), b.Mpps)
}

func (r *tableReport) samples(samples []float64) {
	if len(samples) == 0 {
		return
	}
	list := func(samples []float64) {
		r.printf("#, usec\n")
		for i, sample := range samples {
			r.printf("%d, %g\n", i+1, sample)
		}
	}
	if r.plan.UnsortedSamples {
		list(samples)
	}
	if r.plan.SortedSamples {
		list(slices.Sorted(slices.Values(samples)))
	}
	r.printf("%s\n%s\n", rule, r.heading())
}

func (r *tableReport) End() error {
	if r.begun {
		r.printf("%s\n", rule)
	}
	return r.err
}
