package referee

import (
	"cmp"
	"slices"

	"github.com/roced/roced/internal/bth"
)

// mayBeTrain reports a packet that may be several, merged by an offload, with no ICRC to tell.
func mayBeTrain(p *Packet) bool {
	length := bth.MTU(p.length())
	return p.Snapped > 0 && (length > bth.MaxMTU || !p.Traits.Any(bth.Ends) && length > bth.MinMTU && !length.Valid())
}

// checkSize judges a packet by itself. An MTU of zero is unknown.
func checkSize(p *Packet, mtu bth.MTU) *Violation {
	length, ends := p.length(), p.Traits.Any(bth.Ends)
	switch {
	case !p.Traits.Any(bth.HasPayload) && length > 0:
		return violation(PayloadFitsMTU, p, "%v has no payload, yet carries %d bytes", p.Opcode(), length)
	case p.Pad() != bth.PadFor(length):
		return violation(Pad, p, "%d bytes of payload need a pad of %d, not %d", length, bth.PadFor(length), p.Pad())
	case !ends && mtu != 0 && length != int(mtu):
		return violation(PayloadFitsMTU, p, "%v carries %d bytes, not the path MTU of %d", p.Opcode(), length, mtu)
	case !ends && !bth.MTU(length).Valid():
		return violation(PayloadFitsMTU, p, "%v carries %d bytes, which is no path MTU", p.Opcode(), length)
	case length > int(cmp.Or(mtu, bth.MaxMTU)):
		return violation(PayloadFitsMTU, p, "%v carries %d bytes, and the path MTU allows %d", p.Opcode(), length, cmp.Or(mtu, bth.MaxMTU))
	case length == 0 && p.Traits.Any(bth.HasPayload) && !p.Traits.Any(bth.Starts):
		return violation(PayloadFitsMTU, p, "%v is empty", p.Opcode())
	default:
		return nil
	}
}

// checkSize also learns the path MTU.
func (f *flow) checkSize(p *Packet) *Violation {
	v := checkSize(p, f.mtu)
	if v == nil && !p.Traits.Any(bth.Ends) {
		f.mtu = bth.MTU(p.length())
	}
	return v
}

// checkOrder holds a new request against its neighbours, whichever came first.
func (h *history) checkOrder(p *Packet) *Violation {
	if before := h.find(p.PSN().Prev()); before != nil && !mayFollow(before.opcode, p.Opcode()) {
		return violation(OpcodeOrder, p, "%v cannot follow the %v of frame %d", p.Opcode(), before.opcode, before.frame)
	}
	if after := h.find(p.PSN().Add(1)); after != nil && !mayFollow(p.Opcode(), after.opcode) {
		return violation(OpcodeOrder, p, "%v cannot precede the %v of frame %d", p.Opcode(), after.opcode, after.frame)
	}
	return nil
}

func mayFollow(first, second bth.Opcode) bool {
	const kind = bth.IsSend | bth.IsWrite
	a, b := first.Traits(), second.Traits()
	if a.Any(bth.Ends) {
		return b.Any(bth.Starts)
	}
	return !b.Any(bth.Starts) && a&kind == b&kind
}

// write is the latest WRITE of several packets. Its PSNs say what each must carry, whichever are missing.
type write struct {
	frame  int
	first  bth.PSN
	length uint32
	mtu    bth.MTU // zero if there is none
}

func (w *write) check(p *Packet) *Violation {
	if !p.Traits.Any(bth.IsWrite) {
		return nil
	}
	length, ends := int64(p.length()), p.Traits.Any(bth.Ends)
	if p.Traits.Any(bth.Starts) {
		total := p.RETH().Length
		if ends && length != int64(total) || !ends && length >= int64(total) {
			return violation(WriteLength, p, "%v carries %d bytes, and its RETH says %d in all", p.Opcode(), length, total)
		}
		if !ends && bth.MTU(length).Valid() {
			*w = write{p.Frame, p.PSN(), total, bth.MTU(length)}
		}
		return nil
	}
	if w.mtu == 0 || p.PSN().Sub(w.first) < 0 {
		return nil
	}
	index, message := p.PSN().Since(w.first), *w
	if ends || index+1 >= w.mtu.Packets(w.length) {
		*w = write{}
	}
	switch sum := int64(index)*int64(message.mtu) + length; {
	case index >= message.mtu.Packets(message.length): // of a later message, whose start is missing
	case ends && sum != int64(message.length):
		return violation(WriteLength, p, "the WRITE ends after %d bytes, and the RETH of frame %d says %d", sum, message.frame, message.length)
	case !ends && sum >= int64(message.length):
		return violation(WriteLength, p, "the WRITE goes on after %d bytes, and the RETH of frame %d says %d", sum, message.frame, message.length)
	}
	return nil
}

const maxReads = 64

// reads is the latest READ requests, repeats included, oldest first.
type reads []read

type read struct {
	frame  int
	psn    bth.PSN
	length uint32
}

func (r *reads) add(p *Packet) {
	if p.Opcode() != bth.ReadRequest {
		return
	}
	if len(*r) == maxReads {
		*r = slices.Delete(*r, 0, 1)
	}
	*r = append(*r, read{p.Frame, p.PSN(), p.RETH().Length})
}

func (r reads) lengthAt(psn bth.PSN) (length uint32) {
	for _, request := range r {
		if request.psn == psn {
			length = max(length, request.length)
		}
	}
	return length
}

// check passes a response that fits any request for its PSN.
func (r reads) check(p *Packet, mtu bth.MTU) *Violation {
	if !p.Traits.Any(bth.IsRead) {
		return nil
	}
	var misfit *read
	for i, request := range r {
		index := p.PSN().Since(request.psn)
		if index > 0 && (mtu == 0 || index >= mtu.Packets(request.length)) {
			continue
		}
		rest, length := int64(request.length)-int64(index)*int64(mtu), int64(p.length())
		// A full packet may end a piece whose request is missing, or go on into the next piece.
		if full := bth.MTU(length); length == rest && p.Traits.Any(bth.Ends) || length <= rest && (full == mtu || mtu == 0 && full.Valid()) {
			return nil
		}
		misfit = &r[i]
	}
	if misfit == nil {
		return nil
	}
	sum := int64(p.PSN().Since(misfit.psn))*int64(mtu) + int64(p.length())
	return violation(ReadLength, p, "%v brings the answer to %d bytes, and frame %d asked for %d", p.Opcode(), sum, misfit.frame, misfit.length)
}
