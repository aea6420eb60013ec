package perftest

import (
	"bytes"
	"encoding/json"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
)

// replay is a connection whose peer has said all that it will.
type replay struct {
	net.Conn
	said *bytes.Reader
}

func (r replay) Read(b []byte) (int, error)     { return r.said.Read(b) }
func (replay) Write(b []byte) (int, error)      { return io.Discard.Write(b) }
func (replay) SetReadDeadline(time.Time) error  { return nil }
func (replay) SetWriteDeadline(time.Time) error { return nil }

func FuzzExchange(f *testing.F) {
	opening, keys := []byte("\x00\x00\x10\x00\x00\x00\x00\x405\x00"), []byte(ipv4Keys)
	rest := slices.Concat(bytes.Repeat(keys, 4), bytes.Repeat([]byte{0x7f, 0xf0, 0, 0, 0, 0, 0, 0}, 5), keys)
	for test := range uint8(2 * len(Tests)) {
		f.Add(test, slices.Concat(version(606).encode(), opening, rest))
		f.Add(test, slices.Concat(version(629).encode(), opening, record(nil), rest))
	}
	f.Fuzz(func(t *testing.T, choice uint8, said []byte) {
		options := Options{Test: Tests[int(choice/2)%len(Tests)], Host: []string{"", "server"}[choice%2]}
		s := &stage{Conn: replay{said: bytes.NewReader(said)}}
		c := newChannel(s, options.client())
		p, err := agree(t.Context(), c, options, 4096)
		if err != nil {
			return
		}
		if buffer := 2 * p.qps() * p.span(); buffer > MaxBuffer || !p.mtu.Valid() || p.qps()*p.rxDepth() > MaxQueued {
			t.Fatalf("agreed to %+v", p)
		}
		for _, size := range p.sizes() {
			if stride, end := p.rotation(size); max(end-stride, 0)+size > p.span() {
				t.Fatalf("messages of %d bytes leave the buffer of %+v", size, p)
			}
		}
		s.plan = p
		steps := sequence{plan: p, ctx: t.Context(), channel: c, traffic: s, report: func(r Result) {
			if _, err := json.Marshal(r); err != nil {
				t.Fatal(err)
			}
		}}
		steps.setUp()
		_ = steps.perform()
	})
}

func TestKeysMatchPerftestsFormat(t *testing.T) {
	want := keys{1, 0x11, 0xabcdef, 0x1234, 0x7f0000010000, netip.MustParseAddr("192.0.2.1")}
	if got, err := parseKeys([]byte(ipv4Keys)); got != want || err != nil || string(want.encode()) != ipv4Keys {
		t.Errorf("parsed %+v, %v; encoded %q", got, err, want.encode())
	}
}

func TestKeysSurviveTheWire(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := keys{
			outstanding: rapid.IntRange(0, 0xffff).Draw(t, "outstanding"),
			qpn:         bth.QPN(rapid.Uint32Max(1<<24-1).Draw(t, "qpn")),
			psn:         bth.PSN(rapid.Uint32Max(1<<24-1).Draw(t, "psn")),
			rkey:        rapid.Uint32().Draw(t, "rkey"),
			address:     rapid.Uint64().Draw(t, "address"),
			gid:         netip.AddrFrom16(rapid.Make[[16]byte]().Draw(t, "gid")).Unmap(),
		}
		message := want.encode()
		if got, err := parseKeys(message); got != want || err != nil || len(message) != keysSize {
			t.Fatalf("%q became %+v, %v", message, got, err)
		}
	})
}
