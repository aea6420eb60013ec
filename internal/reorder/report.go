package reorder

import "github.com/roced/roced/internal/bth"

const (
	// MostMissing is the longest gap that a report can name.
	MostMissing = 127

	// A report's PSN is reportAge behind the packet that it names, and a stride more for each that is missing. That is
	// older than any ACK that a network delays, and still within the half of the PSNs that counts as past.
	reportAge, stride = 1 << 22, 4 * Reach
)

// Report tells a requester what lies behind a gap, which a NAK cannot. It travels as the PSN of an ACK that is long out of
// date, and that any other requester discards.
type Report struct {
	// Reached has left the path, and so has all that was sent before it.
	Reached bth.PSN
	// Missing is how many packets just before that one are lost.
	Missing int
}

// PSN returns that of the report's ACK.
func (r Report) PSN() bth.PSN {
	return (r.Reached - bth.PSN(reportAge+r.Missing*stride)) & bth.MaxPSN
}

// ParseReport reads an ACK's PSN as a report on one of so many packets, from the oldest on.
func ParseReport(psn, oldest bth.PSN, count int) (r Report, ok bool) {
	offset := psn.Since(oldest) % stride
	r.Reached = oldest.Add(offset)
	r.Missing = (int(r.Reached.Since(psn)) - reportAge) / stride
	return r, int(offset) < count && r.Reached.Since(psn) >= reportAge && r.Missing <= MostMissing
}

const enoughSigns, mostSigns = 4, 16

// Habit is what responders have seen of how one host mends gaps. The zero value takes it to go back N.
type Habit struct{ signs int }

// MendedAlone follows a repeat that left out the packets behind it.
func (h *Habit) MendedAlone() { h.signs = min(h.signs+1, mostSigns) }

// WentOn follows each packet by which a repeat went further than was needed.
func (h *Habit) WentOn() { h.signs = max(h.signs-1, 0) }

// Selective reports whether the host has use for reports.
func (h *Habit) Selective() bool { return h.signs >= enoughSigns }
