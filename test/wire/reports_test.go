package wire_test

import (
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/queue"
)

// report is the ACK which says that so many packets before a PSN are missing.
func report(reached, missing uint32) packet { return reply(ack, reached-1<<22-missing<<14) }

// unasked returns empties that ask for no ACK.
func unasked(first, last uint32) []packet {
	packets := empties(first, last)
	for i := range packets {
		packets[i].ask = false
	}
	return packets
}

// mendGaps loses the first of each ten packets up to PSN 100, and after some time repeats so many of them.
func mendGaps(p *peer, roundTrip time.Duration, repeats uint32) {
	for first := uint32(0); first < 100; first += 10 {
		p.send(unasked(first+1, first+9)...)
		p.wait(roundTrip)
		p.send(empties(first, first+repeats-1)...)
	}
}

func TestOnlyADistantSenderThatMendsSelectivelyGetsReports(t *testing.T) {
	for name, c := range map[string]struct {
		roundTrip time.Duration
		repeats   uint32
		mode      func(*setup)
		reports   []packet
	}{
		"selective": {time.Millisecond, 1, selective, []packet{report(101, 1), report(112, 2), report(247, 127), report(250, 3)}},
		"go-back-N": {time.Millisecond, 10, selective, nil},
		"nearby":    {gapTime, 1, selective, nil},
		"strict":    {time.Millisecond, 10, strict, nil},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t, c.mode)
			mendGaps(p, c.roundTrip, c.repeats)
			p.wait(time.Millisecond)
			got := p.send(unasked(101, 109)...)
			got = append(got, p.send(slices.Concat(unasked(112, 119), unasked(250, 259))...)...)
			p.expect(got, append([]packet{reply(nakSequence, 100)}, c.reports...)...)
		})
	}
}

func TestAGapIsReportedAgainIfALaterRepairOvertakesIt(t *testing.T) {
	p := newPeer(t)
	mendGaps(p, time.Millisecond, 1)
	p.send(slices.Concat(unasked(101, 109), unasked(111, 119), unasked(121, 129))...)
	p.expect(p.send(empties(100, 100)...), reply(nakSequence, 110))
	p.expect(p.send(empties(120, 120)...), report(111, 1), report(120, 0))
}

func TestReportedGapsAreRepairedAndNothingIsCompleted(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode func(*setup)) {
		p := newPeer(t, mode, sized(32))
		p.post(queue.Send{Op: queue.OpWrite}, 0, 32*mtu)
		var got, want []uint32
		for _, k := range p.send(report(1, 1), report(12, 2), report(20, 1), report(40, 3)) {
			got = append(got, k.psn)
		}
		if !p.setup.goBackN {
			want = []uint32{0, 10, 11, 19}
		}
		if !slices.Equal(got, want) {
			t.Errorf("it repeats %v, want %v", got, want)
		}
		p.expectCompletions()
	})
}

func TestSeveralGapsOfAREADAreAnsweredInTurn(t *testing.T) {
	p := newPeer(t, sized(16))
	p.send(p.read(0, 0, 16*mtu))
	part := func(op byte, psn uint32) packet { return packet{op: op, psn: psn, payload: p.memory[psn*mtu:][:mtu]} }
	p.expect(p.send(p.read(2, 2*mtu, mtu), p.read(7, 7*mtu, 2*mtu), p.read(15, 15*mtu, mtu)),
		part(readLast, 2), part(readMiddle, 7), part(readLast, 8), part(readLast, 15))
}

func TestOnlyAPeerThatHasReportedIsAskedForJustAGap(t *testing.T) {
	for _, reported := range []bool{false, true} {
		p := newPeer(t, sized(1000))
		f := newFarEnd(p, false)
		asked := p.post(queue.Send{Op: queue.OpRead}, 0, 1000*mtu)
		piece := packetsOf(asked[0])
		want := [][2]uint32{{3, piece - 3}}
		if reported {
			p.expect(p.send(report(0, 0)))
			want = [][2]uint32{{3, 1}, {9, 2}}
		}
		responses := slices.DeleteFunc(f.take(asked[0]), func(k packet) bool { return k.psn == 3 || k.psn == 9 || k.psn == 10 })
		var got [][2]uint32
		for asked = p.judged(p.send(responses...)); len(asked) > 0; asked = asked[1:] {
			if k := asked[0]; k.psn < piece {
				got = append(got, [2]uint32{k.psn, packetsOf(k)})
			} else if len(got) == 0 { // the repeat waits for room in the window
				asked = append(asked, p.send(f.take(k)...)...)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("reported %v: it asks again for the PSNs and lengths %v, want %v", reported, got, want)
		}
	}
}
