package perftest

import (
	"bytes"
	"testing"
)

func TestOpeningTakesLargerBuffersAndSmallerMTU(t *testing.T) {
	for digit, mtu := range map[string]int{"1": 256, "4": 2048, "5": 4096, "0": 4096, "9": 4096} {
		var s stage
		_, err := s.against(t.Context(), Options{Test: writeBW}, func(peer *script) {
			peer.open("6.1", MaxCycleBuffer, MaxCacheLine, digit)
			peer.play("HHHHRH")
		})
		if p := s.plan; err != nil || int(p.mtu) != mtu || p.cycleBuffer != MaxCycleBuffer || p.cacheLine != MaxCacheLine || p.peerVersion != 610 {
			t.Errorf("MTU digit %s: %v, %+v", digit, err, p)
		}
	}
}

func TestBadOpeningIsRefused(t *testing.T) {
	for _, c := range []struct {
		version         string
		page, cacheLine uint32
		options         Options
		want            string
	}{
		{"5.69", 4096, 64, Options{}, "upgrade"},
		{"GET / HTTP/1.1\r\n", 4096, 64, Options{}, `"GET / HTTP/1.1\r\n"`},
		{"6.06", MaxCycleBuffer + 1, 64, Options{}, "page size"},
		{"6.06", 1 << 31, 64, Options{}, "page size"},
		{"6.06", 4096, MaxCacheLine + 1, Options{}, "cache line"},
		{"6.06", MaxCycleBuffer, 64, Options{Size: 1, QPs: MaxBuffer/MaxCycleBuffer/2 + 1}, "the buffer"},
		{"6.06", 4096, 64, Options{Connection: UD, Size: 1025}, "lower -s"},
	} {
		_, err := new(stage).against(t.Context(), c.options, func(peer *script) { peer.open(c.version, c.page, c.cacheLine, "3") })
		wantError(t, err, c.want)
	}
}

func negotiate(t *testing.T, options Options, version string, message []byte) (plan, *script, error) {
	t.Helper()
	var s stage
	peer, err := s.against(t.Context(), options, func(peer *script) {
		peer.open(version, 4096, 64, "5")
		peer.swap(message)
		peer.play(times(2*int(message[55]), "H") + "HHRH")
	})
	return s.plan, peer, err
}

func TestServerFollowsTheClient(t *testing.T) {
	for _, size := range []int{312, 320} {
		message := record(fields{24: 0, 32: 100, 40: 7, 52: 2})[:size]
		p, peer, err := negotiate(t, Options{Test: writeBW, Size: 9}, "6.29", message)
		if err != nil || p.Size != 100 || p.Iterations != 7 || p.QPs != 2 || !p.Gbits || !bytes.Equal(peer.got[4], message) {
			t.Errorf("%d bytes: %v, %+v", size, err, p)
		}
	}
}

func TestNoEnhancedReorderIsRepeated(t *testing.T) {
	message := record(fields{68: 1})
	for _, options := range []Options{{Test: writeBW}, {Test: writeBW, Host: "server", NoReorder: true}} {
		if _, peer, err := negotiate(t, options, "6.29", message); err != nil || !bytes.Equal(peer.got[4], message) {
			t.Errorf("%+v: %v", options, err)
		}
	}
}

func TestPaddingIsIgnored(t *testing.T) {
	if _, _, err := negotiate(t, Options{Test: writeBW}, "6.28", record(fields{28: 0xAA, 76: 0xBB})); err != nil {
		t.Error(err)
	}
}

func TestClientsRequestAtEachLimit(t *testing.T) {
	for _, c := range []struct {
		test   Test
		others fields
		offset int
		most   uint64
		want   string
	}{
		{writeBW, fields{}, 32, MaxSize, "-s"},
		{writeBW, fields{}, 40, MaxIterations, "-n"},
		{writeLat, fields{12: 0}, 40, MaxLatencyIterations, "-n"},
		{writeBW, fields{}, 52, MaxQPs, "-q"},
		{writeBW, fields{20: 1, 40: 0}, 56, uint64(MaxDuration.Seconds()), "-D"},
		{writeBW, fields{52: 4}, 32, MaxBuffer / 8, "-s"},
	} {
		server := plan{Options: Options{Test: c.test}, mtu: 4096, cycleBuffer: 4096, cacheLine: 64}
		c.others[c.offset] = c.most
		request, _ := parseParameters(record(c.others), 629)
		if _, err := server.following(request); err != nil {
			t.Errorf("%s at its limit: %v", c.want, err)
		}
		for _, past := range []uint64{c.most + 1, 1<<64 - 1} {
			c.others[c.offset] = past
			_, peer, err := negotiate(t, server.Options, "6.29", record(c.others))
			if wantError(t, err, "refused", c.want); bytes.Equal(peer.got[4], record(c.others)) {
				t.Errorf("%s of %d was agreed to", c.want, past)
			}
		}
	}
}

func TestDifferentParametersAreNamed(t *testing.T) {
	for _, c := range []struct {
		host   string
		record fields
		want   string
	}{
		{"", fields{8: 4}, "read_bw on RC"},
		{"", fields{8: 3}, "write_imm_bw"},
		{"", fields{4: 99}, "unknown(99)"},
		{"", fields{0: 7}, "-a or --run_infinitely"},
		{"", fields{60: 1}, "-R"},
		{"", fields{76: 1}, "--data_validation"},
		{"server", fields{68: 1}, "--no_enhanced_reorder"},
		{"server", fields{32: 8}, "-s (65536 here, 8 at the peer)"},
	} {
		_, _, err := negotiate(t, Options{Test: writeBW, Host: c.host}, "6.29", record(c.record))
		wantError(t, err, c.want)
	}
}

func TestServerWithShortRecord(t *testing.T) {
	options := Options{Test: writeBW, Host: "server"}
	_, err := new(stage).against(t.Context(), options, func(peer *script) {
		peer.open("6.29", 4096, 64, "5")
		_, _ = peer.conn.Read(make([]byte, 320))
		_, _ = peer.conn.Write(record(nil)[:312])
	})
	wantError(t, err, "--short-negotiation")
	options.ShortNegotiation = true
	if _, _, err := negotiate(t, options, "6.29", record(nil)[:312]); err != nil {
		t.Error(err)
	}
}
