package ibcm_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/testenv"
)

// program is what a host's program knows of an ID.
type program struct {
	id     *ibcm.ID
	qpn    bth.QPN
	events string
	closed bool
}

// game plays moves against two hosts that each listen and dial.
type game struct {
	*world
	programs []*program
	byID     map[*ibcm.ID]*program
	trace    []string
	hostile  bool     // messages may be forged
	listener *ibcm.ID // B's for RC, or nil
}

var letters = map[ibcm.EventKind]string{
	ibcm.Requested: "q", ibcm.Responded: "p", ibcm.Established: "e", ibcm.Disconnected: "d", ibcm.TimeWaitOver: "t", ibcm.Rejected: "j", ibcm.Unreachable: "u",
}

// stories are all the orders in which an ID may have its events.
var stories = []string{"pdt", "pj", "j", "u", "e", "qedt", "qej", "qdt", "qj", "qu"}

func newGame(t rapid.TB, hostile bool) *game {
	g := &game{world: newWorld(t), byID: map[*ibcm.ID]*program{}, hostile: hostile}
	g.b.mtu = 512
	for _, h := range []*host{g.a, g.b} {
		g.listener = h.listen(bth.RC, 2)
		h.listen(bth.UD, 2)
	}
	return g
}

func (g *game) add(id *ibcm.ID, qpn bth.QPN) {
	g.byID[id] = &program{id: id, qpn: qpn}
	g.programs = append(g.programs, g.byID[id])
}

func (g *game) nextQPN() bth.QPN { return bth.QPN(len(g.programs) + 2) }

func (g *game) read(h *host) bool {
	e := must(h.channel.Take())
	if e == nil {
		return false
	}
	if e.Kind == ibcm.Requested {
		g.add(e.ID, g.nextQPN())
	}
	p := g.byID[e.ID]
	p.events += letters[e.Kind]
	if p.closed || !slices.ContainsFunc(stories, func(story string) bool { return strings.HasPrefix(story, p.events) }) {
		g.t.Fatalf("an ID had the events %q; closed: %v", p.events, p.closed)
	}
	g.trace = append(g.trace, fmt.Sprint(g.now, p.qpn, e.Kind, e.Status, e.Params.QPN))
	return true
}

func (g *game) readAll() {
	for more := true; more; {
		more = g.read(g.a) || g.read(g.b)
	}
}

func (g *game) move(kind, x, y byte) {
	h, peer := g.a, g.b
	if x&1 != 0 {
		h, peer = peer, h
	}
	switch kind %= 16; {
	case kind == 0:
		if y&7 == 0 {
			peer = h
		}
		g.add(h.dial(peer, []bth.Transport{bth.RC, bth.RC, bth.RC, bth.UD}[x>>1&3], ibcm.Params{QPN: g.nextQPN()}), g.nextQPN())
	case kind == 1 && y < 64 && g.listener == nil:
		g.listener = g.b.listen(bth.RC, 2)
	case kind == 1 && y < 32:
		check(g.t, g.listener.Close())
		g.listener = nil
	case kind <= 3:
		g.read(h)
	case kind == 4:
		g.pass([]time.Duration{time.Millisecond, time.Second, 5 * time.Second, 80 * time.Second}[x&3])
	case kind == 5:
		if h.full = y&7 == 0; h.full {
			g.pass(2 * time.Millisecond)
		}
		h.full = false
		h.received += uint64(y >> 7)
	case kind <= 11 && len(g.wire) > 0:
		g.carry(kind, x, y)
	case kind > 11 && len(g.programs) > 0:
		h.full = y > 240
		g.act(g.programs[len(g.programs)-1-int(x)%min(4, len(g.programs))], y)
		h.full = false
	}
}

// carry loses, repeats, damages or delivers any letter on the wire.
func (g *game) carry(kind, x, y byte) {
	at := int(x) % len(g.wire)
	l := g.wire[at]
	if kind != 6 {
		g.wire = slices.Delete(g.wire, at, at+1)
	}
	switch {
	case kind == 7:
		return
	case kind == 8 && g.hostile && x&3 == 0:
		l.Datagram[17] = 0x10 + y%10
	case kind == 8 && g.hostile:
		l.Datagram[24+int(y)%100] ^= x
	}
	g.trace = append(g.trace, string(l.Datagram[:]))
	g.deliver(l)
}

func (g *game) act(p *program, choice byte) {
	if p.closed {
		return
	}
	var err error
	switch choice % 8 {
	case 0:
		p.closed, err = true, p.id.Close()
	case 1:
		err = p.id.Reject(nil)
	case 2:
		err = p.id.Disconnect()
	default:
		if err = p.id.Accept(ibcm.Params{QPN: p.qpn}); err != nil {
			err = p.id.Establish()
		}
	}
	if err != nil && !errors.Is(err, ibcm.ErrState) {
		g.t.Fatal(err)
	}
}

// heal lets the wire and the programs behave, and then wants the two ends of every connection to agree.
func (g *game) heal() {
	for range 200 {
		g.readAll()
		for _, p := range g.programs {
			g.act(p, 7)
		}
		g.flush()
		g.pass(time.Second)
	}
	for _, p := range g.programs {
		if p.closed || g.hostile {
			continue
		}
		ours := must(p.id.Describe())
		for _, q := range g.programs {
			if q.closed || q.qpn != ours.Attributes.RemoteQPN || p.events != "p" || q.events != "qe" {
				continue
			}
			theirs := must(q.id.Describe())
			a, b := ours.Attributes, theirs.Attributes
			if b.RemoteQPN != p.qpn || a.SendPSN != b.ReceivePSN || b.SendPSN != a.ReceivePSN || a.MTU != b.MTU || ours.Local != theirs.Remote {
				g.t.Fatalf("the ends disagree:\n%+v\n%+v", ours, theirs)
			}
		}
	}
}

func play(t rapid.TB, moves []byte, hostile bool) []string {
	g := newGame(t, hostile)
	for m := range slices.Chunk(moves[:len(moves)/3*3], 3) {
		g.move(m[0], m[1], m[2])
	}
	g.heal()
	g.wantEmpty()
	return g.trace
}

func TestAnyOrderOfCallsAndMessagesEndsCleanlyAndRepeats(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		moves := testenv.Noise(rapid.IntRange(0, 1<<24-1).Draw(t, "seed"), 3*rapid.IntRange(50, 600).Draw(t, "moves"))
		hostile := rapid.Bool().Draw(t, "hostile")
		if !slices.Equal(play(t, moves, hostile), play(t, moves, hostile)) {
			t.Fatal("the same moves gave another run")
		}
	})
}

func FuzzManager(f *testing.F) {
	for seed := range 8 {
		f.Add(testenv.Noise(seed, 600))
	}
	f.Fuzz(func(t *testing.T, moves []byte) { play(t, moves[:min(len(moves), 3000)], true) })
}

// With willing programs, and fewer losses in a row than there are retries, nothing fails.
func TestALossyWireOnlyDelays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := newGame(t, false)
		faults := rapid.SliceOfN(rapid.ByteRange(6, 9), 0, 14).Draw(t, "faults")
		run := func() {
			for range 150 {
				for len(g.wire) > 0 {
					fault := byte(9)
					if len(faults) > 0 {
						fault, faults = faults[0], faults[1:]
					}
					g.carry(fault, rapid.Byte().Draw(t, "letter"), 0)
					g.readAll()
					for _, p := range g.programs {
						if g.act(p, 7); strings.HasSuffix(p.events, "d") {
							g.act(p, 2)
						}
					}
				}
				g.pass(time.Second)
			}
			g.readAll()
		}
		g.move(0, 0, 1)
		if run(); must(g.a.Status()).Connections != 1 || must(g.b.Status()).Connections != 1 || len(g.programs) != 2 {
			t.Fatalf("not one connection: %+v", g.programs)
		}
		faults = rapid.SliceOfN(rapid.ByteRange(6, 9), 0, 14).Draw(t, "faults")
		g.act(g.programs[rapid.IntRange(0, 1).Draw(t, "who")], 2)
		if run(); g.programs[0].events != "pdt" || g.programs[1].events != "qedt" || g.a.counters().TimedOut+g.b.counters().TimedOut != 0 {
			t.Fatalf("%+v, %+v", g.programs[0], g.programs[1])
		}
	})
}
