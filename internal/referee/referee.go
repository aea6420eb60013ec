// Package referee judges a series of packets by the transport's rules.
//
// Some violations show in a packet or two, and See returns them. Others look just like a packet that was
// lost or still in flight, and only the rest of the connection tells which it was: Finish returns those.
package referee

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/roced/roced/internal/bth"
)

const (
	// MaxFlows is how many flows are judged. Packets of later ones are only counted.
	MaxFlows = 1 << 13
	// maxRecords bounds the histories of all flows together.
	maxRecords = 1 << 21
	// maxMisfits is how many answers in a row undo a pairing.
	maxMisfits = 16
)

// Packet is a packet as it passed the point of observation. Leave out those with a bad ICRC.
type Packet struct {
	Frame        int
	Time         time.Time
	Source, Dest netip.Addr
	bth.Packet
	// Snapped is how many bytes of the payload the capture lacks.
	Snapped int
}

func (p *Packet) length() int { return len(p.Payload) + p.Snapped }

// Options says what is known of the point of observation. The zero value suits any capture.
type Options struct {
	// Lossless promises that the referee is shown, in order, every packet that the requester sent, and
	// just those answers that reach it. Packets may still cross in flight.
	Lossless bool
	// MTU is the path MTU. With zero, each flow's first full packet tells it.
	MTU bth.MTU
	// MinTimeout is the shortest ACK time-out that a requester may have. Zero means 1 ms.
	MinTimeout time.Duration
}

// Counts says how much was judged.
type Counts struct {
	Judged uint64 `json:"judged"`
	// Unpaired answers fit no flow of requests, or several, so nothing was held against a requester.
	Unpaired      uint64 `json:"unpaired_answers"`
	PastFlowLimit uint64 `json:"past_flow_limit"`
}

// A Referee follows every connection that it is shown, in bounded memory. It keeps no part of a packet's
// buffer, and belongs to one goroutine.
type Referee struct {
	Counts

	options Options
	flows   map[flowKey]*flow
	between map[hosts][]*flow
	paths   map[hosts]*path // under both orders
	from    map[netip.Addr][]*flow
	spare   int // records that histories may still grow by
	verdict Verdict
}

// Verdict is what only the whole of a connection shows: the first packet for each flow and rule.
type Verdict struct {
	Violations []Violation
	// Doubts break a rule unless a packet was lost or in flight, which the capture cannot tell.
	Doubts []Violation
}

type hosts struct{ source, dest netip.Addr }

type flowKey struct {
	hosts
	qp bth.QPN
}

// flow is the packets from one address to one QP: the source's requests, and its answers to another flow's.
type flow struct {
	history
	recovery
	path  *path
	mtu   bth.MTU
	write write
	reads reads
	// responseMTU is kept apart from mtu, since the pairing that brought it is a guess.
	responseMTU bth.MTU

	answers  *flow // whose requests this flow answers
	answerer *flow
	misfits  int // answers in a row that do not fit those requests
	// strayNak says that one of the flow's NAKs could not be paired. The requester may have obeyed it.
	strayNak bool
	// strayAck is the highest PSN that unpaired answers acknowledge, which makes earlier NAKs stale.
	strayAck    bth.PSN
	hasStrayAck bool
}

// New returns a referee that has seen nothing.
func New(options Options) *Referee {
	options.MinTimeout = cmp.Or(options.MinTimeout, time.Millisecond)
	return &Referee{
		options: options, spare: maxRecords,
		flows: map[flowKey]*flow{}, between: map[hosts][]*flow{}, paths: map[hosts]*path{}, from: map[netip.Addr][]*flow{},
	}
}

// See judges the next packet of either direction. It returns at most one violation, since one fault often
// breaks several rules.
func (r *Referee) See(p Packet) []Violation {
	if v := r.judge(&p); v != nil {
		return []Violation{*v}
	}
	return nil
}

func (r *Referee) judge(p *Packet) *Violation {
	if p.Opcode() == bth.CNP || mayBeTrain(p) {
		return nil
	}
	if p.Opcode().Transport() == bth.UD {
		r.Judged++
		return checkSize(p, r.options.MTU)
	}
	f := r.flowOf(p)
	if f == nil {
		r.PastFlowLimit++
		return nil
	}
	r.Judged++
	if p.Traits.Any(bth.IsResponse) {
		return r.answer(f, p)
	}
	return r.request(f, p)
}

func (r *Referee) flowOf(p *Packet) *flow {
	key := flowKey{hosts{p.Source, p.Dest}, p.DestQP()}
	f := r.flows[key]
	if f == nil && len(r.flows) < MaxFlows {
		f = &flow{mtu: r.options.MTU, path: r.pathOf(key.hosts)}
		r.flows[key] = f
		r.between[key.hosts] = append(r.between[key.hosts], f)
		r.from[p.Source] = append(r.from[p.Source], f)
	}
	return f
}

func (r *Referee) pathOf(h hosts) *path {
	if r.paths[h] == nil {
		shared := new(path)
		r.paths[h], r.paths[hosts{h.dest, h.source}] = shared, shared
	}
	return r.paths[h]
}

func (r *Referee) request(f *flow, p *Packet) *Violation {
	this := recordOf(p)
	if !r.options.Lossless && f.beginsAgain(p, &this) {
		r.restart(f)
	}
	size := f.checkSize(p)
	var skip *Violation
	if skipped := f.skipped(p.PSN()); skipped > 0 {
		f.path.mishaps++
		f.disordered, f.lossy = true, true
		if r.options.Lossless {
			skip = violation(ConsecutivePSNs, p, "it follows PSN %d, and leaves out %d", f.highest, skipped)
		}
	}
	original := f.find(p.PSN())
	this.refused = f.sequence.pending && f.sequence.psn == this.psn
	var recovered *Violation
	if p.Opcode().Transport() == bth.RC {
		recovered = f.checkRecovery(p, original, &r.options)
	}
	f.reads.add(p)
	f.last, f.lastAt = p.PSN(), p.Time
	if original != nil {
		original.sent = this.sent
		return cmp.Or(original.compare(p, &this), recovered)
	}
	order, length := f.checkOrder(p), f.write.check(p)
	f.add(this, &r.spare)
	return cmp.Or(size, skip, order, length, recovered)
}

func (r *Referee) answer(f *flow, p *Packet) *Violation {
	syndrome := p.AETH().Syndrome
	if !syndrome.IsAck() && !syndrome.IsRNR() && (syndrome < bth.NakSequence || syndrome > bth.NakRemoteOperational) {
		return violation(ReservedSyndrome, p, "it carries the %v", syndrome)
	}
	requests := r.pair(f, p)
	if syndrome > bth.NakSequence || syndrome == bth.NakSequence && requests == nil {
		f.path.mishaps++
	}
	if requests == nil {
		f.noteStray(p)
		r.Unpaired++
		return checkSize(p, r.options.MTU)
	}
	requests.noteAnswer(p)
	size := checkSize(p, requests.readMTU())
	if size == nil && !p.Traits.Any(bth.Ends) {
		requests.responseMTU = bth.MTU(p.length())
	}
	return cmp.Or(size, requests.reads.check(p, requests.readMTU()), requests.checkAtomic(p))
}

func (f *flow) noteStray(p *Packet) {
	through := p.PSN()
	if !p.AETH().Syndrome.IsAck() {
		f.strayNak, through = true, through.Prev()
	}
	if !f.hasStrayAck || through.Sub(f.strayAck) > 0 {
		f.strayAck, f.hasStrayAck = through, true
	}
}

// pair finds the requests that a packet answers. No header names the sender's QP, so the PSN must tell.
func (r *Referee) pair(f *flow, p *Packet) *flow {
	if f.answers != nil && f.answers.covers(p.PSN()) {
		f.misfits = 0
		return f.answers
	}
	if f.misfits++; f.answers != nil && f.misfits < maxMisfits {
		return nil
	}
	var found *flow
	for _, other := range r.between[hosts{p.Dest, p.Source}] {
		if other.answerer != nil || !other.reliable || p.Opcode() != bth.Acknowledge && !other.fetches {
			continue
		}
		if !other.covers(p.PSN()) {
			if lost := other.lowest.Sub(p.PSN()); lost > 0 && lost < minHistory && p.AETH().Syndrome == bth.NakSequence {
				return nil // it may ask for that flow's first packets
			}
			continue
		}
		if found != nil {
			return nil
		}
		found = other
	}
	if found != nil {
		if f.answers != nil {
			f.answers.answerer, f.answers.lossy, f.answers.disordered = nil, true, true
			f.answers.responseMTU = 0
		}
		f.answers, found.answerer = found, f
		if f.hasStrayAck && found.covers(f.strayAck) {
			found.acked, found.hasAck = f.strayAck, true
		}
		f.hasStrayAck = false
	}
	return found
}

// Restart says that the host's connections begin anew, so that their PSNs may come again with other contents.
func (r *Referee) Restart(host netip.Addr) {
	for _, f := range r.from[host] {
		r.restart(f)
	}
}

// RestartQP is Restart for the packets from source to one QP of dest.
func (r *Referee) RestartQP(source, dest netip.Addr, qp bth.QPN) {
	if f := r.flows[flowKey{hosts{source, dest}, qp}]; f != nil {
		r.restart(f)
	}
}

func (r *Referee) restart(f *flow) {
	f.conclude(&r.verdict)
	if f.answerer != nil {
		f.answerer.answers = nil
	}
	r.spare += len(f.records)
	*f = flow{mtu: r.options.MTU, path: f.path, answers: f.answers, strayNak: f.strayNak}
}

// Finish ends every connection, and returns what See could not yet tell, in the order of the frames.
func (r *Referee) Finish() Verdict {
	for _, f := range r.flows {
		r.restart(f)
	}
	verdict := r.verdict
	r.verdict = Verdict{}
	for _, list := range [][]Violation{verdict.Violations, verdict.Doubts} {
		slices.SortFunc(list, func(a, b Violation) int { return cmp.Or(a.Frame-b.Frame, cmp.Compare(a.Rule, b.Rule)) })
	}
	return verdict
}

func (v *Verdict) add(first *Violation, proven bool) {
	list := &v.Doubts
	if proven {
		list = &v.Violations
	}
	if first != nil && len(*list) < MaxFlows {
		*list = append(*list, *first)
	}
}
