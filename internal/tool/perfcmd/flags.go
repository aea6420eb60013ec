package perfcmd

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"strings"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/tool/devargs"
)

// Command is roced perftest. It spells its flags as perftest does.
type Command struct {
	Test string `arg:"" help:"write_bw, write_lat, read_bw, read_lat, send_bw, send_lat, atomic_bw or atomic_lat."`
	Host string `arg:"" optional:"" help:"The server. Without it, this end is the server."`
	devargs.Flags

	Connection    string      `group:"Both ends" short:"c" default:"RC" help:"RC, UC or UD."`
	Size          messageSize `group:"Both ends" short:"s" placeholder:"SIZE" help:"Message size: 64, 4K, 1M (default 65536; 2 for latency)."`
	All           bool        `group:"Both ends" short:"a" help:"Run every power of two from 2 bytes to 8 MiB."`
	Iters         positive    `group:"Both ends" short:"n" placeholder:"N" help:"Messages on each QP (default 1000; 5000 for write_bw)."`
	Duration      positive    `group:"Both ends" short:"D" placeholder:"SECONDS" help:"Run for a time instead."`
	RunInfinitely bool        `group:"Both ends" name:"run_infinitely" help:"Run until interrupted, with a row every -D seconds."`
	QP            positive    `group:"Both ends" short:"q" placeholder:"N" help:"Queue pairs (default 1)."`
	Bidirectional bool        `group:"Both ends" short:"b" help:"Send both ways at once."`
	Reversed      bool        `group:"Both ends" help:"Send from the server to the client."`
	AtomicType    string      `group:"Both ends" short:"A" name:"atomic_type" enum:"FETCH_AND_ADD,CMP_AND_SWAP" default:"FETCH_AND_ADD" help:"${enum}."`
	WriteWithImm  bool        `group:"Both ends" name:"write_with_imm" help:"WRITE with immediate data."`
	SendWithImm   bool        `group:"Both ends" name:"send_with_imm" help:"SEND with immediate data."`
	ReportGbits   bool        `group:"Both ends" name:"report_gbits" help:"Report Gb/sec, not MiB/sec."`
	RDMACM        bool        `group:"Both ends" short:"R" name:"rdma_cm" help:"Make every connection with the connection manager, and none over TCP."`
	CommRDMACM    bool        `group:"Both ends" short:"z" name:"comm_rdma_cm" help:"Replace only the TCP connection with one of the connection manager."`
	Port          uint16      `group:"Both ends" short:"p" default:"18515" help:"Port of TCP or the connection manager."`
	NoReorder     bool        `group:"Both ends" name:"no_enhanced_reorder" help:"Match a server of 6.28 or later that has this flag."`

	IPv6          bool              `group:"This end" short:"6" name:"ipv6" help:"Use the interface's IPv6 address."`
	IPv6Addr      bool              `group:"This end" name:"ipv6-addr" help:"Reach the server over IPv6."`
	BindSourceIP  netip.Addr        `group:"This end" name:"bind_source_ip" placeholder:"IP" help:"The address to listen on or connect from."`
	MTU           bth.MTU           `group:"This end" short:"m" placeholder:"N" help:"Largest path MTU (default: what the link carries)."`
	TxDepth       positive          `group:"This end" short:"t" placeholder:"N" help:"Send queue depth (default 128)."`
	RxDepth       positive          `group:"This end" short:"r" placeholder:"N" help:"Receive queue depth (default 512; 16000 on UC and UD)."`
	CQMod         positive          `group:"This end" short:"Q" placeholder:"N" help:"Requests for each completion."`
	PostList      positive          `group:"This end" short:"l" name:"post_list" placeholder:"N" help:"Post this many requests at once, with one completion unless -Q says otherwise."`
	Outs          positive          `group:"This end" short:"o" placeholder:"N" help:"READs or atomics in flight (default and most: 16)."`
	QPTimeout     uint8             `group:"This end" short:"u" default:"14" help:"ACK time-out, 4.096 µs x 2^N."`
	RetryCount    uint8             `group:"This end" name:"retry_count" default:"7" help:"Retries before a request fails."`
	Tclass        uint8             `group:"This end" placeholder:"N" help:"Traffic class: the DSCP times four."`
	TOS           uint8             `group:"This end" short:"T" placeholder:"N" help:"The same, as perftest names it with -R."`
	HopLimit      uint8             `group:"This end" short:"L" name:"hop_limit" placeholder:"N" help:"TTL (default 64)."`
	FlowLabel     []uint32          `group:"This end" name:"flow_label" placeholder:"N" help:"Flow labels, for the QPs in turn. Each picks a UDP source port."`
	RateLimit     float64           `group:"This end" name:"rate_limit" placeholder:"RATE" help:"Limit the payload's rate."`
	RateUnits     perftest.RateUnit `group:"This end" name:"rate_units" enum:"g,M,p" default:"g" help:"The limit is in Gbit (g), MiB (M) or messages (p) a second."`
	RateLimitType string            `group:"This end" name:"rate_limit_type" enum:"HW,SW" default:"HW" help:"The limit is for each QP (HW) or for all together (SW)."`
	BurstSize     positive          `group:"This end" name:"burst_size" placeholder:"N" help:"Messages that leave together under the limit (default 1)."`
	LatencyGap    uint32            `group:"This end" name:"latency_gap" placeholder:"MICROSECONDS" help:"Wait before each message of a latency test."`
	WarmUp        bool              `group:"This end" name:"perform_warm_up" help:"Fill the send queues once before measuring."`
	WaitDestroy   uint32            `group:"This end" name:"wait_destroy" placeholder:"SECONDS" help:"Keep the QPs after the test."`

	Margin          *uint32 `group:"Report" short:"f" placeholder:"SECONDS" help:"Leave this out at each end of -D (default: a quarter)."`
	NoPeak          bool    `group:"Report" short:"N" name:"noPeak" help:"Leave the peak out."`
	ReportBoth      bool    `group:"Report" help:"With -b, report each direction too."`
	ReportHistogram bool    `group:"Report" short:"H" aliases:"report-histogrm" help:"List every latency, sorted."`
	ReportUnsorted  bool    `group:"Report" short:"U" help:"List every latency, in order."`
	Output          string  `group:"Report" xor:"format" placeholder:"FIGURE" help:"Print only the bandwidth, message_rate or latency."`
	LimitBW         float64 `group:"Report" short:"w" name:"limit_bw" placeholder:"RATE" help:"Fail below this bandwidth, in the report's unit."`
	LimitMsgrate    float64 `group:"Report" short:"y" name:"limit_msgrate" placeholder:"MPPS" help:"Fail below this message rate."`

	Address          netip.Addr `group:"Only in roced" placeholder:"IP" help:"Our RoCE address (default: our end of the TCP connection)."`
	JSON             bool       `group:"Only in roced" xor:"format" help:"Print a JSON object for each row."`
	ShortNegotiation bool       `group:"Only in roced" help:"For a server of 6.28 or later that was built without the mlx5 headers."`
}

// Help is the long text of --help.
func (*Command) Help() string {
	return "Give it the flags of the other end, abbreviated or not. Those that only choose or tune a card, such as -d, -i, -x, -F and -I, " +
		"are ignored. Any other of perftest's that is not listed here is refused, with what to do instead."
}

// positive is a count whose zero value stands for a default, and so cannot be given.
type positive int

func (p *positive) UnmarshalText(text []byte) error {
	var n config.Number
	if n.UnmarshalText(text) != nil || n == 0 || n > math.MaxInt32 {
		return fmt.Errorf("%q is not a whole number from 1 to %d", text, math.MaxInt32)
	}
	*p = positive(n)
	return nil
}

// messageSize is a size in which a bare K or M is binary, as in perftest.
type messageSize int

func (s *messageSize) UnmarshalText(text []byte) error {
	spelt := string(text)
	if upper := strings.ToUpper(spelt); strings.HasSuffix(upper, "K") || strings.HasSuffix(upper, "M") || strings.HasSuffix(upper, "G") {
		spelt += "iB"
	}
	var size config.ByteSize
	if size.UnmarshalText([]byte(spelt)) != nil || size == 0 || size > perftest.MaxSize {
		return fmt.Errorf("%q is not a size from 1 byte to %v, such as 64, 4K or 1M", text, config.ByteSize(perftest.MaxSize))
	}
	*s = messageSize(size)
	return nil
}

func (c *Command) options() (perftest.Options, error) {
	test, err := perftest.ParseTest(c.Test)
	if err != nil {
		return perftest.Options{}, err
	}
	connection, known := map[string]perftest.Connection{"RC": perftest.RC, "UC": perftest.UC, "UD": perftest.UD}[strings.ToUpper(c.Connection)]
	if !known {
		return perftest.Options{}, fmt.Errorf("there is no connection %q: give -c RC, UC or UD", c.Connection)
	}
	if c.WriteWithImm && test.Verb != perftest.Write || c.SendWithImm && test.Verb != perftest.Send {
		return perftest.Options{}, errors.New("--write_with_imm is only for the write tests, and --send_with_imm for the send tests")
	}
	options := perftest.Options{
		Test: test, Connection: connection, Immediate: c.WriteWithImm || c.SendWithImm, CompareSwap: c.AtomicType == "CMP_AND_SWAP",
		Host: c.Host, Port: c.Port, Source: c.BindSourceIP, HostIPv6: c.IPv6Addr, Address: c.Address, IPv6: c.IPv6,
		RDMACM: c.RDMACM, ExchangeOverCM: c.CommRDMACM, NoReorder: c.NoReorder, ShortNegotiation: c.ShortNegotiation,

		Size: int(c.Size), AllSizes: c.All, Iterations: int(c.Iters), Duration: time.Duration(c.Duration) * time.Second,
		Forever: c.RunInfinitely, QPs: int(c.QP), Bidirectional: c.Bidirectional, Reversed: c.Reversed, WarmUp: c.WarmUp,
		Pace: perftest.Pace{Rate: c.RateLimit, Unit: c.RateUnits, Shared: c.RateLimitType == "SW", Burst: int(c.BurstSize)},
		Gap:  time.Duration(c.LatencyGap) * time.Microsecond, Hold: time.Duration(c.WaitDestroy) * time.Second,

		MTU: c.MTU, TxDepth: int(c.TxDepth), RxDepth: int(c.RxDepth), Moderation: int(c.CQMod),
		Outstanding: min(int(c.Outs), perftest.MaxOutstanding), // as perftest lowers it to what the device has
		AckTimeout:  c.QPTimeout, Retries: &c.RetryCount, TrafficClass: cmp.Or(c.TOS, c.Tclass),
		HopLimit: c.HopLimit, FlowLabels: c.FlowLabel,

		Gbits: c.ReportGbits, NoPeak: c.NoPeak, BothDirections: c.ReportBoth, SortedSamples: c.ReportHistogram,
		UnsortedSamples: c.ReportUnsorted, LeastBandwidth: c.LimitBW, LeastMpps: c.LimitMsgrate,
	}
	if c.CQMod == 0 && c.PostList > 1 {
		options.Moderation = int(c.PostList) // each completion makes room for that many requests
	}
	if c.Margin != nil {
		options.Margin = new(time.Duration(*c.Margin) * time.Second)
	}
	return options, options.Validate()
}
