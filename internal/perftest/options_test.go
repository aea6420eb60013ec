package perftest

import (
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/roced/roced/internal/route"
)

func TestOptionsAtAndPastEachLimit(t *testing.T) {
	for _, c := range []struct {
		want        string
		limit, past int
		options     func(int) Options
	}{
		{"-s", MaxSize, 1, func(n int) Options { return Options{Size: n} }},
		{"-n", MinIterations, -1, func(n int) Options { return Options{Iterations: n} }},
		{"-n", MaxIterations, 1, func(n int) Options { return Options{Iterations: n} }},
		{"-q", MaxQPs, 1, func(n int) Options { return Options{QPs: n} }},
		{"-t", MaxDepth, 1, func(n int) Options { return Options{TxDepth: n} }},
		{"-r", MaxDepth, 1, func(n int) Options { return Options{RxDepth: n} }},
		{"-Q", MaxDepth, 1, func(n int) Options { return Options{Moderation: n} }},
		{"-o", MaxOutstanding, 1, func(n int) Options { return Options{Outstanding: n} }},
		{"-u", maxAckTimeout, 1, func(n int) Options { return Options{AckTimeout: uint8(n)} }},
		{"--retry_count", maxRetries, 1, func(n int) Options { return Options{Retries: new(uint8(n))} }},
		{"--flow_label", maxFlowLabel, 1, func(n int) Options { return Options{FlowLabels: []uint32{1, uint32(n)}} }},
		{"--latency_gap", int(MaxGap), 1000, func(n int) Options { return Options{Gap: time.Duration(n)} }},
		{"-f", 1, 1, func(n int) Options {
			return Options{Duration: 4 * time.Second, Margin: new(time.Duration(n) * time.Second)}
		}},
		{"queue depths", MaxQueued / 1024, 1, func(n int) Options { return Options{QPs: 1024, TxDepth: n} }},
	} {
		if err := c.options(c.limit).Validate(); err != nil {
			t.Errorf("%s at its limit: %v", c.want, err)
		}
		wantError(t, c.options(c.limit+c.past).Validate(), c.want)
	}
}

func TestImpossibleCombinations(t *testing.T) {
	for want, options := range map[string]Options{
		"read_bw cannot run on UC":  {Test: readBW, Connection: UC},
		"write_bw cannot run on UD": {Test: writeBW, Connection: UD},
		"always 8 bytes":            {Test: atomicLat, Size: 16},
		"-a counts iterations":      {AllSizes: true, Duration: time.Second},
		"bandwidth tests only":      {Test: sendLat, QPs: 2},
		"both ways for ever":        {Test: sendBW, Bidirectional: true, Forever: true},
		"leave out --ipv6":          {IPv6: true, Address: netip.MustParseAddr("192.0.2.1")},
		"no -R on UC":               {Connection: UC, RDMACM: true},
		"swap the server":           {Reversed: true, ExchangeOverCM: true},
		"--rate_limit, -w and -y":   {Test: sendLat, LeastMpps: 1},
		"give a rate above 0":       {Pace: Pace{Rate: math.NaN()}},
		"no path MTU 1500":          {MTU: 1500},
	} {
		wantError(t, options.Validate(), want)
	}
}

func TestPace(t *testing.T) {
	for pace, want := range map[Pace]uint64{
		{Rate: 1, Unit: Gigabits}:                           2*125_000 + 1,
		{Rate: 1, Unit: Gigabits, Shared: true}:             125_000 + 1,
		{Rate: 1, Unit: Mebibytes, Shared: true}:            1048 + 1,
		{Rate: 25, Unit: Messages, Shared: true, Burst: 10}: 30,
	} {
		if got := pace.due(time.Second, 1000, 2); got != want {
			t.Errorf("%+v lets %d messages out in a second, want %d", pace, got, want)
		}
	}
}

func TestLocalAddress(t *testing.T) {
	port := route.Port{Name: "wire"}
	for _, prefix := range []string{"fe80::1/64", "192.0.2.1/24", "192.0.2.7/24", "2001:db8::1/64"} {
		port.Addresses = append(port.Addresses, netip.MustParsePrefix(prefix))
	}
	address := netip.MustParseAddr
	for _, c := range []struct {
		options   Options
		tcp, want string
	}{
		{Options{}, "::ffff:192.0.2.7", "192.0.2.7"},
		{Options{}, "fe80::1%wire", "fe80::1"},
		{Options{IPv6: true}, "192.0.2.1", "2001:db8::1"},
		{Options{Address: address("192.0.2.7")}, "2001:db8::1", "192.0.2.7"},
	} {
		if got, err := c.options.localAddress(port, address(c.tcp)); err != nil || got != address(c.want) {
			t.Errorf("%+v over %s: %v, %v", c.options, c.tcp, got, err)
		}
	}
	wantError(t, Options{Address: address("192.0.2.9")}.checkAddress(port), "not an address of wire", "192.0.2.7")
	wantError(t, Options{IPv6: true}.checkAddress(route.Port{Name: "wire"}), "no IPv6 address")
}
