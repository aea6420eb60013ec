package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/rdma"
)

const perftestPort = 18515

// setting is a way through veth.
type setting struct {
	backend string
	offload string
	mtu     bth.MTU
}

func xdp(mtu bth.MTU) setting     { return setting{"xdp", "off", mtu} }
func trains(mtu bth.MTU) setting  { return setting{"packet", "on", mtu} }
func singles(mtu bth.MTU) setting { return setting{"packet", "off", mtu} }

// overUDP is the same setting on the udp backend.
func (s setting) overUDP() setting { return setting{"udp", s.offload, s.mtu} }

func (s setting) String() string {
	switch {
	case s.offload == "on":
		return fmt.Sprintf("`%s` trains, MTU %d", s.backend, s.mtu)
	case s.backend == "packet", s.backend == "udp":
		return fmt.Sprintf("`%s` singly, MTU %d", s.backend, s.mtu)
	}
	return fmt.Sprintf("`%s`, MTU %d", s.backend, s.mtu)
}

func (s setting) unpinnedFlags() []string {
	return []string{"--interface", wireName, "--backend", s.backend, "--offload", s.offload}
}

func (s setting) flags(side int) []string {
	return append(s.unpinnedFlags(), "--cpu", strconv.Itoa(cpus[side]))
}

type perftestReport struct {
	Bandwidth struct {
		Average float64 `json:"average_gbps"`
	}
	Latency struct {
		Median float64 `json:"median_us"`
		P99    float64 `json:"p99_us"`
	}
	Counters rdma.Counters
}

// perftest runs roced perftest against itself, and returns the client's report.
func (r *rig) perftest(s setting, arguments ...string) (report perftestReport, err error) {
	command := func(side int) []string { return slices.Concat(r.roced("perftest"), arguments, s.flags(side)) }
	out, err := onVeth(s.mtu, func(hosts [2]*netlab.Host) ([]byte, error) {
		return serverAndClient(hosts, perftestPort, command(1), append(command(0), "--json", addresses[1].String()))
	})
	if err == nil {
		err = json.Unmarshal(out, &report)
	}
	return report, err
}

func (r *rig) bandwidth(test string, s setting, size int) measure {
	name := fmt.Sprintf("`%s`, %v", test, s)
	if size != messageSize {
		name += fmt.Sprintf(", %d bytes", size)
	}
	return measure{name, gigabits, func() (float64, error) {
		report, err := r.perftest(s, test, "-s", strconv.Itoa(size), "-D", strconv.Itoa(r.Seconds))
		return report.Bandwidth.Average, err
	}}
}

// latency returns two measures of one run.
func (r *rig) latency(s setting) (median, p99 measure) {
	run := share(func() (perftestReport, error) { return r.perftest(s, "write_lat", "-s", "16", "-n", "20000") })
	name := fmt.Sprintf("`write_lat`, `%s`, 16 bytes", s.backend)
	return measure{name, microseconds, run.figure(func(report perftestReport) float64 { return report.Latency.Median })},
		measure{name + ", p99", microseconds, run.figure(func(report perftestReport) float64 { return report.Latency.P99 })}
}
