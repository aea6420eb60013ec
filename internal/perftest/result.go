package perftest

import (
	"encoding/binary"
	"math"
	"time"
)

// Result is one row of the report. The passive end of a latency test has neither Bandwidth nor Latency.
type Result struct {
	Size int `json:"size"`
	// Iterations counts the measured messages, over all queue pairs.
	Iterations uint64 `json:"iterations"`
	// Lost counts the UC or UD messages that never arrived.
	Lost      uint64     `json:"lost"`
	Bandwidth *Bandwidth `json:"bandwidth,omitempty"`
	Latency   *Latency   `json:"latency,omitempty"`
	// Samples are the latencies in their order, if they were asked for.
	Samples []float64 `json:"samples_us,omitempty"`
	// Sent and Received are the parts of a two-way Bandwidth.
	Sent     *Bandwidth `json:"sent,omitempty"`
	Received *Bandwidth `json:"received,omitempty"`
}

// Bandwidth counts payload only. In a two-way test it is the sum of both directions.
type Bandwidth struct {
	// PeakGbps is zero where it is not measured.
	PeakGbps    float64 `json:"peak_gbps"`
	AverageGbps float64 `json:"average_gbps"`
	// Mpps is millions of messages a second.
	Mpps float64 `json:"mpps"`
}

// Latency is in microseconds: half a round trip for WRITE and SEND, a whole one for READ and atomics.
// A timed run has only Average and PerSecond.
type Latency struct {
	Min       float64 `json:"min_us,omitempty"`
	Max       float64 `json:"max_us,omitempty"`
	Median    float64 `json:"median_us,omitempty"`
	Average   float64 `json:"average_us"`
	Deviation float64 `json:"stdev_us,omitempty"`
	P99       float64 `json:"p99_us,omitempty"`
	P999      float64 `json:"p99_9_us,omitempty"`
	PerSecond float64 `json:"per_second,omitempty"`
}

func bandwidthResult(size int, messages uint64, elapsed time.Duration) Result {
	var mpps float64
	if elapsed > 0 {
		mpps = float64(messages) / elapsed.Seconds() / 1e6
	}
	return Result{Size: size, Iterations: messages, Bandwidth: &Bandwidth{AverageGbps: gbps(size, mpps), Mpps: mpps}}
}

func gbps(size int, mpps float64) float64 { return float64(size) * mpps * 8 / 1e3 }

// inUnit converts to the report's unit.
func inUnit(gbps float64, gbits bool) float64 {
	if gbits {
		return gbps
	}
	return gbps * 1e9 / 8 / (1 << 20)
}

// plus adds the other direction's rates.
func (r Result) plus(other Result) Result {
	if r.Bandwidth != nil {
		ours, theirs := r.Bandwidth, other.Bandwidth
		r.Sent, r.Received = ours, theirs
		r.Bandwidth = &Bandwidth{ours.PeakGbps + theirs.PeakGbps, ours.AverageGbps + theirs.AverageGbps, ours.Mpps + theirs.Mpps}
	}
	return r
}

// resultWords is a result on the wire: size, iterations, peak, average and message rate, a step each.
type resultWords [5][8]byte

func (r Result) words(gbits bool) (words resultWords) {
	if b := r.Bandwidth; b != nil {
		for i, value := range []uint64{
			uint64(r.Size), r.Iterations, math.Float64bits(inUnit(b.PeakGbps, gbits)),
			math.Float64bits(inUnit(b.AverageGbps, gbits)), math.Float64bits(b.Mpps),
		} {
			binary.BigEndian.PutUint64(words[i][:], value)
		}
	}
	return words
}

// result takes the bandwidth from the message rate, since nothing says which unit the peer reports in.
func (w resultWords) result() Result {
	rate := func(i int) float64 {
		value := math.Float64frombits(binary.BigEndian.Uint64(w[i][:]))
		if value > 1e-12 && value < 1e12 {
			return value
		}
		return 0 // a run too short to measure gives NaN or infinity
	}
	size := saturate(binary.BigEndian.Uint64(w[0][:]))
	bandwidth := &Bandwidth{AverageGbps: gbps(size, rate(4)), Mpps: rate(4)}
	if average := rate(3); average > 0 {
		bandwidth.PeakGbps = bandwidth.AverageGbps * rate(2) / average
	}
	return Result{Size: size, Iterations: binary.BigEndian.Uint64(w[1][:]), Bandwidth: bandwidth}
}
