// Package perftest is the other end of the unmodified perftest programs, ib_write_bw and its seven
// siblings, as server or client.
//
// The two ends agree on a test and swap their keys over TCP or RC (channel.go, opening.go), in an order
// that each program fixes (sequence.go). The traffic itself is posted and polled on the engine's own loop
// (bandwidth.go, latency.go). The daemon's standing target runs a passive end for each client (passive.go).
package perftest

import (
	"fmt"
	"strings"

	"github.com/roced/roced/internal/bth"
)

// Verb is the operation that a test measures. The values are perftest's own.
type Verb uint32

// The verbs.
const (
	Send   Verb = 0
	Write  Verb = 2
	Read   Verb = 4
	Atomic Verb = 5
)

func (v Verb) String() string {
	return nameOf(v, "send", "send_imm", "write", "write_imm", "read", "atomic")
}

// fetches reports whether the responder answers with data.
func (v Verb) fetches() bool { return v == Read || v == Atomic }

// Connection is a transport service. The values are perftest's own.
type Connection uint32

// The connections.
const (
	RC Connection = iota
	UC
	UD
)

func (c Connection) String() string {
	return nameOf(c, "RC", "UC", "UD", "raw Ethernet", "XRC", "DC", "SRD")
}

func (c Connection) transport() bth.Transport {
	return [...]bth.Transport{RC: bth.RC, UC: bth.UC, UD: bth.UD}[c]
}

// Test names one of the eight programs.
type Test struct {
	Verb    Verb
	Latency bool
}

// Tests lists the eight programs.
var Tests = []Test{
	{Write, false}, {Write, true}, {Read, false}, {Read, true},
	{Send, false}, {Send, true}, {Atomic, false}, {Atomic, true},
}

// String returns the program's name without its "ib_".
func (t Test) String() string {
	if t.Latency {
		return t.Verb.String() + "_lat"
	}
	return t.Verb.String() + "_bw"
}

// ParseTest is the inverse of String. It also takes the program's full name.
func ParseTest(name string) (Test, error) {
	names := make([]string, len(Tests))
	for i, test := range Tests {
		names[i] = test.String()
		if names[i] == strings.TrimPrefix(name, "ib_") {
			return test, nil
		}
	}
	return Test{}, fmt.Errorf("there is no test %q: choose from %s", name, strings.Join(names, ", "))
}

// pingPong reports whether both ends take turns to send.
func (t Test) pingPong() bool { return t.Latency && !t.Verb.fetches() }

func nameOf[T ~uint32](value T, names ...string) string {
	if value < T(len(names)) {
		return names[value]
	}
	return fmt.Sprintf("unknown(%d)", uint32(value))
}
