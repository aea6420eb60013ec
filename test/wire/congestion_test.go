package wire_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// port is a switch's way out: a queue that drains at a fixed rate.
type port struct {
	bitsPerSecond float64
	// A frame that would wait longer than markAfter is marked, and longer than dropAfter is dropped.
	markAfter, dropAfter time.Duration

	freeAt          clock.Instant
	frames          [][]byte
	due             []clock.Instant
	passed, dropped int
}

func (o *port) put(now clock.Instant, frame []byte) {
	o.freeAt = max(o.freeAt, now)
	if o.freeAt.Sub(now) > o.dropAfter {
		o.dropped++
		return
	}
	if ip := frame[14:]; o.freeAt.Sub(now) > o.markAfter && ip[1]&3 != 0 {
		ip[1], ip[10], ip[11] = ip[1]|3, 0, 0
		be.PutUint16(ip[10:], ipChecksum(ip))
	}
	const cable = 10 * time.Microsecond
	o.freeAt += clock.Instant(float64(len(frame)) * 8e9 / o.bitsPerSecond)
	o.frames, o.due, o.passed = append(o.frames, frame), append(o.due, o.freeAt.Add(cable)), o.passed+1
}

func (o *port) take(now clock.Instant, deliver func(frame []byte)) {
	for ; len(o.due) > 0 && o.due[0] <= now; o.frames, o.due = o.frames[1:], o.due[1:] {
		deliver(o.frames[0])
	}
}

// share runs two senders on 4 Gbit/s links into one of 1 Gbit/s. The second starts late. It returns the
// payload rate of each, and the loss, over the last part of the run.
func share(t *testing.T, markAfter, lateStart time.Duration) (gbps [2]float64, loss float64) {
	const size, settled, end = 64 << 10, 300 * time.Millisecond, 600 * time.Millisecond
	large := func(s *setup) { s.size = size }
	receiver := newPeer(t, large)
	bottleneck := &port{bitsPerSecond: 1e9, markAfter: markAfter, dropAfter: time.Millisecond}
	var senders [2]*peer
	var uplinks [2]port
	for i := range senders {
		a := receiver.setup.Attributes
		a.Address.Destination = netip.AddrFrom4([4]byte{192, 0, 2, byte(10 + i)})
		a.RemoteQPN = deviceQPN
		number := receiver.another(rdma.QPConfig{}, a).Number()
		senders[i] = newPeer(t, large, func(s *setup) {
			s.Address.Source, s.Address.Destination, s.RemoteQPN = a.Address.Destination, deviceIPv4, number
		})
		uplinks[i] = port{bitsPerSecond: 4e9, markAfter: time.Hour, dropAfter: time.Hour}
	}
	write := queue.Send{Op: queue.OpWrite, RemoteAddr: base, RKey: receiver.region.Key}
	var completions [16]queue.Completion
	for now := clock.Instant(0); now < clock.Instant(end); now = now.Add(5 * time.Microsecond) {
		if now == clock.Instant(settled) {
			gbps, bottleneck.passed, bottleneck.dropped = [2]float64{}, 0, 0
		}
		for i, s := range senders {
			done := s.cq.Poll(completions[:])
			gbps[i] += float64(done) * size * 8 / float64(end-settled)
			if now == clock.Instant(lateStart)*clock.Instant(i) {
				done = len(completions)
			}
			for range done {
				s.enqueue(write, 0, size)
			}
			s.device.Step(now)
			for _, frame := range s.link.sent {
				uplinks[i].put(now, frame)
			}
			s.link.sent = nil
			uplinks[i].take(now, func(frame []byte) { bottleneck.put(now, frame) })
		}
		bottleneck.take(now, func(frame []byte) { receiver.link.arriving = append(receiver.link.arriving, link.Frame{Data: frame}) })
		receiver.device.Step(now)
		for _, frame := range receiver.link.sent {
			l := senders[route.MAC(frame)[5]-10].link
			l.arriving = append(l.arriving, link.Frame{Data: frame})
		}
		receiver.link.sent = nil
	}
	for _, s := range senders {
		s.expectState(queue.ReadyToSend)
	}
	return gbps, float64(bottleneck.dropped) / float64(bottleneck.dropped+bottleneck.passed)
}

// DCQCN's shares wander, and depend on when the second sender starts.
func TestTwoSendersShareAMarkedLinkFairlyWithLessLoss(t *testing.T) {
	plain, plainLoss := share(t, time.Hour, 50*time.Millisecond)
	t.Logf("without marks: %.3f Gbit/s, %.2f%% lost", plain, 100*plainLoss)
	for _, lateStart := range []time.Duration{30 * time.Millisecond, 50 * time.Millisecond, 70 * time.Millisecond} {
		marked, markedLoss := share(t, 200*time.Microsecond, lateStart)
		t.Logf("with marks, %v apart: %.3f Gbit/s, %.2f%% lost", lateStart, marked, 100*markedLoss)
		if total := marked[0] + marked[1]; total < 0.8 || min(marked[0], marked[1]) < total/3 {
			t.Error("the link is not shared fairly, or not filled")
		}
		if markedLoss >= plainLoss/10 {
			t.Error("the marks did not prevent loss")
		}
	}
}
