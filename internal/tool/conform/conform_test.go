package conform

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket/pcapgo"
	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/referee"
)

const skip = "skip"

func must(t rapid.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// verdicts has the broken rule, or skip, of each case that did not pass.
func verdicts(t rapid.TB, b *Bench, s *scripted) map[string]string {
	t.Helper()
	got, results := map[string]string{}, 0
	must(t, b.Run(context.Background(), Cases, func(r Result) error {
		results++
		if r.Failure != nil {
			got[r.Case] = r.Failure.Rule
			t.Logf("%s: %v", r.Case, r.Failure)
			if r.Failure.Frame < 1 || r.Failure.Frame > len(r.frames) {
				t.Errorf("%s names frame %d of %d", r.Case, r.Failure.Frame, len(r.frames))
			}
		} else if r.Skipped != "" {
			got[r.Case] = skip
		}
		return nil
	}))
	if results != len(Cases) || s.open != 0 {
		t.Errorf("%d of %d cases have a result, and %d connections are still open", results, len(Cases), s.open)
	}
	return got
}

func TestEachFaultFailsItsOwnCasesAndNoOthers(t *testing.T) {
	const (
		naked    = "lost-first lost-middle lost-at-wrap"
		timedOut = "lost-last lost-ack lost-nak ack-stale"
	)
	type broken = map[referee.Rule]string // the cases for each rule
	for name, row := range map[string]struct {
		fault
		broken
	}{
		"none":                             {none, nil},
		"the ICRC is wrong with a pad":     {badICRC, broken{RuleICRC: "length-padded"}},
		"the R_Key is 0":                   {wrongKey, broken{RuleAsOrdered: "*"}},
		"the seventh packet is wrong":      {wrongData, broken{RulePattern: "psn-wrap lost-* ack-* fatal-nak"}},
		"no pad":                           {noPad, broken{referee.Pad: "length-padded"}},
		"a full packet is never the last":  {fullPacketIsNeverLast, broken{referee.WriteLength: "length-mtu"}},
		"a packet exceeds the MTU":         {lastIsTooLong, broken{referee.PayloadFitsMTU: "length-above-mtu"}},
		"a message starts twice":           {restartsMessage, broken{referee.OpcodeOrder: "length-two-mtus"}},
		"a message stalls":                 {stallsAtTwoPackets, broken{RuleCompletes: "length-two-mtus"}},
		"PSN 0 is left out":                {skipsPSNZero, broken{referee.ConsecutivePSNs: "*-wrap"}},
		"a repeat differs":                 {repeatDiffers, broken{referee.RepeatEqualsOriginal: "lost-* ack-late ack-stale rnr-* retry-limit"}},
		"it goes back to the start":        {goesBackToStart, broken{referee.GoBackToNAK: "lost-middle lost-at-wrap"}},
		"it goes back past the NAK":        {goesBackPastNak, broken{referee.GoBackToNAK: naked}},
		"a sequence NAK stops it":          {diesOnNak, broken{RuleResendsOnNak: naked}},
		"no timer":                         {noTimer, broken{RuleResendsOnTime: timedOut, skip: "retry-limit"}},
		"it ignores a merged ACK":          {needsEveryAck, broken{RuleStopsAtAck: "ack-merged"}},
		"a merged ACK stops it":            {diesOnMergedAck, broken{RuleGoesOn: "ack-merged"}},
		"it ignores ACKs after going back": {forgetsWhatItSent, broken{RuleStopsAtAck: "ack-late"}},
		"it takes a stale ACK as new":      {takesStaleAckAsNew, broken{RuleResendsOnTime: "ack-stale"}},
		"no RNR wait":                      {noRNRWait, broken{referee.RNRWait: "rnr-*"}},
		"an RNR NAK stops it":              {diesOnRNR, broken{RuleResendsOnRNR: "rnr-*"}},
		"a second RNR NAK stops it":        {diesOnSecondRNR, broken{RuleResendsOnRNR: "rnr-repeated"}},
		"one retry too many":               {oneRetryTooMany, broken{RuleRetriesEnd: "retry-limit"}},
		"it ignores a fatal NAK":           {ignoresFatalNak, broken{RuleStopsAtNak: "fatal-nak"}},
		"it takes a fatal NAK as an ACK":   {takesFatalNakAsAck, broken{RuleStopsAtNak: "fatal-nak"}},
		"a start revives a failed QP":      {startsAfterFatalNak, broken{RuleStopsAtNak: "fatal-nak"}},
		"the 44-byte FPGA": {likeOldFPGA, broken{
			RuleResendsOnNak: naked, RuleResendsOnTime: timedOut, RuleResendsOnRNR: "rnr-*", skip: "retry-limit",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			want := map[string]string{}
			for rule, patterns := range row.broken {
				cases, err := Select(strings.Fields(patterns))
				must(t, err)
				for _, c := range cases {
					want[c.Name] = string(rule)
				}
			}
			b, s := newBench(usual, row.fault)
			if row.fault == forgetsWhatItSent {
				s.delay = 0 // or it has sent everything again before the late ACKs come
			}
			if got := verdicts(t, b, s); !maps.Equal(got, want) {
				t.Errorf("got  %v\nwant %v", got, want)
			}
		})
	}
}

func TestCorrectSendersPassWhateverTheirHabits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b, s := newBench(habits{
			timeout:  time.Duration(rapid.IntRange(1, 300).Draw(t, "time-out")) * time.Millisecond,
			delay:    time.Duration(rapid.IntRange(0, 400).Draw(t, "delay")) * time.Microsecond,
			window:   rapid.IntRange(1, 10).Draw(t, "window"),
			ackEvery: rapid.IntRange(1, 10).Draw(t, "ackEvery"),
		}, none)
		b.MTU, b.Send = 0, rapid.Bool().Draw(t, "send")
		if got := verdicts(t, b, s); len(got) > 0 || b.MTU != scriptedMTU {
			t.Errorf("at path MTU %d these did not pass: %v", b.MTU, got)
		}
	})
}

func TestATimeoutThatCrossesANakIsNoFailure(t *testing.T) {
	skipped := 0
	for delay := time.Duration(0); delay <= 150*time.Microsecond; delay += 10 * time.Microsecond {
		b, s := newBench(habits{timeout: 50 * time.Microsecond, delay: delay, window: 64, ackEvery: 1}, none)
		for name, verdict := range verdicts(t, b, s) {
			if skipped++; verdict != skip || delay == 0 {
				t.Errorf("with answers that take %v, %s gives %s", delay, name, verdict)
			}
		}
	}
	if skipped == 0 {
		t.Error("no time-out crossed a NAK")
	}
}

func TestOddLengthsAreAskedOnlyOfSendersThatTakeThem(t *testing.T) {
	b, s := newBench(usual, noPad)
	b.AnyLength = false
	if got := verdicts(t, b, s); !maps.Equal(got, map[string]string{"length-padded": skip}) {
		t.Errorf("got %v", got)
	}
}

func TestASilentSenderGetsNoVerdict(t *testing.T) {
	for _, mtu := range []bth.MTU{0, scriptedMTU} {
		b, s := newBench(usual, silent)
		b.MTU = mtu
		err := b.Run(t.Context(), Cases, func(r Result) error { return errors.New(r.Case + " has a result") })
		if err == nil || !strings.Contains(err.Error(), "no packet came from 192.0.2.10") || s.open != 0 {
			t.Errorf("the error is %v, with %d connections open", err, s.open)
		}
	}
}

func TestAnInterruptedCaseClosesItsConnection(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	b, s := newBench(usual, none)
	s.mangle = func(transport []byte) []byte {
		cancel()
		return transport
	}
	if err := b.Run(ctx, Cases, nil); !errors.Is(err, context.Canceled) || s.open != 0 {
		t.Errorf("the error is %v, with %d connections open", err, s.open)
	}
}

func TestSelectRefusesAPatternThatMatchesNothing(t *testing.T) {
	for _, pattern := range []string{"lost", "[", ""} {
		if _, err := Select([]string{"psn-wrap", pattern}); err == nil {
			t.Errorf("%q was taken", pattern)
		}
	}
}

func TestTheReportLeadsToTheOffendingPacket(t *testing.T) {
	b, _ := newBench(usual, goesBackToStart)
	b.AnyLength = false
	cases, err := Select([]string{"length-padded", "lost-first", "lost-middle"})
	must(t, err)
	var text, junit bytes.Buffer
	report := Report{Out: &text, Captures: filepath.Join(t.TempDir(), "new")}
	var failure *Failure
	must(t, b.Run(t.Context(), cases, func(r Result) error {
		failure = r.Failure
		return report.Add(r)
	}))
	report.Abort(errors.New("a <cause>"))
	must(t, report.WriteJUnit(&junit, `a "name" & more`))

	var got struct {
		Suite junitSuite `xml:"testsuite"`
	}
	must(t, xml.Unmarshal(junit.Bytes(), &got))
	if s := got.Suite; s.Name != `a "name" & more` || [4]int{s.Tests, s.Failures, s.Skipped, s.Errors} != [4]int{4, 1, 1, 1} ||
		s.Cases[0].Skipped == nil || s.Cases[1].Failure != nil || s.Cases[2].Failure.Type != "go-back-to-nak" || s.Cases[3].Error.Message != "a <cause>" {
		t.Errorf("the JUnit file is\n%s", &junit)
	}
	if !strings.Contains(text.String(), "FAIL  lost-middle       "+failure.String()) {
		t.Errorf("the text is\n%s", &text)
	}

	files, err := filepath.Glob(filepath.Join(report.Captures, "*"))
	must(t, err)
	if !slices.Equal(files, []string{filepath.Join(report.Captures, "lost-middle.pcap")}) {
		t.Fatalf("the captures are %v", files)
	}
	file, err := os.ReadFile(files[0])
	must(t, err)
	capture, err := pcapgo.NewReader(bytes.NewReader(file))
	must(t, err)
	var data []byte
	for range failure.Frame {
		data, _, err = capture.ReadPacketData()
		must(t, err)
	}
	if _, transport, _ := frame.Parse(data); failure.Frame == 1 || bth.Header(transport).Opcode() != bth.WriteFirst {
		t.Errorf("frame %d is not the repeat of the first packet", failure.Frame)
	}
}

func TestTheManualNamesEveryCase(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/conform.md")
	must(t, err)
	for _, c := range Cases {
		if !bytes.Contains(manual, []byte("`"+c.Name+"`")) {
			t.Errorf("%s is missing", c.Name)
		}
	}
}

// FuzzBench has each three bytes of a script change one packet: where, by what, and how much to cut off its end.
func FuzzBench(f *testing.F) {
	f.Add(uint8(8), false, []byte{0, 0x11, 0})
	f.Add(uint8(13), true, []byte{0, 0, 0, 11, 3, 0, 1, 0x30, 255})
	f.Add(uint8(19), false, []byte{0, 0, 0, 9, 0x80, 1})
	f.Fuzz(func(t *testing.T, which uint8, findMTU bool, script []byte) {
		b, s := newBench(usual, none)
		if findMTU {
			b.MTU = 0
		}
		s.mangle = func(transport []byte) []byte {
			if len(script) >= 3 {
				transport[int(script[0])%len(transport)] ^= script[1]
				transport, script = transport[:max(bth.Size, len(transport)-int(script[2]))], script[3:]
			}
			return transport
		}
		_ = b.Run(t.Context(), Cases[int(which)%len(Cases):][:1], func(r Result) error { // a run may well end without a verdict
			if r.Failure != nil && (r.Failure.Rule == "" || r.Failure.Frame > len(r.frames)) {
				t.Errorf("%+v, with %d frames", r.Failure, len(r.frames))
			}
			return nil
		})
		if s.open != 0 {
			t.Errorf("%d connections are still open", s.open)
		}
	})
}
