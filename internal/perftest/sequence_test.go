package perftest

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type fields = map[int]uint64

var (
	writeBW, writeLat   = Test{Write, false}, Test{Write, true}
	readBW, readLat     = Test{Read, false}, Test{Read, true}
	sendBW, sendLat     = Test{Send, false}, Test{Send, true}
	atomicBW, atomicLat = Test{Atomic, false}, Test{Atomic, true}
)

func times(n int, order string) string { return strings.Repeat(order, n) }

// In an order, H is a swap of keys, | connects, R is a swap of results and T is traffic; t is the client's alone.
var programs = []struct {
	flags   string
	options Options
	record  fields
	order   string
}{
	{"", Options{Test: writeBW}, nil, "H|HHtHRH"},
	{"-q 3", Options{Test: writeBW, QPs: 3}, fields{52: 3}, "HHH|HHHHtHRH"},
	{"-a", Options{Test: writeBW, AllSizes: true}, fields{0: 1, 32: 8 << 20}, "H|HH" + times(23, "t") + "HRH"},
	{"-b", Options{Test: writeBW, Bidirectional: true}, nil, "H|HHHTRH"},
	{"-a -b", Options{Test: writeBW, AllSizes: true, Bidirectional: true}, fields{0: 1, 32: 8 << 20}, "H|HH" + times(23, "HTHR") + "H"},
	{"-D 3 --report_gbits", Options{Test: writeBW, Duration: 3 * time.Second, Gbits: true}, fields{20: 1, 24: 0, 40: 0, 56: 3}, "H|HHtHRH"},
	{"-c UC", Options{Test: writeBW, Connection: UC}, fields{4: 1}, "H|HHtHRH"},
	{"", Options{Test: readBW}, fields{8: 4, 40: 1000}, "H|HHtHRH"},
	{"", Options{Test: atomicBW}, fields{8: 5, 16: 1, 32: 8, 40: 1000}, "H|HHtHRH"},
	{"-A CMP_AND_SWAP", Options{Test: atomicBW, CompareSwap: true}, fields{8: 5, 32: 8, 40: 1000}, "H|HHtHRH"},
	{"-q 2", Options{Test: sendBW, QPs: 2}, fields{8: 0, 40: 1000, 52: 2}, "HH|HHHHTH"},
	{"-b", Options{Test: sendBW, Bidirectional: true}, fields{8: 0, 40: 1000}, "H|HHHTRH"},
	{"-b -D 1", Options{Test: sendBW, Bidirectional: true, Duration: time.Second}, fields{8: 0, 20: 1, 40: 0, 56: 1}, "H|HHHTH"},
	{"-a -b", Options{Test: sendBW, AllSizes: true, Bidirectional: true}, fields{0: 1, 8: 0, 32: 8 << 20, 40: 1000}, "H|HH" + times(23, "HTRH") + "H"},
	{"-a -c UD", Options{Test: sendBW, AllSizes: true, Connection: UD}, fields{0: 1, 4: 2, 8: 0, 32: 1024, 40: 1000}, "H|HH" + times(10, "HTH") + "H"},
	{"--send_with_imm", Options{Test: sendBW, Immediate: true}, fields{8: 1, 40: 1000}, "H|HHHTH"},
	{"--write_with_imm", Options{Test: writeBW, Immediate: true}, fields{8: 3}, "H|HHHTH"},
	{"--write_with_imm -a -b", Options{Test: writeBW, Immediate: true, AllSizes: true, Bidirectional: true}, fields{0: 1, 8: 3, 32: 8 << 20}, "H|HH" + times(23, "HTHR") + "H"},
	{"--write_with_imm", Options{Test: writeLat, Immediate: true}, fields{8: 3, 12: 0, 32: 2, 40: 1000}, "HH|HHHT"},
	{"", Options{Test: writeLat}, fields{12: 0, 32: 2, 40: 1000}, "HH|HHT"},
	{"", Options{Test: readLat}, fields{8: 4, 12: 0, 32: 2, 40: 1000}, "HH|HHtH"},
	{"", Options{Test: atomicLat}, fields{8: 5, 12: 0, 16: 1, 32: 8, 40: 1000}, "HH|HHtH"},
	{"-a", Options{Test: sendLat, AllSizes: true}, fields{0: 1, 8: 0, 12: 0, 32: 8 << 20, 40: 1000}, "H|HH" + times(23, "HT") + "H"},
}

func TestEveryProgramVersionAndRole(t *testing.T) {
	for _, program := range programs {
		for _, version := range []string{"6.06", "6.20", "6.28", "6.29", "6.30"} {
			for host, ownTraffic := range map[string]string{"": "", "server": "T"} {
				options := program.options
				options.Host = host
				t.Run(fmt.Sprintf("%v %s %s client=%v", options.Test, program.flags, version, options.client()), func(t *testing.T) {
					var s stage
					peer, err := s.against(t.Context(), options, func(peer *script) {
						peer.open(version, 4096, 64, "3")
						if version >= "6.28" {
							peer.swap(record(program.record))
						}
						peer.play(program.order)
						if version == "6.06" && peer.err == nil {
							_, peer.err = peer.conn.Write([]byte("done\x00"))
						}
					})
					if err != nil || peer.err != nil {
						t.Fatalf("ours: %v; the peer's: %v", err, peer.err)
					}
					if want := strings.ReplaceAll(program.order, "t", ownTraffic); s.steps() != want {
						t.Errorf("the order is %s, want %s", s.steps(), want)
					}
					if opening := bytes.Join(peer.got[:4], nil); string(opening) != "6.29"+times(14, "\x00")+"\x10\x00\x00\x00\x00\x405\x00" {
						t.Errorf("the opening is %q", opening)
					}
					if version >= "6.28" && !bytes.Equal(peer.got[4], record(program.record)) {
						t.Errorf("the parameters are\n%x, want\n%x", peer.got[4], record(program.record))
					}
				})
			}
		}
	}
}

func TestPeersResultIsShownOrAdded(t *testing.T) {
	for order, want := range map[string]Bandwidth{"HHHHRH": {24, 16, 2}, "HHHHTRH": {24, 24, 3}} {
		var s stage
		_, err := s.against(t.Context(), Options{Test: writeBW, Size: 1000, Bidirectional: strings.Contains(order, "T")}, func(peer *script) {
			peer.open("6.06", 4096, 64, "5")
			peer.play(order)
		})
		if err != nil || len(s.results) != 1 || *s.results[0].Bandwidth != want {
			t.Errorf("%s: %v and %+v, want %+v", order, err, s.results, want)
		}
	}
}

func TestUnusableKeysAreRefused(t *testing.T) {
	for message, want := range map[string][]string{
		ipv6Keys: {"2001:db8::1", "::ffff:192.0.2.2", "-x", "--ipv6"},
		strings.Replace(ipv4Keys, "c0:00:02:01", "ff:ff:ff:ff", 1): {"no host's address"},
		strings.Replace(ipv4Keys, "c0:00:02:01", "e0:00:00:01", 1): {"no host's address"},
		strings.Replace(ipv4Keys, "c0:00:02:01", "7f:00:00:01", 1): {"no host's address"},
		strings.Replace(ipv4Keys, "000011", "000001", 1):           {"reserved"},
		strings.Replace(ipv4Keys, "abcdef", "abcdeg", 1):           {"for its keys"},
	} {
		for _, host := range []string{"", "server"} {
			var s stage
			_, err := s.against(t.Context(), Options{Test: writeBW, Host: host}, func(peer *script) {
				peer.open("6.06", 4096, 64, "5")
				peer.swap([]byte(message))
				peer.stall()
			})
			if wantError(t, err, want...); s.steps() != "H" {
				t.Errorf("went on to %s after %q", s.steps(), message)
			}
		}
	}
}

func TestSilenceAtEachSetUpStepTimesOut(t *testing.T) {
	messages := [][]byte{ourVersion.encode(), {0, 0, 16, 0}, {0, 0, 0, 64}, []byte("5\x00"), record(nil), []byte(ipv4Keys), []byte(ipv4Keys), []byte(ipv4Keys)}
	for silentAt := range messages {
		for _, host := range []string{"", "server"} {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				_, err := new(stage).against(t.Context(), Options{Test: writeBW, Host: host}, func(peer *script) {
					for _, message := range messages[:silentAt] {
						time.Sleep(StepTimeout - time.Millisecond)
						peer.swap(message)
					}
					peer.stall()
				})
				wantError(t, err, "wait for", StepTimeout.String())
				if got, want := time.Since(start), time.Duration(silentAt)*(StepTimeout-time.Millisecond)+StepTimeout; got != want {
					t.Errorf("silence at step %d ended after %v, want %v", silentAt, got, want)
				}
			})
		}
	}
}

func TestInfiniBandKeysAreNamed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := new(stage).against(t.Context(), Options{Test: writeBW}, func(peer *script) {
			peer.open("6.06", 4096, 64, "5")
			peer.swap([]byte("0003:0001:000011:abcdef:00001234:00007f0000010000:00000000\x00"))
		})
		wantError(t, err, "no GID", "-x")
	})
}

func TestPassiveServerWaitsOnlyWhilePacketsArrive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		s := stage{packets: func() uint64 { return uint64(min(time.Since(start), time.Hour)) }}
		_, err := s.against(t.Context(), Options{Test: writeBW}, func(peer *script) {
			peer.open("6.06", 4096, 64, "5")
			peer.play("HHH")
			peer.stall()
		})
		if wantError(t, err, "no RoCE packet"); time.Since(start) != time.Hour+IdleTimeout {
			t.Errorf("gave up after %v", time.Since(start))
		}
	})
}

func TestLingeringIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_, err := new(stage).against(t.Context(), Options{Test: writeLat}, func(peer *script) {
			peer.open("6.06", 4096, 64, "5")
			peer.play("HHHH")
			peer.stall()
		})
		if err != nil || time.Since(start) != LingerTimeout {
			t.Errorf("%v after %v", err, time.Since(start))
		}
	})
}

func TestPeerThatLeaves(t *testing.T) {
	leave := func(peer *script) {
		peer.open("6.06", 4096, 64, "5")
		peer.play("HHH")
	}
	_, err := new(stage).against(t.Context(), Options{Test: writeBW}, leave)
	wantError(t, err, "closed the connection")
	if _, err := new(stage).against(t.Context(), Options{Test: writeBW, Forever: true}, leave); err != nil {
		t.Errorf("the normal end of an endless test: %v", err)
	}
}

func TestInterruptedEndlessClientStillReports(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	s := stage{onRun: func(ctx context.Context) error { interrupt(); return ctx.Err() }}
	peer, err := s.against(ctx, Options{Test: writeBW, Host: "server", Forever: true}, func(peer *script) {
		peer.open("6.29", 4096, 64, "5")
		peer.swap(record(fields{0: 2, 20: 1}))
		peer.play("HHHHRH")
	})
	if err != nil || peer.err != nil || s.steps() != "H|HHTHRH" {
		t.Errorf("%v, %v, after %s", err, peer.err, s.steps())
	}
}
