package config

import "testing"

func TestNumber(t *testing.T) {
	for text, want := range map[string]Number{"0": 0, "010": 10, "0x10": 16, "0X00fF": 255, "18446744073709551615": 1<<64 - 1} {
		var n Number
		if err := n.UnmarshalText([]byte(text)); err != nil || n != want {
			t.Errorf("%q = %d, %v; want %d", text, n, err, want)
		}
	}
	for _, text := range []string{"", "0x", "ff", "-1", "0x-1", "0b1", "0o7", "1_000", "1.5", "18446744073709551616"} {
		if err := new(Number).UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestByteSize(t *testing.T) {
	for text, want := range map[string]ByteSize{
		"0": 0, "0100": 100, "0x400": 1024, "64KiB": 65536, "1.5 MiB": 3 << 19, "1GiB": 1 << 30, "1GB": 1e9, "9007199254740993": 1<<53 + 1,
	} {
		var s ByteSize
		if err := s.UnmarshalText([]byte(text)); err != nil || s != want {
			t.Errorf("%q = %d, %v; want %d", text, s, err, want)
		}
	}
	for _, text := range []string{"", "GiB", "-1", "1,5GiB", "1 parsec", "16EiB", "18446744073709551616"} {
		if err := new(ByteSize).UnmarshalText([]byte(text)); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
