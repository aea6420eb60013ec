package faults

import (
	"strings"
	"testing"

	"github.com/roced/roced/internal/daemon/api"
)

var goodFaults = map[string]string{
	"drop 1% seed=7":                          "drop --direction both --probability 0.01 --seed 7",
	" delay  2ms out opcode=0x11 ":            "delay --direction out --opcode RC_ACKNOWLEDGE --delay 2ms",
	"duplicate in qp=17 psn=0x10 nth=3":       "duplicate --direction in --qp 0x11 --psn 0x10 --nth 3 --count 1",
	"reorder peer=2001:db8::1 count=2 1s":     "reorder --direction both --peer 2001:db8::1 --count 2 --delay 1s",
	"corrupt 100% seed=1":                     "corrupt --direction both --seed 1",
	"rnr in timer=5ms relative-psn=0 round=2": "rnr --direction in --relative-psn 0 --round 2 --timer 5.12ms",
	"rnr timer=0":                             "rnr --direction both --timer 655.36ms",
	"rnr timer=500ms":                         "rnr --direction both --timer 655.36ms",
	"rnr timer=1":                             "rnr --direction both --timer 10us",
	"nak code=2":                              "nak --direction both --code remote-access",
	"nak code=sequence":                       "nak --direction both --code sequence",
	"nak code=31":                             "nak --direction both --code 31",
	"stale-ack out":                           "stale-ack --direction out",
	"cnp opcode=UC_SEND_ONLY":                 "cnp --direction both --opcode UC_SEND_ONLY",
	"ecn":                                     "ecn --direction both",
}

func TestFaultTextMeansWhatTheFlagsDo(t *testing.T) {
	for text, want := range goodFaults {
		if rule, err := parse(text); err != nil || api.FaultArguments(rule) != want {
			t.Errorf("%q is %q (%v), want %q", text, api.FaultArguments(rule), err, want)
		}
	}
}

func TestBadFaultTextIsExplained(t *testing.T) {
	for text, want := range map[string]string{
		"": "give an action", "lose 1%": "unknown action", "drop 0.01": "a chance such as 1%", "drop 0": "a chance such as 1%",
		"drop 0%": "above 0%", "drop NaN%": "above 0%", "drop 101%": "at most 100%", "drop 1% 2%": "the chance again",
		"drop 2ms": "takes no delay", "delay": "give one above 0", "drop qpn=1": "no key", "drop peer=": "needs a value",
		"drop qp=0x1000000": "the most is 0xffffff", "drop nth=0": "counts from 1", "drop opcode=x": "not an opcode",
		"rnr": "needs a timer", "rnr code=1": "needs a timer", "rnr timer=32": "0 to 31", "rnr timer=1s": "up to 655.36ms",
		"nak": "needs a code", "nak timer=1": "needs a code", "nak code=32": "0 to 31", "nak code=1 timer=1": "not both",
		"drop code=0": "takes no timer or code", "drop round=0": "counts from 1", "drop psn=1 relative-psn=1": "not both",
		"cnp opcode=RC_ACKNOWLEDGE": "cannot answer", "stale-ack opcode=UC_SEND_ONLY": "cannot answer",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", text, err, want)
		}
	}
}

func FuzzFaultText(f *testing.F) {
	for text := range goodFaults {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if rule, err := parse(text); err == nil && (rule.Check() != nil || string(rule.Action) != strings.Fields(text)[0]) {
			t.Errorf("%q gives %+v", text, rule)
		}
	})
}
