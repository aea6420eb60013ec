package wire_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/queue"
)

// Here a script with a ConnectX's habits is behind a port of 100 Mbit/s with 10 ms of buffer, in both directions.

const (
	slowRate    = 100e6
	slowPackets = 4096
)

// slowPath joins the device and the script.
type slowPath struct {
	*peer
	toCard, toDevice port
}

func newSlowPath(t *testing.T, mode func(*setup)) *slowPath {
	slow := port{bitsPerSecond: slowRate, markAfter: time.Hour, dropAfter: 10 * time.Millisecond}
	return &slowPath{newPeer(t, mode, sized(slowPackets)), slow, slow}
}

func (s *slowPath) put(packets ...packet) {
	for _, k := range packets {
		s.toDevice.put(s.now, s.address(k).frame())
	}
}

// run steps until done, and demands a share of the port's rate.
func (s *slowPath) run(share float64, hear func(packet), done func() bool) {
	s.t.Helper()
	ideal := time.Duration(slowPackets * (mtu + wireOverhead) * 8e9 / slowRate)
	for !done() {
		if s.now = s.now.Add(20 * time.Microsecond); float64(s.now)*share > float64(ideal) {
			s.t.Fatalf("not finished after %v, where the port needs %v", time.Duration(s.now), ideal)
		}
		s.toDevice.take(s.now, func(frame []byte) { s.link.arriving = append(s.link.arriving, link.Frame{Data: frame}) })
		for s.device.Step(s.now) {
		}
		for _, frame := range s.link.sent {
			s.toCard.put(s.now, frame)
		}
		s.link.sent = nil
		s.toCard.take(s.now, func(frame []byte) {
			k, err := parse(frame, mtu)
			s.must(err)
			hear(k)
		})
	}
}

func (s *slowPath) completed() bool {
	var c [1]queue.Completion
	done := s.cq.Poll(c[:]) == 1
	equal(s.t, "the status", c[0].Status, queue.Success)
	return done
}

func TestACardAsksForEverythingThroughABottleneck(t *testing.T) {
	for _, reads := range []uint32{1, 16} {
		t.Run(fmt.Sprint(reads, " READs"), func(t *testing.T) {
			s, each := newSlowPath(t, selective), slowPackets/reads
			var got []byte
			var next, retries uint32
			var inGap bool
			var timeoutAt clock.Instant
			askForTheRest := func() {
				if retries++; retries > cardRetries {
					t.Fatalf("the card has run out of retries at PSN %d", next)
				}
				for psn := next; psn < slowPackets; psn += each - psn%each {
					s.put(s.read(psn, int(psn*mtu), int(each-psn%each)*mtu))
				}
				timeoutAt = s.now.Add(cardAckTimeout)
			}
			s.run(0.4, func(k packet) {
				switch {
				case k.psn == next:
					equal(t, "whether a response begins a READ", k.op == readFirst, next%each == 0)
					got, next, retries, inGap = append(got, k.payload...), next+1, 0, false
					timeoutAt = s.now.Add(cardAckTimeout)
				case k.psn > next && !inGap:
					inGap = true
					askForTheRest()
				}
			}, func() bool {
				if s.now >= timeoutAt {
					askForTheRest()
				}
				return next == slowPackets
			})
			s.expectMemory(0, got)
		})
	}
}

func TestACardIsWrittenToThroughABottleneck(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*setup)) {
		s := newSlowPath(t, mode)
		var got []byte
		var expected uint32
		var naked bool
		s.enqueue(queue.Send{Op: queue.OpWrite}, 0, slowPackets*mtu)
		s.run(0.85, func(k packet) {
			switch {
			case k.psn == expected:
				got, expected, naked = append(got, k.payload...), expected+1, false
			case k.psn > expected && !naked:
				naked = true
				s.put(reply(nakSequence, expected))
			}
			if k.ask && k.psn < expected {
				s.put(reply(ack, expected-1))
			}
		}, s.completed)
		s.expectMemory(0, got)
		c := s.counters()
		equal(t, "whether it went back, and only that", c.PacketSeqErr > 0 && c.SelectiveRepairs == 0, true)
	})
}

// The card sends what it is asked for at once, and begins a repeated READ afresh.
func TestACardIsReadThroughABottleneck(t *testing.T) {
	s, data := newSlowPath(t, selective), noise(1, slowPackets*mtu)
	var expected uint32
	s.enqueue(queue.Send{Op: queue.OpRead, RemoteAddr: base}, 0, len(data))
	s.run(0.85, func(k packet) {
		equal(t, "whether a request is in sequence", k.psn <= expected, true)
		answer := response(k.psn, data[k.addr-base:][:k.length])
		expected = max(expected, k.psn+uint32(len(answer)))
		s.put(answer...)
	}, s.completed)
	s.expectMemory(0, data)
	equal(t, "whether the port overflowed", s.toDevice.dropped > 0, true)
}
