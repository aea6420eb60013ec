package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/referee"
)

// referees watch a world as a capture on each host would.
type referees struct {
	at         [2]*referee.Referee
	lossless   [2]*referee.Referee // of each host's own requests
	frames     [2]int
	violations []referee.Violation
}

func (r *referees) show(now clock.Instant, f *frame, from, to, at *host) {
	if r == nil || f.isTwin { // nothing tells the network's duplicate from the sender's repeat
		return
	}
	for i, b := range slices.Collect(slices.Chunk(f.Data[f.header:], f.packetSize())) {
		r.frames[at.index]++
		p := referee.Packet{Frame: r.frames[at.index], Time: time.Unix(0, int64(now)), Source: from.addr, Dest: to.addr}
		if i < len(f.packets) && f.packets[i].damaged || p.Parse(b) != nil {
			continue
		}
		if *trace {
			at.port.world.trace("frame %d at host %d: %v to %#x, PSN %d, %v", p.Frame, at.index, p.Opcode(), uint32(p.DestQP()), p.PSN(), p.AETH().Syndrome)
		}
		r.violations = append(r.violations, r.at[at.index].See(p)...)
		if p.Traits.Any(bth.IsResponse) == (at == to) {
			r.violations = append(r.violations, r.lossless[at.index].See(p)...)
		}
	}
}

// misleadingSeeds make a correct sender look wrong: a repeat is lost and the connection ends, an answer cannot be paired,
// an RNR NAK is lost or overtakes a response, or a response fits another flow.
var misleadingSeeds = []uint64{
	6413, 7022, 23853, 24857, 47277, 52329, 53131, 54905, 66422, 82713, 83191, 125691, 160489, 238635, 286361, 349933, 367706,
}

func TestTheRefereeFindsNoViolation(t *testing.T) {
	b := newBuffers()
	var judged, doubts int
	var chosen []uint64
	if !*trace {
		chosen = slices.Clone(misleadingSeeds)
	}
	for seed := *firstSeed; seed <= *firstSeed+*seeds/5; seed++ {
		chosen = append(chosen, seed)
	}
	for _, seed := range chosen {
		r := &referees{}
		for i := range r.at {
			r.at[i], r.lossless[i] = referee.New(referee.Options{}), referee.New(referee.Options{Lossless: true})
		}
		if _, err := simulate(seed, b, map[string]int{}, func(w *world) { w.referees = r; w.run() }); err != nil {
			t.Fatal(seed, err)
		}
		for _, one := range slices.Concat(r.at[:], r.lossless[:]) {
			verdict := one.Finish()
			r.violations = append(r.violations, verdict.Violations...)
			judged, doubts = judged+int(one.Judged), doubts+len(verdict.Doubts)
		}
		if len(r.violations) > 0 {
			t.Errorf("seed %d: %v", seed, r.violations[0])
		}
	}
	if t.Logf("%d packets judged, %d doubts", judged, doubts); judged == 0 {
		t.Error("no packet was judged")
	}
}
