package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/netlab"
)

const (
	// idlePause outlasts the loop's spinning, so that each request finds it asleep.
	idlePause = 500 * time.Microsecond
	// streamWindow, in messages, fits the receive ring: a loss would time the recovery instead.
	streamWindow = 4
	// streamBatch is the packets between two looks for an ACK, which bounds the error of a sample.
	streamBatch = 4
	// ackWarmUp is the messages that are not timed, while pages are first touched.
	ackWarmUp   = 200
	ackPatience = 5 * time.Second
)

// ackLoad is what the peer sends while it times ACKs.
type ackLoad struct {
	name   string
	size   int
	window int
	pause  time.Duration
}

// ackDelayRows time a daemon's ACKs from a card-like peer.
func (r *rig) ackDelayRows() (rows []row) {
	const mtu = 1024
	for _, s := range []setting{xdp(mtu), singles(mtu)} {
		for _, load := range []ackLoad{{"from idle", mtu, 1, idlePause}, {"under a stream", messageSize, streamWindow, 0}} {
			for _, pinning := range []string{"pinned", "unpinned"} {
				flags := s.unpinnedFlags()
				if pinning == "pinned" {
					flags = s.flags(1)
				}
				name := fmt.Sprintf("ACK delay %s, `%s`, %s", load.name, s.backend, pinning)
				rows = append(rows, quantileRows(name, func() ([]float64, error) { return r.ackDelays(mtu, flags, load) })...)
			}
		}
	}
	return append(rows, r.stallRow())
}

// stallRow shows how much of the tail is the machine's doing: a hypervisor, interrupts or other tasks.
func (r *rig) stallRow() row {
	var overall time.Duration
	stall := func() (float64, error) {
		var longest time.Duration
		err := quietly(func() error {
			end := clock.Now().Add(time.Duration(r.ackSamplesPerRound()) * idlePause)
			for last := clock.Now(); last < end; {
				now := clock.Now()
				longest, last = max(longest, now.Sub(last)), now
			}
			return nil
		})
		overall = max(overall, longest)
		return microsecondsOf(longest), err
	}
	return row{
		work:   measure{"ACK delay's control: the longest stall of a bare loop", microseconds, stall},
		pooled: func() float64 { return microsecondsOf(overall) },
	}
}

func (r *rig) ackSamplesPerRound() int { return (r.AckSamples + r.Rounds - 1) / r.Rounds }

func microsecondsOf(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

// quantileRows report on the samples of all rounds together, since one round has too few for its tail.
func quantileRows(name string, take func() ([]float64, error)) (rows []row) {
	var pool []float64
	run := share(func() ([]float64, error) {
		samples, err := take()
		pool = append(pool, samples...)
		return samples, err
	})
	for _, q := range []struct {
		name  string
		share float64
	}{{"median", 0.5}, {"p99.99", 0.9999}, {"maximum", 1}} {
		rows = append(rows, row{
			work:   measure{name + ", " + q.name, microseconds, run.figure(func(samples []float64) float64 { return quantile(samples, q.share) })},
			pooled: func() float64 { return quantile(pool, q.share) },
		})
	}
	return rows
}

// quantile returns the least value that a share of the values do not exceed.
func quantile(values []float64, share float64) float64 {
	const roundingError = 1e-6
	return slices.Sorted(slices.Values(values))[int(math.Ceil(share*float64(len(values))-roundingError))-1]
}

// ackDelays returns one round's samples, in microseconds.
func (r *rig) ackDelays(mtu bth.MTU, flags []string, load ackLoad) ([]float64, error) {
	return withDaemon(r, mtu, 1, flags, func(d daemon, far *netlab.Host) (delays []float64, _ error) {
		responder, err := client.Dial(context.Background(), d.socket)
		if err != nil {
			return nil, err
		}
		defer responder.Close()
		memory, err := responder.Map(load.size)
		if err != nil {
			return nil, err
		}
		defer memory.Close()
		c := &card{mtu: int(mtu), message: noise(load.size)}
		if err := c.open(far, responder, registering(memory.Bytes)); err != nil {
			return nil, err
		}
		defer c.link.Close()
		err = quietly(func() (err error) {
			delays, err = c.timeAcks(load, r.ackSamplesPerRound())
			return err
		})
		return delays, errors.Join(err, same(c.message, memory.Bytes))
	})
}

// timeAcks times each message from just before its last packet goes to the kernel until its ACK is seen.
func (c *card) timeAcks(load ackLoad, samples int) ([]float64, error) {
	packets, messages := uint64(len(c.message)/c.mtu), ackWarmUp+samples
	sentAt, delays := make([]clock.Instant, 0, messages), make([]float64, 0, messages)
	frames := make([]link.Frame, 64)
	c.retries, c.heardAt = cardRetries, clock.Now()
	for len(delays) < messages {
		arrived := frames[:c.link.Receive(frames)]
		now := clock.Now()
		for _, frame := range arrived {
			c.hear(frame.Data[bthAt:], now)
			if c.retries < cardRetries {
				return nil, errors.New("the daemon sent a NAK")
			}
		}
		for len(delays) < int(c.acked/packets) {
			delays = append(delays, microsecondsOf(now.Sub(sentAt[len(delays)])))
		}
		switch silence := now.Sub(c.heardAt); {
		case silence > ackPatience:
			return nil, fmt.Errorf("no ACK came for %v", ackPatience)
		case silence < load.pause:
			continue
		}
		limit := min(c.next+streamBatch, uint64(min(len(delays)+load.window, messages))*packets)
		if limit == c.next { // a real peer would not keep an unpinned daemon from this core
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
		for range limit - c.next {
			c.sendPacket()
		}
		if len(sentAt) < int(c.next/packets) {
			sentAt = append(sentAt, clock.Now())
		}
		c.link.Flush()
	}
	return delays[ackWarmUp:], nil
}
