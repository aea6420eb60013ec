package referee

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
)

var requester, responder = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

// step is a packet of a scripted connection. Its PSN counts from one that is about to wrap.
type step struct {
	op       bth.Opcode
	psn      uint32
	length   int
	total    uint32 // the RETH's length, or an atomic's answer
	syndrome bth.Syndrome
	fill     byte
	noPad    bool
	qp       bth.QPN
	after    time.Duration
}

const firstPSN = bth.MaxPSN - 2

func (s step) packet() (p Packet) {
	traits := s.op.Traits()
	fields := bth.Fields{Opcode: s.op, PSN: firstPSN.Add(s.psn), DestQP: 17 + s.qp, AckReq: traits.Any(bth.Ends)}
	if !s.noPad {
		fields.Pad = uint8(bth.PadFor(s.length))
	}
	b := fields.Append(nil)
	if traits.Any(bth.HasRETH) {
		b = bth.RETH{Length: s.total}.Append(b)
	} else if traits.Any(bth.HasAETH) {
		b = append(bth.AETH{Syndrome: s.syndrome}.Append(b), byte(s.total))
	}
	if err := p.ParseHeaders(append(b, make([]byte, 32)...)); err != nil {
		panic(err)
	}
	p.Payload, p.Source, p.Dest = slices.Repeat([]byte{s.fill}, s.length), requester, responder
	if traits.Any(bth.IsResponse) {
		p.Source, p.Dest = responder, requester
	}
	return p
}

type script = []step

func sends(psns ...uint32) (s script) {
	for _, psn := range psns {
		s = append(s, step{op: bth.SendOnly, psn: psn, length: 8})
	}
	return s
}

func middles(psns ...uint32) (s script) {
	for _, psn := range psns {
		s = append(s, step{op: bth.SendMiddle, psn: psn, length: 256})
	}
	return s
}

func answer(syndrome bth.Syndrome, psn uint32) script {
	return script{{op: bth.Acknowledge, psn: psn, syndrome: syndrome}}
}

func later(by time.Duration, s script) script { s[0].after = by; return s }

func onQP(qp bth.QPN, s script) script {
	for i := range s {
		s[i].qp = qp
	}
	return s
}

// play returns each violation as "rule@frame", and each doubt with a question mark.
func play(options Options, steps script) string {
	r, now := New(options), time.Unix(1, 0)
	var violations []Violation
	for i, s := range steps {
		now = now.Add(10*time.Microsecond + s.after)
		p := s.packet()
		p.Frame, p.Time = i+1, now
		violations = append(violations, r.See(p)...)
	}
	verdict, text := r.Finish(), ""
	for _, v := range append(violations, verdict.Violations...) {
		text += fmt.Sprintf("%s@%d", v.Rule, v.Frame)
	}
	for _, v := range verdict.Doubts {
		text += fmt.Sprintf("%s@%d?", v.Rule, v.Frame)
	}
	return text
}

func TestEachFaultBreaksItsRuleAlone(t *testing.T) {
	join := slices.Concat[script]
	const nak, ms = bth.NakSequence, time.Millisecond
	rnr := bth.RNRNak(20) // 10.24 ms
	first := step{op: bth.WriteFirst, length: 256, total: 600}
	middle, last := step{op: bth.WriteMiddle, psn: 1, length: 256}, step{op: bth.WriteLast, psn: 2, length: 88}
	changed := script{{op: bth.SendOnly, length: 8, fill: 1}}
	for name, c := range map[string]struct {
		steps script
		want  string
	}{
		"a WRITE":                   {script{first, middle, last}, ""},
		"a changed payload":         {join(sends(0, 1), changed), "repeat-equals-original@3"},
		"a changed RETH":            {script{first, {op: bth.WriteFirst, length: 256, total: 344}}, "repeat-equals-original@2"},
		"a changed opcode":          {join(middles(0), script{{op: bth.SendFirst, length: 256}}), "repeat-equals-original@2"},
		"a change after a time-out": {join(sends(0, 1), answer(bth.Ack, 0), later(2*time.Second, slices.Clone(changed))), "repeat-equals-original@4"},
		"a new connection":          {join(sends(0), answer(bth.Ack, 0), later(2*time.Second, slices.Clone(changed))), ""},
		"an atomic run twice": {script{{op: bth.FetchAdd}, {op: bth.AtomicAcknowledge}, {op: bth.FetchAdd}, {op: bth.AtomicAcknowledge, total: 1}},
			"repeat-equals-original@4"},

		"going back":                   {join(sends(0, 1, 2, 3), answer(nak, 1), sends(1, 2, 3)), ""},
		"packets in flight":            {join(sends(0, 2), answer(nak, 1), sends(3, 4, 1, 2, 3, 4)), ""},
		"a selective repair":           {join(sends(0, 1, 2, 3), answer(nak, 1), sends(1, 4), answer(nak, 3), sends(3, 5)), ""},
		"a probe crosses the NAK":      {join(sends(0, 1, 2, 3), answer(nak, 2), sends(0, 2, 3)), ""},
		"a stale NAK":                  {join(sends(0, 1, 2, 3), answer(bth.Ack, 2), answer(nak, 1), sends(3)), ""},
		"not far enough":               {join(sends(0, 1, 2, 3), answer(nak, 1), sends(2, 3), later(ms, sends(1))), "go-back-to-nak@6"},
		"never far enough":             {join(sends(0, 2, 3), answer(nak, 1), sends(2, 3)), "go-back-to-nak@5"},
		"lost twice, perhaps":          {join(sends(0, 2, 3), answer(nak, 1), sends(2, 3), later(ms, sends(1))), "go-back-to-nak@5?"},
		"lost twice, on a lossy path":  {join(onQP(1, sends(50, 52)), sends(0, 2, 3), answer(nak, 1), sends(2, 3)), "go-back-to-nak@7?"},
		"never, on a lossy path":       {join(onQP(1, sends(50, 52)), sends(0, 2, 3), answer(nak, 1), slices.Repeat(sends(2, 3), habit)), "go-back-to-nak@7"},
		"a duplicate, perhaps":         {join(sends(0, 2), answer(nak, 1), sends(2)), "go-back-to-nak@4?"},
		"an earlier NAK":               {join(sends(0, 3), answer(nak, 1), sends(1, 2), answer(nak, 3), sends(1, 2, 3)), ""},
		"an earlier NAK, unpaired":     {join(sends(2), answer(nak, 0), sends(0, 1, 3), answer(nak, 2), sends(0, 1, 2, 3)), ""},
		"an atomic's answer is missed": {join(script{{op: bth.FetchAdd}}, sends(1, 2, 4), answer(nak, 3), sends(1, 2, 3, 4)), ""},
		"lost twice after an RNR NAK": {join(sends(0, 1, 2), answer(rnr, 0), later(11*ms, sends(0, 2)), answer(nak, 1), sends(2), later(ms, sends(1))),
			"go-back-to-nak@8?"},
		"too far":              {join(sends(0, 1, 2, 3), answer(nak, 2), sends(0, 1, 2, 3)), "go-back-to-nak@6"},
		"too far, after a gap": {join(sends(0, 1, 3), answer(nak, 2), sends(0, 1, 2, 3)), "go-back-to-nak@5"},
		"one too far":          {join(middles(0, 1, 2, 3), answer(nak, 2), middles(1, 2, 3)), "go-back-to-nak@6"},
		"a lost NAK, perhaps":  {join(sends(0, 1, 2, 3), answer(nak, 2), later(70*ms, sends(0, 1, 2, 3))), "go-back-to-nak@6?"},
		"two connections": {join(sends(0, 1, 2), onQP(1, sends(50, 51, 52)), onQP(7, answer(nak, 51)), sends(2), onQP(1, sends(52))),
			"go-back-to-nak@9"},
		"a stale NAK after an unpaired ACK": {join(sends(0, 1, 2, 3, 4), onQP(1, sends(3, 4)), onQP(7, join(answer(bth.Ack, 3), answer(nak, 1))), later(ms, sends(4))), ""},
		"two connections alike":             {join(sends(0, 1, 2), onQP(1, sends(0, 1, 2)), onQP(7, answer(nak, 1)), sends(2), onQP(1, sends(1, 2))), ""},

		"a kept wait":                   {join(sends(0), answer(rnr, 0), sends(1), later(11*ms, sends(0, 1))), ""},
		"a short wait":                  {join(sends(0), answer(rnr, 0), later(9*ms, sends(0)), answer(bth.Ack, 0)), "rnr-wait@3"},
		"no wait":                       {join(sends(0), answer(rnr, 0), sends(0), answer(bth.Ack, 0)), "rnr-wait@3"},
		"a probe crosses the RNR":       {join(sends(0), later(ms, answer(rnr, 0)), sends(0), answer(rnr, 0), later(11*ms, sends(0))), ""},
		"a probe gains on its original": {join(sends(0), answer(rnr, 0), later(110*time.Microsecond, sends(0))), "rnr-wait@3?"},
		"an RNR on a lossy path":        {join(onQP(1, sends(50, 52, 54)), sends(0), answer(rnr, 0), sends(0)), "rnr-wait@6?"},
		"no wait, on a lossy path":      {join(onQP(1, sends(50, 52, 54)), sends(0), slices.Repeat(join(answer(rnr, 0), sends(0)), habit)), "rnr-wait@6"},
		"an RNR overtakes a response":   {join(script{{op: bth.FetchAdd}}, sends(1), answer(rnr, 1), script{{op: bth.AtomicAcknowledge}}, sends(1)), ""},
		"a lost RNR, perhaps":           {join(sends(0, 2, 1), answer(rnr, 0), later(ms, sends(0))), "rnr-wait@5?"},

		"no path MTU":             {script{{op: bth.SendFirst, length: 1000}}, "payload-fits-mtu@1"},
		"two path MTUs":           {script{{op: bth.SendFirst, length: 512}, middles(1)[0]}, "payload-fits-mtu@2"},
		"over the path MTU":       {join(middles(0), script{{op: bth.SendLast, psn: 1, length: 260}}), "payload-fits-mtu@2"},
		"an empty Last":           {script{{op: bth.SendLast}}, "payload-fits-mtu@1"},
		"an ACK with a payload":   {script{{op: bth.Acknowledge, length: 4}}, "payload-fits-mtu@1"},
		"no pad":                  {script{{op: bth.SendOnly, length: 5, noPad: true}}, "pad@1"},
		"a short WRITE":           {script{first, {op: bth.WriteLast, psn: 2, length: 84}}, "write-length@2"},
		"a long WRITE":            {script{first, middle, {op: bth.WriteMiddle, psn: 2, length: 256}}, "write-length@3"},
		"a wrong Only":            {script{{op: bth.WriteOnly, length: 8, total: 9}}, "write-length@1"},
		"a missed Last and First": {script{first, middle, {op: bth.WriteLast, psn: 4, length: 4}}, ""},
		"another flow's response": {script{{op: bth.ReadRequest, total: 600}, {op: bth.ReadResponseFirst, length: 256}, {op: bth.SendFirst, psn: 2, length: 512}}, ""},
		"responses of two path MTUs": {script{{op: bth.ReadRequest, total: 2000}, {op: bth.ReadResponseFirst, length: 256}, {op: bth.ReadResponseMiddle, psn: 1, length: 512}},
			"payload-fits-mtu@3"},
		"a short READ": {script{{op: bth.ReadRequest, total: 12}, {op: bth.ReadResponseOnly, length: 8}}, "read-length@2"},
		"a long READ": {script{{op: bth.ReadRequest, total: 300}, {op: bth.ReadResponseFirst, length: 256}, {op: bth.ReadResponseLast, psn: 1, length: 48}},
			"read-length@3"},
		"a READ asked again for less": {script{{op: bth.ReadRequest, total: 600}, {op: bth.ReadRequest, total: 256}, {op: bth.ReadResponseOnly, length: 256}}, ""},
		"a Middle after an Only":      {join(sends(0), middles(1)), "opcode-order@2"},
		"a SEND within a WRITE":       {join(script{first}, middles(1)), "opcode-order@2"},
		"a late misfit":               {join(sends(1), middles(0)), "opcode-order@2"},
		"a reserved syndrome":         {answer(0x40, 0), "reserved-syndrome@1"},
	} {
		if got := play(Options{}, c.steps); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestALosslessViewProvesMore(t *testing.T) {
	for want, steps := range map[string]script{
		"consecutive-psns@2": sends(0, 2),
		"go-back-to-nak@6":   slices.Concat(sends(0, 1, 2, 3), answer(bth.NakSequence, 2), later(time.Second, sends(0, 1, 2))),
	} {
		if got := play(Options{Lossless: true}, steps); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestMissedFramesProveNothing(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var steps script
		for psn := uint32(0); psn < 60; {
			middles, rest := random.Uint32N(4), 1+random.IntN(256)
			steps = append(steps, step{op: bth.WriteFirst, psn: psn, length: 256, total: 256*(middles+1) + uint32(rest)})
			for i := range middles {
				steps = append(steps, step{op: bth.WriteMiddle, psn: psn + 1 + i, length: 256})
			}
			psn += middles + 2
			steps = append(steps, step{op: bth.WriteLast, psn: psn - 1, length: rest})
		}
		lost := random.Uint32N(50)
		steps = slices.Concat(steps, answer(bth.NakSequence, lost), steps[lost:])
		steps = slices.DeleteFunc(steps[random.IntN(40):], func(step) bool { return random.IntN(5) == 0 })
		steps = append(steps, answer(bth.Ack, 55)...)
		if got := play(Options{}, steps); got != "" && got[len(got)-1] != '?' {
			t.Errorf("seed %d: %s", seed, got)
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	r := New(Options{})
	for qp := range bth.QPN(MaxFlows + 1) {
		r.See(onQP(qp, sends(0))[0].packet())
	}
	for psn := range uint32(4 * maxHistory) {
		r.See(sends(psn)[0].packet())
	}
	if held := maxRecords - r.spare; r.PastFlowLimit != 1 || held != (MaxFlows-1)*minHistory+maxHistory {
		t.Error(r.PastFlowLimit, held)
	}
	if r.Finish(); r.spare != maxRecords {
		t.Errorf("%d records were not given back", maxRecords-r.spare)
	}
}

func FuzzSee(f *testing.F) {
	f.Add([]byte{4, 0, 2, 0, 4, 1, 2, 0, 0x11, 0, 0, 0x60, 4, 1, 2, 0, 0x0C, 2, 0, 9, 0x0D, 2, 64, 0}, false)
	f.Fuzz(func(t *testing.T, data []byte, lossless bool) {
		r, frame := New(Options{Lossless: lossless}), 0
		for b := range slices.Chunk(data, 4) {
			if len(b) < 4 || !bth.Opcode(b[0]).Known() {
				continue
			}
			p := step{op: bth.Opcode(b[0]), psn: uint32(b[1]&15) << (b[1] >> 4), length: 4 * int(b[2]), total: 64 * uint32(b[3]), syndrome: bth.Syndrome(b[3])}.packet()
			frame++
			p.Frame, p.Time = frame, time.Unix(0, int64(frame)*50_000)
			for _, v := range r.See(p) {
				if v.Rule == "" || v.Frame < 1 || v.Frame > frame {
					t.Fatalf("at frame %d: %v", frame, v)
				}
			}
		}
		if r.Finish(); r.spare != maxRecords {
			t.Fatalf("%d records were not given back", maxRecords-r.spare)
		}
	})
}
