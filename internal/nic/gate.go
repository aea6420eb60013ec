package nic

import (
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/congestion"
)

// Work waits at three levels, each served in turn: the NIC's gates, a gate's lanes, and a lane's queue pairs. A gate is
// one limit, such as a path's window. A lane is one client's, so that its share does not grow with its queue pairs.

type gateKind uint8

const (
	openGate   gateKind = iota // for what no path limits: UC, UD and flushes
	pushGate                   // SENDs and WRITEs to one host
	fetchGate                  // READs and atomics from it
	answerGate                 // responses to it
)

type gate struct {
	place member[*gate] // among the NIC's ready gates
	kind  gateKind
	// One of these is the limit.
	window *congestion.Window
	pace   *congestion.AnswerPace
	timer  clock.Timer

	lanes list[*lane]
	// express has the lanes that had neither work nor packets on their way. They get a short turn ahead of the others.
	express list[*lane]
}

type lane struct {
	place member[*lane] // in its gate
	gate  *gate
	jobs  list[*job]
	share congestion.Share
}

// job is a queue pair's requests, or its responses.
type job struct {
	place    member[*job]
	lane     *lane // while it has a place
	endpoint *Endpoint
}

func (n *NIC) initGate(g *gate, kind gateKind) {
	g.kind, g.place.owner = kind, g
	g.timer.Fire = func(clock.Instant) { n.wake(g) }
}

func (l *lane) init(g *gate) { l.gate, l.place.owner = g, l }

func (j *job) init(e *Endpoint) { j.endpoint, j.place.owner = e, j }

func (g *gate) idle() bool { return g.lanes.empty() && g.express.empty() }

// hasOnly reports whether no lane waits but one that does.
func (g *gate) hasOnly(l *lane) bool {
	return l.place.prev == nil && l.place.next == nil && (g.lanes.empty() || g.express.empty())
}

// wake has a gate look again at whether it can open.
func (n *NIC) wake(g *gate) {
	if g.place.in == nil && !g.idle() {
		n.ready.push(&g.place)
	}
}

func (n *NIC) enqueue(j *job, l *lane) {
	if j.lane == l {
		return
	}
	j.cancel()
	j.lane = l
	l.jobs.push(&j.place)
	switch g := l.gate; {
	case l.place.in != nil:
	case g.window != nil && l.share.Idle():
		g.express.push(&l.place)
	default:
		g.lanes.push(&l.place)
	}
	n.wake(l.gate)
}

func (j *job) cancel() {
	l := j.lane
	if l == nil {
		return
	}
	j.place.leave()
	j.lane = nil
	if l.jobs.empty() {
		l.place.leave()
	}
}

// next takes the job whose turn it is, and returns its lane and the packets that it may put on the path. If the gate
// is shut it returns no job, and sets the gate's timer.
func (n *NIC) next(g *gate) (j *job, l *lane, packets int) {
	packets = g.grant(n.now)
	switch {
	case !g.express.empty() && (packets > 0 || g.window.MayOverdraw(&g.express.first.owner.share)):
		l = g.express.first.owner
		if packets == 0 || !g.lanes.empty() {
			packets = congestion.Overdraft
		}
	case packets > 0:
		l = g.lanes.first.owner
	default:
		n.Engine.Timers.FireBy(&g.timer, g.readyAt(n.now))
		return nil, nil, 0
	}
	j = l.jobs.first.owner
	j.cancel()
	if !l.jobs.empty() {
		g.lanes.push(&l.place)
	}
	return j, l, packets
}

func (g *gate) grant(now clock.Instant) int {
	switch {
	case g.window != nil:
		return g.window.Grant(now)
	case g.pace != nil:
		return g.pace.Grant(now)
	}
	return congestion.MaxTurn
}

func (g *gate) readyAt(now clock.Instant) clock.Instant {
	if g.window != nil {
		return g.window.ReadyAt(now)
	}
	return g.pace.ReadyAt()
}
