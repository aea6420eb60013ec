package perftest

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"
)

// script plays perftest's side of the TCP exchange from literal bytes, sharing no code with the package.
type script struct {
	conn   net.Conn
	client bool
	// got holds every message from the end under test.
	got [][]byte
	err error
}

const (
	ipv4Keys = "0000:0001:000011:abcdef:00001234:00007f0000010000:00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:01:00000000:\x00"
	ipv6Keys = "0000:0001:000011:abcdef:00001234:00007f0000010000:20:01:0d:b8:00:00:00:00:00:00:00:00:00:00:00:01:00000000:\x00"
)

// swap reads with one call, as perftest does, so a message that is split or too long fails.
func (s *script) swap(message []byte) {
	write := func() {
		if s.err == nil {
			_, s.err = s.conn.Write(message)
		}
	}
	if s.client {
		write()
	}
	if s.err == nil {
		buffer := make([]byte, 1024)
		var n int
		if n, s.err = s.conn.Read(buffer); s.err == nil && n != len(message) {
			s.err = fmt.Errorf("got %d bytes, want %d", n, len(message))
		}
		s.got = append(s.got, buffer[:n])
	}
	if !s.client {
		write()
	}
}

func (s *script) open(version string, page, cacheLine uint32, mtu string) {
	s.swap(append([]byte(version), make([]byte, 16-len(version))...))
	s.swap(binary.BigEndian.AppendUint32(nil, page))
	s.swap(binary.BigEndian.AppendUint32(nil, cacheLine))
	s.swap([]byte(mtu + "\x00"))
}

// play performs the H and R steps of an order. Its report is 2 Mpps of 1000 bytes, peaking a half higher.
func (s *script) play(order string) {
	for _, step := range order {
		switch step {
		case 'H':
			s.swap([]byte(ipv4Keys))
		case 'R':
			for _, word := range []uint64{1000, 77, math.Float64bits(24), math.Float64bits(16), math.Float64bits(2)} {
				s.swap(binary.BigEndian.AppendUint64(nil, word))
			}
		}
	}
}

// record builds the negotiation record of a default ib_write_bw, with fields changed by their offset.
func record(changes map[int]uint64) []byte {
	fields := map[int]uint64{8: 2, 12: 1, 24: 1, 32: 65536, 40: 5000, 52: 1, 56: 5}
	for offset, value := range changes {
		fields[offset] = value
	}
	message := make([]byte, 320)
	for offset, value := range fields {
		if offset == 32 || offset == 40 {
			binary.BigEndian.PutUint64(message[offset:], value)
		} else {
			binary.BigEndian.PutUint32(message[offset:], uint32(value))
		}
	}
	message[224] = 16
	return message
}

// stage is the end under test, with traffic that only notes when it is asked for.
type stage struct {
	net.Conn
	plan    plan
	order   bytes.Buffer
	results []Result
	// packets stands for the device's receive counter.
	packets func() uint64
	onRun   func(ctx context.Context) error
}

func (s *stage) Write(message []byte) (int, error) {
	s.order.WriteString(map[int]string{keysSize: "H", 8: "r"}[len(message)])
	return s.Conn.Write(message)
}

func (s *stage) keys() []keys {
	all := make([]keys, s.plan.qps())
	for i := range all {
		all[i] = keys{outstanding: 1, qpn: 100, address: uint64(i), gid: netip.MustParseAddr("192.0.2.2")}
	}
	return all
}

func (s *stage) connect(context.Context, []keys) error { return s.order.WriteByte('|') }

func (s *stage) connectOverCM(context.Context) error { return s.order.WriteByte('C') }

func (s *stage) run(ctx context.Context, size int, _ *peerState, _ func(Result)) (result Result, err error) {
	s.order.WriteByte('T')
	if s.onRun != nil {
		err = s.onRun(ctx)
	}
	return bandwidthResult(size, 1_000_000, time.Second), err
}

func (s *stage) progress() uint64 {
	if s.packets == nil {
		return 0
	}
	return s.packets()
}

func (s *stage) steps() string { return strings.ReplaceAll(s.order.String(), "rrrrr", "R") }

// against runs the exchange with a scripted peer, which closes the connection when it returns.
func (s *stage) against(ctx context.Context, options Options, peer func(*script)) (*script, error) {
	ours, theirs := net.Pipe()
	s.Conn = ours
	other := &script{conn: theirs, client: !options.client()}
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer theirs.Close()
		peer(other)
	}()
	defer func() { ours.Close(); <-done }()

	c := newChannel(s, options.client())
	var err error
	if s.plan, err = agree(ctx, c, options, 4096); err != nil {
		return other, err
	}
	steps := sequence{plan: s.plan, ctx: ctx, channel: c, traffic: s, report: func(r Result) { s.results = append(s.results, r) }}
	steps.setUp()
	return other, steps.perform()
}

// stall keeps the connection open and silent until the other end gives up.
func (s *script) stall() { _, _ = io.Copy(io.Discard, s.conn) }

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got the error %v, want one with %q", err, part)
		}
	}
}
