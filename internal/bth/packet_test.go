package bth

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"testing"

	"pgregory.net/rapid"
)

func TestHeaderSizes(t *testing.T) {
	want := map[Opcode]int{
		0x00: 12, 0x01: 12, 0x02: 12, 0x03: 16, 0x04: 12, 0x05: 16, 0x06: 28, 0x07: 12, 0x08: 12, 0x09: 16, 0x0A: 28, 0x0B: 32,
		0x20: 12, 0x21: 12, 0x22: 12, 0x23: 16, 0x24: 12, 0x25: 16, 0x26: 28, 0x27: 12, 0x28: 12, 0x29: 16, 0x2A: 28, 0x2B: 32,
		0x0C: 28, 0x0D: 16, 0x0E: 12, 0x0F: 16, 0x10: 16, 0x11: 16, 0x12: 24, 0x13: 40, 0x14: 40, 0x16: 16, 0x17: 16,
		0x1C: 32, 0x1D: 28, 0x64: 20, 0x65: 24, 0x81: 12,
	}
	for i := range 256 {
		if op := Opcode(i); op.HeaderSize() != want[op] || op.Known() != (want[op] != 0) || op.HeaderSize() > MaxHeaders {
			t.Errorf("%v has %d bytes of headers, want %d", op, op.HeaderSize(), want[op])
		}
	}
}

func TestFieldsOnTheWire(t *testing.T) {
	for wire, fields := range map[string]Fields{
		"2460ffff000000d300cf1710": {Opcode: SendOnly.On(UC), MigReq: true, Pad: 2, PKey: DefaultPKey, DestQP: 0xD3, PSN: 0xCF1710},
		"8100ffff4000011800000000": {Opcode: CNP, PKey: DefaultPKey, BECN: true, DestQP: 0x118},
		"0483800180abcdef80123456": {Opcode: SendOnly, Solicited: true, Version: 3, PKey: 0x8001, FECN: true, DestQP: 0xABCDEF, AckReq: true, PSN: 0x123456},
	} {
		b := fields.Append(nil)
		if got := hex.EncodeToString(b); got != wire || fieldsOf(b) != fields {
			t.Errorf("%+v encodes as %s, want %s, and reads back as %+v", fields, got, wire, fieldsOf(b))
		}
	}
}

func TestParseRejects(t *testing.T) {
	for _, c := range []struct {
		name   string
		fields Fields
		rest   int
		want   error
	}{
		{"an empty SEND", Fields{Opcode: SendOnly}, ICRCSize, nil},
		{"no room for the ICRC", Fields{Opcode: SendOnly}, ICRCSize - 1, ErrShort},
		{"no room for the pad", Fields{Opcode: SendOnly, Pad: 3}, ICRCSize + 2, ErrShort},
		{"no room for the RETH", Fields{Opcode: WriteOnly}, RETHSize - 1, ErrShort},
		{"version 1", Fields{Opcode: SendOnly, Version: 1}, ICRCSize, ErrVersion},
		{"READ on UC", Fields{Opcode: ReadRequest.On(UC)}, 64, ErrOpcode},
	} {
		var p Packet
		b := append(c.fields.Append(nil), make([]byte, c.rest)...)
		if err := p.Parse(b); !errors.Is(err, c.want) {
			t.Errorf("%s: %v, want %v", c.name, err, c.want)
		}
		if allocations := testing.AllocsPerRun(10, func() { _ = p.Parse(b) }); allocations != 0 {
			t.Errorf("%s: %v allocations", c.name, allocations)
		}
	}
}

func TestPartitionMatch(t *testing.T) {
	for pkey, want := range map[uint16]bool{0xFFFF: true, 0x7FFF: true, 0xFFFE: false, 0x8000: false, 0: false} {
		if InDefaultPartition(pkey) != want {
			t.Errorf("%#x: match is %t", pkey, !want)
		}
	}
}

func fieldsOf(h Header) Fields {
	return Fields{
		Opcode: h.Opcode(), Solicited: h.Solicited(), MigReq: h.MigReq(), Pad: uint8(h.Pad()), Version: h.Version(),
		FECN: h.FECN(), BECN: h.BECN(), AckReq: h.AckReq(), PKey: h.PKey(), DestQP: h.DestQP(), PSN: h.PSN(),
	}
}

// checkParse holds that no accessor panics, that absent headers read as zero, and that encoding what was
// read gives the packet back, reserved bits aside.
func checkParse(t rapid.TB, wire []byte) {
	var p Packet
	if p.Parse(wire) != nil {
		return
	}
	fields := fieldsOf(p.Header)
	got := fields.Append(nil)
	word := func(v uint32) []byte { return binary.BigEndian.AppendUint32(nil, v) }
	for i, header := range [][]byte{
		p.DETH().Append(nil), word(p.FETH()), p.RETH().Append(nil), p.AtomicETH().Append(nil), p.AETH().Append(nil),
		binary.BigEndian.AppendUint64(nil, p.AtomicAck()), word(p.Immediate()), word(p.InvalidateKey()),
	} {
		if p.Traits.Any(HasDETH << i) {
			got = append(got, header...)
		} else if !bytes.Equal(header, make([]byte, len(header))) {
			t.Fatalf("%v lacks extension %d, yet it reads as %x", p.Opcode(), i, header)
		}
	}
	want := bytes.Clone(wire[:len(wire)-ICRCSize-p.Pad()])
	want[4] &= 0xC0
	want[8] &= 0x80
	if p.Traits.Any(HasDETH) {
		want[Size+4] = 0
	}
	if got = append(got, p.Payload...); !bytes.Equal(got, want) {
		t.Fatalf("encoded %x, want %x", got, want)
	}
}

func TestParseRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wire := rapid.SliceOfN(rapid.Byte(), Size, 80).Draw(t, "wire")
		wire[1] &^= versionMask
		for op := range 256 {
			wire[0] = byte(op)
			checkParse(t, wire)
		}
	})
}

func FuzzParse(f *testing.F) {
	for op := range operations {
		f.Add(append([]byte{byte(op), 0x10}, bytes.Repeat([]byte{0xA5}, MaxHeaders+8)...))
	}
	f.Fuzz(func(t *testing.T, wire []byte) { checkParse(t, wire) })
}
