package perftest

import "time"

// Bounds on a test, whether the flags or the peer ask for it.
const (
	// MaxSize is the longest message.
	MaxSize = 1 << 30
	// MaxQPs is the most queue pairs.
	MaxQPs = 16384
	// MaxBuffer is the most memory that a test registers: two messages for each queue pair.
	MaxBuffer = 4 << 30
	// MaxDepth is the deepest send or receive queue.
	MaxDepth = 16384
	// MaxQueued is the most send or receive queue entries, summed over the queue pairs.
	MaxQueued = 1 << 20
	// MinIterations is the fewest iterations from which the statistics can be taken.
	MinIterations = 5
	// MaxIterations is the most iterations of a bandwidth test, for each queue pair.
	MaxIterations = 100_000_000
	// MaxLatencyIterations is the most iterations of a latency test, which keeps every sample.
	MaxLatencyIterations = 10_000_000
	// MaxDuration is the longest timed run.
	MaxDuration = 24 * time.Hour
	// MaxGap is the longest wait between the messages of a latency test, well within IdleTimeout.
	MaxGap = 10 * time.Second
	// MaxOutstanding is the most READs or atomics in flight on a queue pair: what a ConnectX allows.
	MaxOutstanding = 16
	// MaxCycleBuffer is the largest page size that a peer may announce.
	MaxCycleBuffer = 1 << 20
	// MaxCacheLine is the largest cache line that a peer may announce.
	MaxCacheLine = 1024
)

// Bounds on waiting.
const (
	// StepTimeout is the time allowed for the TCP connection and for each set-up step.
	StepTimeout = 20 * time.Second
	// IdleTimeout is how long a test may go without progress once it is set up.
	IdleTimeout = 30 * time.Second
	// LingerTimeout is how long stragglers are awaited once the peer has finished.
	LingerTimeout = time.Second
)
