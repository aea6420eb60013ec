//go:build interop

package interop

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/referee"
	"github.com/roced/roced/internal/tool/conform"
	"github.com/roced/roced/test/testbed"
)

var stall = flag.Duration("stall", 0, "stop roced conform or its sender for this long, again and again")

// patience is how often the waits of a run have been doubled.
type patience int

const mostPatience patience = 4

// limits gives roced conform its waits, which a time scale is to multiply.
func (p patience) limits(scale time.Duration) string {
	return fmt.Sprintf("--time-scale %d --timeout %v --settle %v --quiet %v",
		scale, 3*time.Second<<p/scale, 300*time.Millisecond<<p/scale, 100*time.Millisecond<<p/scale)
}

// timedRules are those that a stall of either side can seem to break.
var timedRules = []string{
	conform.RuleCompletes, conform.RuleResendsOnNak, conform.RuleResendsOnTime, conform.RuleResendsOnRNR, conform.RuleStopsAtAck,
	conform.RuleGoesOn, conform.RuleStopsAtNak, string(referee.GoBackToNAK), string(referee.RNRWait),
}

// expectPasses holds that each case passes. A stall can fail or skip any case, whatever its limits, so those that time may
// explain run again with twice the patience. A sender's fault comes every time. A run returns the cases that passed.
func expectPasses(t *testing.T, patterns string, run func(p patience, cases string) (passed []string)) {
	t.Helper()
	cases, err := conform.Select(strings.Split(patterns, ","))
	must(t, err)
	var open []string
	for _, c := range cases {
		open = append(open, c.Name)
	}
	for p := patience(0); len(open) > 0; p++ {
		if p > mostPatience {
			t.Fatalf("these cases never passed: %v", open)
		}
		passed := run(p, strings.Join(open, ","))
		open = slices.DeleteFunc(open, func(name string) bool { return slices.Contains(passed, name) })
	}
}

// passedCases waits for roced conform, and ends the test at a failure that time has no part in.
func passedCases(t *testing.T, p *testbed.Process) (passed []string) {
	t.Helper()
	status, failed := p.Wait(), false
	for line := range strings.Lines(p.Stdout()) {
		switch words := append(strings.Fields(line), "", "", ""); words[0] {
		case "pass":
			passed = append(passed, words[1])
		case "skip":
			t.Log(line)
		case "FAIL":
			if t.Log(line); !slices.Contains(timedRules, strings.TrimSuffix(words[2], ":")) {
				t.FailNow()
			}
			failed = true
		}
	}
	if status == 2 {
		t.Log("no verdict:", p.Stderr())
	} else {
		equal(t, "the exit status", status, map[bool]int{false: 0, true: 1}[failed])
	}
	return passed
}

// disturb obeys -stall until roced conform ends.
func disturb(t *testing.T, judge *testbed.Process, senderPID int) {
	if *stall == 0 {
		return
	}
	done := make(chan struct{})
	t.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		for time.Sleep(rand.N(time.Second)); !judge.Exited() && t.Context().Err() == nil; time.Sleep(rand.N(500 * time.Millisecond)) {
			pid := []int{senderPID, judge.PID()}[rand.N(2)]
			_ = syscall.Kill(pid, syscall.SIGSTOP) // it may have exited
			time.Sleep(*stall)
			_ = syscall.Kill(pid, syscall.SIGCONT)
		}
	}()
}
