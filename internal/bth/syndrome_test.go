package bth

import (
	"testing"
	"time"
)

func TestRNRWaits(t *testing.T) {
	microseconds := [32]time.Duration{
		655360, 10, 20, 30, 40, 60, 80, 120,
		160, 240, 320, 480, 640, 960, 1280, 1920,
		2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720,
		40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	}
	for code, want := range microseconds {
		s := RNRNak(uint8(code))
		if s != Syndrome(0x20+code) || s.RNRWait() != want*time.Microsecond {
			t.Errorf("code %d: syndrome %#x waits %v, want %v", code, uint8(s), s.RNRWait(), want*time.Microsecond)
		}
	}
}

func TestSyndromeKinds(t *testing.T) {
	for i := range 256 {
		if s := Syndrome(i); s.IsAck() != (i < 0x20) || s.IsRNR() != (i >= 0x20 && i < 0x40) {
			t.Errorf("%#x: ACK %t, RNR %t", i, s.IsAck(), s.IsRNR())
		}
	}
	for s, want := range map[Syndrome]string{
		0x00: "ACK", 0x3F: "RNR NAK", 0x60: "NAK (sequence error)", 0x61: "NAK (invalid request)",
		0x62: "NAK (remote access error)", 0x63: "NAK (remote operational error)", 0x64: "reserved syndrome 0x64",
	} {
		if s.String() != want {
			t.Errorf("%#x is %q, want %q", uint8(s), s, want)
		}
	}
}
