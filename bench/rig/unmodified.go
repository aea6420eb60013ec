package main

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	iperfPort = 5201
	qperfPort = 19765

	megamessages = "million/s"
)

// reportColumns find each unit's figure in the line that perftest prints for a timed run. Its latency is the mean,
// as qperf's is.
var reportColumns = map[string]string{
	gigabits:     `(?m)^ \d+ +\d+ +[0-9.]+ +([0-9.]+)`,
	megamessages: `(?m)^ \d+ +\d+ +[0-9.]+ +[0-9.]+\s+([0-9.]+)`,
	microseconds: `(?m)^ \d+ +\d+ +([0-9.]+)`,
}

// unmodifiedRows compare Debian's perftest with TCP.
func (r *rig) unmodifiedRows() []row {
	rate := func(l layout, program string) row {
		return row{work: r.stockPerftest(l, gigabits, program), baseline: r.tcpRate(l)}
	}
	latency := func(l layout, program string) row {
		return row{work: r.stockPerftest(l, microseconds, program), baseline: r.tcpLatency(l)}
	}
	return []row{
		rate(oneHost, "ib_write_bw"), latency(oneHost, "ib_send_lat"), latency(oneHost, "ib_write_lat"),
		{work: r.stockPerftest(oneHost, megamessages, "ib_write_bw -s 64")},
		rate(twoHosts, "ib_write_bw"), rate(twoHosts, "ib_read_bw"), rate(twoHosts, "ib_send_bw"), latency(twoHosts, "ib_send_lat"),
	}
}

func (r *rig) stockPerftest(l layout, unit, program string) measure {
	command := append(strings.Fields(program), "-F", "-D", strconv.Itoa(r.Seconds))
	if unit == gigabits {
		command = append(command, "--report_gbits")
	}
	return atBest(fmt.Sprintf("%s, `%s`", l, program), unit, func() ([]float64, error) {
		return onServedSites(r, l, func(s site) (float64, error) {
			out, err := serverAndClient(s.hosts, perftestPort, r.under(s.daemons[1], command...),
				r.under(s.daemons[0], slices.Concat(command, s.addresses[1:])...))
			if err != nil {
				return 0, err
			}
			return findFigure(reportColumns[unit], out)
		})
	})
}

func (r *rig) tcpRate(l layout) measure {
	return atBest(fmt.Sprintf("TCP, %s, `iperf3`", l), gigabits, func() ([]float64, error) {
		return onSites(r, l, func(s site) (float64, error) { return r.iperf(s.hosts) })
	})
}

func (r *rig) tcpLatency(l layout) measure {
	return atBest(fmt.Sprintf("TCP, %s, `qperf tcp_lat`", l), microseconds, func() ([]float64, error) {
		return onSites(r, l, func(s site) (float64, error) {
			out, err := serverAndClient(s.hosts, qperfPort, []string{"qperf"},
				[]string{"qperf", s.addresses[1], "--time", strconv.Itoa(r.Seconds), "--unify_units", "--precision", "5", "tcp_lat", "quit"})
			if err != nil {
				return 0, err
			}
			nanoseconds, err := findFigure(`latency += +([0-9.]+) ns`, out)
			return nanoseconds / 1000, err
		})
	})
}
