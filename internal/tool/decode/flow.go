package decode

import (
	"cmp"

	"github.com/roced/roced/internal/bth"
)

type flowKey struct {
	Source string `json:"src"`
	Dest   string `json:"dst"`
	DestQP uint32 `json:"dest_qp"`
}

// flow is the packets from one address to one queue pair. It carries the source's requests, and its answers
// to the other direction's, each with PSNs of their own.
type flow struct {
	flowKey
	Transport     string            `json:"transport,omitempty"`
	Packets       uint64            `json:"packets"`
	PayloadBytes  uint64            `json:"payload_bytes"`
	Seconds       float64           `json:"seconds"`
	Rate          float64           `json:"gbit_per_second"`
	Gaps          uint64            `json:"gaps"`
	SkippedPSNs   uint64            `json:"skipped_psns"`
	Retransmitted uint64            `json:"retransmitted"`
	NAKs          map[string]uint64 `json:"naks"`
	BadICRC       uint64            `json:"bad_icrc"`
	Marked        uint64            `json:"ecn_marked"`
	CNPs          uint64            `json:"cnps"`

	FirstGap            int `json:"first_gap_frame,omitempty"`
	FirstRetransmission int `json:"first_retransmission_frame,omitempty"`
	FirstBadICRC        int `json:"first_bad_icrc_frame,omitempty"`

	span
	requests, responses sequence
}

// sequence follows one series of PSNs.
type sequence struct {
	begun   bool
	highest bth.PSN
	// readLength is that of the READ at highest, if it is one. It takes a PSN for each packet of its answer.
	readLength uint32
}

var nakKinds = map[bth.Syndrome]string{
	bth.NakSequence: "sequence_error", bth.NakInvalidRequest: "invalid_request",
	bth.NakRemoteAccess: "remote_access_error", bth.NakRemoteOperational: "remote_operational_error",
}

func (f *flow) add(p *packet) {
	f.Packets++
	f.PayloadBytes += uint64(p.PayloadLength)
	f.Seconds = f.extend(p.at)
	if f.Seconds > 0 {
		f.Rate = float64(f.PayloadBytes) * 8 / 1e9 / f.Seconds
	}
	if p.ECN != nil && *p.ECN == congestionExperienced {
		f.Marked++
	}
	opcode := bth.Opcode(p.Opcode)
	if p.ICRC == "bad" {
		// A sender whose every ICRC is wrong still has PSNs worth following.
		f.BadICRC++
		f.FirstBadICRC = cmp.Or(f.FirstBadICRC, p.Frame)
	}
	if opcode == bth.CNP {
		f.CNPs++
		return
	}
	f.Transport = opcode.Transport().String()
	if p.AETH != nil {
		if syndrome := bth.Syndrome(p.AETH.Syndrome); syndrome.IsRNR() {
			f.NAKs["rnr"]++
		} else if !syndrome.IsAck() {
			f.NAKs[cmp.Or(nakKinds[syndrome], "other")]++
		}
	}
	switch traits := opcode.Traits(); {
	case opcode.Transport() == bth.UD: // any number of senders, and nobody checks their PSNs
	case !traits.Any(bth.IsResponse):
		f.follow(&f.requests, p, true)
	case traits.Any(bth.IsRead | bth.IsAtomic):
		// Between two answers lie the PSNs of other requests, so only a gap within one counts.
		f.follow(&f.responses, p, !traits.Any(bth.Starts))
	}
}

func (f *flow) troubled() bool { return f.Gaps+f.Retransmitted+f.BadICRC > 0 || len(f.NAKs) > 0 }

func (f *flow) follow(s *sequence, p *packet, adjacent bool) {
	psn := bth.PSN(p.PSN)
	ahead := psn.Sub(s.highest)
	if s.begun && ahead <= 0 {
		f.Retransmitted++
		f.FirstRetransmission = cmp.Or(f.FirstRetransmission, p.Frame)
		return
	}
	if skipped := s.skipped(uint32(ahead)); s.begun && adjacent && skipped > 0 {
		f.Gaps++
		f.SkippedPSNs += uint64(skipped)
		f.FirstGap = cmp.Or(f.FirstGap, p.Frame)
	}
	*s = sequence{begun: true, highest: psn}
	if bth.Opcode(p.Opcode) == bth.ReadRequest {
		s.readLength = cmp.Or(p.RETH, &reth{}).Length
	}
}

// skipped returns the fewest PSNs that a step leaves out, at whichever path MTU.
func (s *sequence) skipped(step uint32) uint32 {
	for mtu := bth.MinMTU; mtu <= bth.MaxMTU; mtu *= 2 {
		if taken := mtu.Packets(s.readLength); taken <= step {
			return step - taken
		}
	}
	return 0
}
