package decode

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/tool/rate"
)

// MaxFlows is how many flows a summary keeps apart. Packets of later ones are only counted.
const MaxFlows = 1 << 16

// summary explains a whole capture. docs/decode.md lists the JSON keys, which are a promise.
type summary struct {
	Packets          uint64            `json:"packets"`
	Seconds          float64           `json:"seconds"`
	BadICRC          uint64            `json:"bad_icrc"`
	Truncated        uint64            `json:"truncated"`
	Unreadable       uint64            `json:"unreadable"`
	ControlDatagrams uint64            `json:"control_datagrams"`
	PastFlowLimit    uint64            `json:"past_flow_limit"`
	PassedOver       uint64            `json:"passed_over"`
	PassedOverBy     map[string]uint64 `json:"passed_over_by_reason"`
	Flows            []*flow           `json:"flows"`
	verdict

	byKey map[flowKey]*flow
	span
}

func newSummary() *summary {
	return &summary{Flows: []*flow{}, byKey: map[flowKey]*flow{}, verdict: newVerdict()}
}

// span is from the earliest time that it was shown to the latest.
type span struct{ first, last time.Time }

func (s *span) extend(t time.Time) (seconds float64) {
	if s.first.IsZero() || t.Before(s.first) {
		s.first = t
	}
	if t.After(s.last) {
		s.last = t
	}
	return s.last.Sub(s.first).Seconds()
}

// Summarize explains a capture flow by flow. If the stream is damaged, it explains what came before the
// damage and then returns an error.
func Summarize(out io.Writer, in io.Reader, options Options) error {
	s, d := newSummary(), newDissector(options.ControlPort)
	s.PassedOverBy = d.passedOver
	err := eachRecord(in, d, func(r record) error { s.add(r); return nil })
	if err != nil && s.Packets+s.ControlDatagrams == 0 {
		return err
	}
	s.finish()
	for _, count := range s.PassedOverBy {
		s.PassedOver += count
	}
	if options.JSON {
		return cmp.Or(json.NewEncoder(out).Encode(s), err)
	}
	return cmp.Or(s.print(out), err)
}

func (s *summary) add(r record) {
	switch r := r.(type) {
	case *control:
		s.ControlDatagrams++
		if r.MetadataValid || r.StartTransfer {
			s.restart(r.envelope.dest)
		}
	case *control64:
		s.ControlDatagrams++
		if r.parsed.Request == datagram.RequestOpen && !r.parsed.AckValid {
			s.restart(r.dest)
		}
	case *ignoredDatagram:
		s.PassedOverBy[reasonNames[otherTraffic]]++
	case *rejected:
		s.Packets++
		s.Unreadable++
	case *packet:
		s.Packets++
		s.judge(r)
		s.Seconds = s.extend(r.at)
		switch r.ICRC {
		case "bad":
			s.BadICRC++
		case "truncated":
			s.Truncated++
		}
		key := flowKey{r.Source, r.Dest, r.DestQP}
		f := s.byKey[key]
		if f == nil && len(s.Flows) == MaxFlows {
			s.PastFlowLimit++
			return
		} else if f == nil {
			f = &flow{flowKey: key, NAKs: map[string]uint64{}}
			s.byKey[key], s.Flows = f, append(s.Flows, f)
		}
		f.add(r)
	}
}

func (s *summary) print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "%d packets in %d flows over %.6f s; %d control datagrams\n", s.Packets, len(s.Flows), s.Seconds, s.ControlDatagrams)
	if len(s.Flows) > 0 {
		fmt.Fprintln(w, "\nSOURCE\tDESTINATION\tQP\tTYPE\tPACKETS\tPAYLOAD\tRATE\tGAPS\tRETRANSMITTED\tNAKS\tBAD ICRC")
	}
	for _, f := range s.Flows {
		var naks uint64
		for _, count := range f.NAKs {
			naks += count
		}
		fmt.Fprintf(w, "%s\t%s\t0x%06x\t%s\t%d\t%d\t%s\t%d\t%d\t%d\t%d\n", f.Source, f.Dest, f.DestQP, cmp.Or(f.Transport, "-"),
			f.Packets, f.PayloadBytes, rate.Gbps(f.Rate), f.Gaps, f.Retransmitted, naks, f.BadICRC)
	}
	fmt.Fprintln(w)
	switch {
	case s.Packets == 0:
		fmt.Fprintln(w, "The capture holds no RoCE packet, so nothing was checked. Check its interface and filter: RoCEv2 goes to UDP port 4791.")
	case len(s.Flows) > 0 && !slices.ContainsFunc(s.Flows, (*flow).troubled):
		fmt.Fprintln(w, "No gap, retransmission, NAK or bad ICRC.")
	}
	s.printFindings(w)
	if s.Packets > 0 {
		s.verdict.print(w, s.Packets)
	}
	for _, reason := range slices.Sorted(maps.Keys(s.PassedOverBy)) {
		fmt.Fprintf(w, "%d frames were passed over: %s.\n", s.PassedOverBy[reason], reasonMeanings[reason])
	}
	return w.Flush()
}

var reasonMeanings = map[string]string{
	"other_traffic":     "they are neither RoCE nor control datagrams",
	"cut_short":         "they end within their outer headers; raise the snap length",
	"bad_ip_length":     "they are malformed, with an IP length too small for a UDP header; check their sender",
	"unknown_tunnel":    "they are in a tunnel whose contents cannot be read",
	"ip_fragment":       "they are IP fragments that complete no mirrored packet",
	"unknown_link_type": "their link type is not supported",
}

var nakMeanings = map[string]string{
	"sequence_error":           "it missed a packet, or dropped one for its ICRC",
	"rnr":                      "it had no receive posted",
	"invalid_request":          "it refused the opcode, the length or the number of READs; compare the path MTUs",
	"remote_access_error":      "it refused the key, the address range or the rights",
	"remote_operational_error": "it failed within itself",
	"other":                    "the syndrome is a reserved one",
}

func (s *summary) printFindings(w io.Writer) {
	note := func(count uint64, format string, arguments ...any) {
		if count > 0 {
			fmt.Fprintf(w, format+"\n", arguments...)
		}
	}
	for _, f := range s.Flows {
		name := fmt.Sprintf("%s > %s QP 0x%06x", f.Source, f.Dest, f.DestQP)
		note(f.Gaps, "%s: %d gaps skip %d PSNs, first at frame %d: packets were lost or reordered before this capture, or by it.", name, f.Gaps, f.SkippedPSNs, f.FirstGap)
		note(f.Retransmitted, "%s: %d packets go back to an earlier PSN, first at frame %d.", name, f.Retransmitted, f.FirstRetransmission)
		for _, kind := range slices.Sorted(maps.Keys(f.NAKs)) {
			note(f.NAKs[kind], "%s: the source sent %d NAKs (%s): %s.", name, f.NAKs[kind], kind, nakMeanings[kind])
		}
		note(f.BadICRC, "%s: %d packets have a bad ICRC, first at frame %d. A ConnectX drops these without counting them.", name, f.BadICRC, f.FirstBadICRC)
		note(f.Marked, "%s: %d packets carry a switch's congestion mark.", name, f.Marked)
		note(f.CNPs, "%s: %d CNPs ask the destination to slow down.", name, f.CNPs)
	}
	note(s.Unreadable, "%d packets have headers that cannot be read: decode without --summary says why.", s.Unreadable)
	note(s.PastFlowLimit, "%d packets belong to flows past the first %d, and are not explained.", s.PastFlowLimit, MaxFlows)
	note(s.Truncated, "The ICRC of %d packets was not captured.", s.Truncated)
}
