package device

import (
	"time"

	"github.com/roced/roced/internal/clock"
)

const (
	// briefTurn is the longest that others run in an exchange of small messages. A longer turn weighs as much as longTurn of those.
	briefTurn, longTurn = 25 * time.Microsecond, 4
	// Once the evidence passes moveAfter, each further brief turn moves the loop with a chance of one in moveOdds.
	moveAfter, moveOdds = 32, 8
)

// mover notices that whatever brings the loop's frames, such as a second daemon behind a veth, runs on the loop's own
// core. Frames then never come while the loop itself runs. It reads no clock.
type mover struct {
	evidence  int
	last      stepOutcome
	steppedAt clock.Instant
	backlog   bool // what the loop is receiving may all have come during a long turn
}

type stepOutcome uint8

const (
	foundNothing stepOutcome = iota
	sentOnly
	received
	fellAsleep
)

// after takes note of the step that began at now, and reports whether the loop should move to another core. Two loops
// that find each other must not both move, so the time adds a little chance.
func (m *mover) after(now clock.Instant, outcome stepOutcome) (move bool) {
	before, away := m.last, now.Sub(m.steppedAt)
	m.last, m.steppedAt = outcome, now
	switch {
	case outcome != received, before == fellAsleep, before == received && m.backlog:
		return false
	case before != foundNothing || away <= loneYield:
		m.evidence, m.backlog = 0, false
		return false
	}
	weight := 1
	m.backlog = away >= briefTurn
	if m.backlog {
		weight = longTurn
	}
	m.evidence += weight
	if m.evidence <= moveAfter || int(now/1024%moveOdds) >= weight {
		return false
	}
	m.evidence = 0
	return true
}
