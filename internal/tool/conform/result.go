package conform

import (
	"fmt"
	"time"
)

// The rules that need a provocation, or knowledge of what was asked for. The referee has the others.
const (
	RuleICRC          = "icrc"
	RuleAsOrdered     = "as-ordered"
	RulePattern       = "pattern"
	RuleCompletes     = "completes"
	RuleResendsOnNak  = "resends-after-nak"
	RuleResendsOnTime = "resends-after-timeout"
	RuleResendsOnRNR  = "resends-after-rnr"
	RuleStopsAtAck    = "stops-after-ack"
	RuleGoesOn        = "goes-on"
	RuleStopsAtNak    = "stops-after-fatal-nak"
	RuleRetriesEnd    = "retries-end"
)

// Failure is a broken rule.
type Failure struct {
	Rule string
	// Frame counts from 1 in the case's capture. For a packet that never came it is the frame that called for it.
	Frame int
	Text  string
}

func (f Failure) String() string {
	if f.Frame == 0 {
		return f.Rule + ": " + f.Text
	}
	return fmt.Sprintf("%s: frame %d: %s", f.Rule, f.Frame, f.Text)
}

// Result is a case's verdict. With neither a Failure nor a reason to skip, it passed.
type Result struct {
	Case    string
	Failure *Failure
	Skipped string
	Elapsed time.Duration

	frames []captured
}
