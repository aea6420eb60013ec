package referee

import (
	"cmp"
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/roced/roced/internal/bth"
)

const (
	minHistory, maxHistory = 16, 1 << 13
	// A request this far from the highest PSN belongs to a new connection.
	farPSNs = 1 << 16
	// So does one that differs from a settled request after this much silence.
	longSilence = time.Second
)

// record is what is kept of a request.
type record struct {
	frame    int
	sent     int64 // when it last went, in nanoseconds
	psn      bth.PSN
	headers  uint32 // checksums
	payload  uint32
	answer   uint32 // of an atomic's first answer
	length   int32
	captured int32
	opcode   bth.Opcode
	used     bool
	answered bool
	// mayBeOldest says that an answer may have left this the oldest unacknowledged request.
	mayBeOldest bool
	refused     bool // by a NAK
	asksAck     bool
}

func recordOf(p *Packet) record {
	headers := p.Header[bth.Size:]
	if p.Opcode() == bth.ReadRequest {
		headers = headers[:len(headers)-4] // a repeat may ask for less
	}
	return record{
		frame: p.Frame, sent: p.Time.UnixNano(), psn: p.PSN(), opcode: p.Opcode(), used: true, asksAck: p.AckReq(),
		headers: crc32.ChecksumIEEE(headers), payload: crc32.ChecksumIEEE(p.Payload),
		length: int32(p.length()), captured: int32(len(p.Payload)),
	}
}

// difference names what sets a repeat apart. The BTH's flags may change.
func (r *record) difference(repeat *record) string {
	switch {
	case r.opcode != repeat.opcode:
		return "opcode"
	case r.length != repeat.length:
		return "length"
	case r.headers != repeat.headers:
		return "extension headers"
	case r.captured == repeat.captured && r.payload != repeat.payload:
		return "payload"
	default:
		return ""
	}
}

func (r *record) compare(p *Packet, repeat *record) *Violation {
	if part := r.difference(repeat); part != "" {
		return violation(RepeatEqualsOriginal, p, "it differs from the %v of frame %d in its %s", r.opcode, r.frame, part)
	}
	return nil
}

// history is a flow's latest requests, in a ring that grows with them.
type history struct {
	records         []record
	reliable        bool
	lowest, highest bth.PSN
	last            bth.PSN
	lastAt          time.Time
}

func (h *history) begun() bool { return len(h.records) > 0 }

func (h *history) slot(psn bth.PSN) *record { return &h.records[int(psn)&(len(h.records)-1)] }

func (h *history) find(psn bth.PSN) *record {
	if !h.begun() {
		return nil
	}
	if r := h.slot(psn); r.used && r.psn == psn && h.highest.Since(psn) < farPSNs {
		return r
	}
	return nil
}

func (h *history) add(r record, spare *int) {
	if !h.begun() {
		h.records, *spare = make([]record, minHistory), *spare-minHistory
		h.lowest, h.highest, h.reliable = r.psn, r.psn, r.opcode.Transport() == bth.RC
	}
	if size := len(h.records); h.slot(r.psn).used && size < maxHistory && *spare >= size {
		old := h.records
		h.records, *spare = make([]record, 2*size), *spare-size
		for _, kept := range old {
			if kept.used {
				*h.slot(kept.psn) = kept
			}
		}
	}
	*h.slot(r.psn) = r
	if r.psn.Sub(h.highest) > 0 {
		h.highest = r.psn
	} else if r.psn.Sub(h.lowest) < 0 {
		h.lowest = r.psn
	}
	if h.highest.Since(h.lowest) > farPSNs {
		h.lowest = h.highest.Add(uint32(bth.MaxPSN) + 1 - farPSNs)
	}
}

// readMTU is the path MTU of the responses to the flow's READs, or zero.
func (f *flow) readMTU() bth.MTU { return cmp.Or(f.mtu, f.responseMTU) }

// taken returns the most PSNs that the highest request may take.
func (f *flow) taken() uint32 {
	return max(f.readMTU(), bth.MinMTU).Packets(f.reads.lengthAt(f.highest))
}

// skipped returns the fewest PSNs that a request leaves out.
func (f *flow) skipped(psn bth.PSN) int32 {
	if !f.begun() {
		return 0
	}
	return psn.Sub(f.highest) - int32(f.taken())
}

// covers reports whether an answer with the PSN fits the flow's requests.
func (f *flow) covers(psn bth.PSN) bool {
	return f.begun() && psn.Sub(f.lowest) >= -1 && f.skipped(psn) <= 0
}

// beginsAgain guesses that the QP was connected anew by means that the capture does not show.
func (f *flow) beginsAgain(p *Packet, this *record) bool {
	if !f.begun() {
		return false
	}
	if f.skipped(p.PSN()) > farPSNs || p.PSN().Sub(f.lowest) < -farPSNs {
		return true
	}
	original := f.find(p.PSN())
	if original == nil || original.difference(this) == "" {
		return false
	}
	settled := !f.hasAck || f.acked.Sub(f.highest) >= 0
	return !f.reliable || settled && p.Traits.Any(bth.Starts) && p.Time.Sub(f.lastAt) > longSilence
}

// checkAtomic holds a replayed atomic answer to the first: the operation must not run twice.
func (h *history) checkAtomic(p *Packet) *Violation {
	request := h.find(p.PSN())
	if request == nil || p.Opcode() != bth.AtomicAcknowledge {
		return nil
	}
	sum := crc32.ChecksumIEEE(binary.BigEndian.AppendUint64(nil, p.AtomicAck()))
	if !request.answered {
		request.answered, request.answer = true, sum
	}
	if request.answer != sum {
		return violation(RepeatEqualsOriginal, p, "it gives another value than the first answer to the atomic of frame %d", request.frame)
	}
	return nil
}
