package decode

import (
	"fmt"
	"io"
	"maps"
	"net/netip"
	"slices"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/referee"
)

// maxListed is how many violations of one rule a summary lists. It counts them all.
const maxListed = 20

// verdict is what the referee makes of a capture.
type verdict struct {
	Violations []referee.Violation     `json:"violations"`
	ByRule     map[referee.Rule]uint64 `json:"violations_by_rule"`
	Doubts     []referee.Violation     `json:"doubts"`
	Counts     referee.Counts          `json:"referee"`

	referee *referee.Referee
}

func newVerdict() verdict {
	return verdict{
		Violations: []referee.Violation{}, ByRule: map[referee.Rule]uint64{}, Doubts: []referee.Violation{},
		referee: referee.New(referee.Options{}),
	}
}

func (v *verdict) judge(p *packet) {
	if p.ICRC == "bad" { // damaged or merged on its way, so the sender may not be to blame
		return
	}
	seen := referee.Packet{Frame: p.Frame, Time: p.at, Source: p.source, Dest: p.dest}
	if seen.ParseHeaders(p.wire) != nil {
		return
	}
	payload := p.wire[len(seen.Header):]
	seen.Payload = payload[:min(len(payload), p.PayloadLength)]
	seen.Snapped = p.PayloadLength - len(seen.Payload)
	v.list(v.referee.See(seen))
	for _, field := range p.CM {
		if qpn, offered := field.value.(uint32); offered && field.key == "qpn" {
			v.referee.RestartQP(p.dest, p.source, bth.QPN(qpn))
		}
	}
}

// restart notes a control datagram to the host, after which it may use the same PSNs for other data.
func (v *verdict) restart(host netip.Addr) { v.referee.Restart(host) }

func (v *verdict) list(violations []referee.Violation) {
	for _, violation := range violations {
		if v.ByRule[violation.Rule]++; v.ByRule[violation.Rule] <= maxListed {
			v.Violations = append(v.Violations, violation)
		}
	}
}

func (v *verdict) finish() {
	last := v.referee.Finish()
	v.list(last.Violations)
	slices.SortStableFunc(v.Violations, func(a, b referee.Violation) int { return a.Frame - b.Frame })
	v.Doubts = append(v.Doubts, last.Doubts[:min(len(last.Doubts), maxListed)]...)
	v.Counts = v.referee.Counts
}

func (v *verdict) print(w io.Writer, packets uint64) {
	for _, violation := range v.Violations {
		fmt.Fprintf(w, "Violation: %v.\n", violation)
	}
	for _, rule := range slices.Sorted(maps.Keys(v.ByRule)) {
		if count := v.ByRule[rule]; count > maxListed {
			fmt.Fprintf(w, "%d more packets break %s.\n", count-maxListed, rule)
		}
	}
	for _, doubt := range v.Doubts {
		fmt.Fprintf(w, "In doubt, since a lost or late packet would look the same: %v.\n", doubt)
	}
	switch judged := v.Counts.Judged; {
	case judged == 0:
		fmt.Fprintln(w, "No packet could be held against the transport's rules.")
	case len(v.Violations) == 0:
		fmt.Fprintf(w, "No violation of the transport's rules in the %d of %d packets that could be judged.\n", judged, packets)
	}
	if v.Counts.Unpaired > 0 {
		fmt.Fprintf(w, "%d answers fit no single flow of requests, so the reaction to them was not judged.\n", v.Counts.Unpaired)
	}
}
