package perftest

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
)

// DefaultPort is perftest's TCP port.
const DefaultPort = 18515

// DefaultAckTimeout is perftest's ACK time-out code: 67 ms.
const DefaultAckTimeout = 14

// Options describe a test. A zero size, count or depth takes perftest's default.
type Options struct {
	Test       Test
	Connection Connection
	// Host is the server to connect to. Without one, this end is the server.
	Host string
	Port uint16
	// Source is our end of the TCP connection, or of the one that replaces it. The default is the route's.
	Source netip.Addr
	// HostIPv6 takes the IPv6 address of a Host that has both.
	HostIPv6 bool
	// Address is our RoCE address. The default is that of our end of the TCP connection.
	Address netip.Addr
	// IPv6 takes the interface's IPv6 address, whichever family the TCP connection has.
	IPv6 bool
	// RDMACM has the connection manager make every connection (-R); ExchangeOverCM, only the one that
	// replaces TCP (-z).
	RDMACM, ExchangeOverCM bool

	Size int
	// AllSizes runs every power of two from 2 bytes to 8 MiB.
	AllSizes bool
	// Iterations is the number of messages on each queue pair.
	Iterations int
	// Duration replaces Iterations; with Forever it is the time between reports.
	Duration time.Duration
	// Forever runs until the context ends or the peer leaves.
	Forever       bool
	QPs           int
	Bidirectional bool
	// CompareSwap makes the atomic tests use compare-and-swap rather than fetch-and-add.
	CompareSwap bool
	// Immediate adds immediate data to a WRITE or SEND.
	Immediate bool
	// Reversed has the server do the client's part of the traffic.
	Reversed bool
	// Margin is left out at each end of a Duration. Nil is a quarter, in whole seconds.
	Margin *time.Duration
	// WarmUp fills the send queues once before each measurement, unless the peer would count those messages.
	WarmUp bool
	Pace   Pace
	// Gap is a latency test's wait before each message.
	Gap time.Duration
	// Hold keeps the queue pairs for a time after the test.
	Hold time.Duration
	// TimeScale stretches the waits for the peer. It should be the device's.
	TimeScale clock.Scale

	// MTU is the largest path MTU to use. The default is the largest that the link carries.
	MTU     bth.MTU
	TxDepth int
	RxDepth int
	// Moderation is the number of messages for each completion.
	Moderation int
	// Outstanding is the number of READs or atomics in flight on a queue pair.
	Outstanding int
	// AckTimeout is the exponent in 4.096 µs x 2^n; zero waits for ever.
	AckTimeout uint8
	// Retries is the number of time-outs after which a request fails. Nil is seven.
	Retries      *uint8
	TrafficClass uint8
	HopLimit     uint8
	// FlowLabels go to the queue pairs in turn.
	FlowLabels []uint32

	// Gbits reports Gb/sec rather than MiB/sec.
	Gbits  bool
	NoPeak bool
	// BothDirections reports each direction of a two-way test, besides their sum.
	BothDirections bool
	// SortedSamples and UnsortedSamples list every latency.
	SortedSamples, UnsortedSamples bool
	// LeastBandwidth, in the report's unit, and LeastMpps fail a slower test.
	LeastBandwidth, LeastMpps float64
	// NoReorder only matches the peer's --no_enhanced_reorder: roced never offers that feature.
	NoReorder bool
	// ShortNegotiation is for a server of version 6.28 or later that was built without the mlx5 headers.
	ShortNegotiation bool
}

const (
	largestOfAllSizes = 8 << 20
	atomicSize        = 8
	defaultDuration   = 5 * time.Second
	maxAckTimeout     = 31
	maxRetries        = 7
	maxFlowLabel      = 1<<20 - 1
)

// Validate refuses what perftest refuses, and what is past a limit.
func (o Options) Validate() error {
	verb := o.Test.Verb
	switch {
	case o.Connection != RC && verb.fetches(), o.Connection == UD && verb != Send, o.Connection > UD:
		return fmt.Errorf("%v cannot run on %v: use -c RC", o.Test, o.Connection)
	case o.RDMACM && o.Connection == UC:
		return errors.New("perftest has no -R on UC: give -z instead")
	case verb == Atomic && (o.AllSizes || o.size() != atomicSize):
		return errors.New("an atomic is always 8 bytes: leave out -s and -a")
	case o.AllSizes && (o.Duration != 0 || o.Forever):
		return errors.New("-a counts iterations: leave out -D and --run_infinitely")
	case o.Test.Latency && (o.qps() > 1 || o.Bidirectional || o.Forever):
		return errors.New("-q, -b and --run_infinitely are for the bandwidth tests only")
	case o.consumesReceives() && o.Bidirectional && o.Forever:
		return errors.New("send_bw and --write_with_imm cannot run both ways for ever: leave out -b or --run_infinitely")
	case o.Reversed && o.usesCM():
		return errors.New("perftest cannot combine --reversed with -R or -z: swap the server and the client instead")
	case o.Test.Latency && (o.Pace.Rate != 0 || o.LeastBandwidth != 0 || o.LeastMpps != 0):
		return errors.New("--rate_limit, -w and -y are for the bandwidth tests only")
	case !(o.Pace.Rate >= 0 && o.Pace.Rate <= math.MaxInt64): // refuses NaN too
		return fmt.Errorf("--rate_limit is %g: give a rate above 0", o.Pace.Rate)
	case o.Duration != 0 && !o.Forever && 2*o.margin() >= o.Duration:
		return fmt.Errorf("two margins (-f) of %v leave nothing of %v: lower -f or raise -D", o.margin(), o.Duration)
	case o.IPv6 && o.Address.Unmap().Is4():
		return fmt.Errorf("--address %v is not IPv6: leave out --ipv6", o.Address)
	case o.MTU != 0 && !o.MTU.Valid():
		return fmt.Errorf("there is no path MTU %d: give -m 256, 512, 1024, 2048 or 4096", o.MTU)
	}
	return o.checkBounds()
}

func (o Options) checkBounds() error {
	mostIterations := MaxIterations
	if o.Test.Latency {
		mostIterations = MaxLatencyIterations
	}
	for _, bound := range []struct {
		what               string
		value, least, most int
	}{
		{"the message size (-s)", o.size(), 1, MaxSize},
		{"the number of iterations (-n)", o.iterations(), MinIterations, mostIterations},
		{"the number of queue pairs (-q)", o.qps(), 1, MaxQPs},
		{"the duration in seconds (-D)", int(o.duration() / time.Second), 1, int(MaxDuration / time.Second)},
		{"the send queue depth (-t)", o.TxDepth, 0, MaxDepth},
		{"the receive queue depth (-r)", o.RxDepth, 0, MaxDepth},
		{"the completion moderation (-Q)", o.Moderation, 0, MaxDepth},
		{"the number of outstanding requests (-o)", o.Outstanding, 0, MaxOutstanding},
		{"the ACK time-out (-u)", int(o.AckTimeout), 0, maxAckTimeout},
		{"the retry count (--retry_count)", int(o.retries()), 0, maxRetries},
		{"the flow label (--flow_label)", int(slices.Max(append([]uint32{0}, o.FlowLabels...))), 0, maxFlowLabel},
		{"the gap in microseconds (--latency_gap)", int(o.Gap / time.Microsecond), 0, int(MaxGap / time.Microsecond)},
		{"the sum of the queue depths (-q times -t or -r)", o.qps() * max(o.TxDepth, o.RxDepth), 0, MaxQueued},
		{"the buffer (twice -q times -s)", 2 * o.qps() * o.size(), 1, MaxBuffer},
	} {
		if err := within(bound.what, bound.value, bound.least, bound.most); err != nil {
			return err
		}
	}
	return nil
}

func within(what string, value, least, most int) error {
	if value < least || value > most {
		return fmt.Errorf("%s is %d, and must be from %d to %d", what, value, least, most)
	}
	return nil
}

func (o Options) client() bool { return o.Host != "" }

// usesCM reports whether the side channel is an RC connection rather than TCP.
func (o Options) usesCM() bool { return o.RDMACM || o.ExchangeOverCM }

// initiates reports whether this end has the client's part of the traffic.
func (o Options) initiates() bool { return o.client() != o.Reversed }

// consumesReceives reports whether each message needs a receive at its destination.
func (o Options) consumesReceives() bool { return o.Test.Verb == Send || o.Immediate }

// sends reports whether this end posts requests.
func (o Options) sends() bool { return o.initiates() || o.Bidirectional || o.Test.pingPong() }

// receives reports whether this end posts receives.
func (o Options) receives() bool {
	return o.consumesReceives() && (!o.initiates() || o.Bidirectional || o.Test.Latency)
}

// counted reports whether the number of iterations ends a run, rather than time.
func (o Options) counted() bool { return o.Duration == 0 && !o.Forever }

// size returns the longest message, before any cut to the MTU.
func (o Options) size() int {
	switch {
	case o.AllSizes:
		return largestOfAllSizes
	case o.Size != 0:
		return o.Size
	case o.Test.Verb == Atomic:
		return atomicSize
	case o.Test.Latency:
		return 2
	}
	return 65536
}

func (o Options) iterations() int {
	if o.Test == (Test{Verb: Write}) {
		return cmp.Or(o.Iterations, 5000)
	}
	return cmp.Or(o.Iterations, 1000)
}

func (o Options) qps() int                { return cmp.Or(o.QPs, 1) }
func (o Options) duration() time.Duration { return cmp.Or(o.Duration, defaultDuration) }

func (o Options) margin() time.Duration {
	if o.Margin != nil {
		return *o.Margin
	}
	return (o.duration() / 4).Truncate(time.Second)
}

func (o Options) retries() uint8 {
	if o.Retries != nil {
		return *o.Retries
	}
	return maxRetries
}

func (o Options) outstanding() int {
	if !o.Test.Verb.fetches() {
		return 1
	}
	return cmp.Or(o.Outstanding, MaxOutstanding)
}

func (o Options) txDepth() int {
	if o.Test.Latency {
		return 1
	}
	return o.depth(o.TxDepth, 128)
}

func (o Options) rxDepth() int {
	if o.Connection != RC && !o.Test.Latency {
		return o.depth(o.RxDepth, 16000) // nothing holds the sender back
	}
	return o.depth(o.RxDepth, 512)
}

func (o Options) depth(chosen, usual int) int {
	depth := cmp.Or(chosen, min(usual, MaxQueued/o.qps()))
	if o.counted() {
		return min(depth, o.iterations())
	}
	return depth
}

// moderation returns the number of messages for each completion.
func (o Options) moderation() int {
	switch {
	case o.Moderation != 0:
		return min(o.Moderation, o.txDepth())
	case o.Pace.Rate != 0, o.size() > 8192 && o.Connection != UD && !o.AllSizes:
		return 1
	}
	// Only a completion frees the queue, so several must be on their way to keep it from running dry.
	return max(1, min(100, o.txDepth()/4))
}
