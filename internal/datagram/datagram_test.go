package datagram

import (
	"bytes"
	"encoding/hex"
	"errors"
	"testing"

	"pgregory.net/rapid"
)

func TestLayout(t *testing.T) {
	wire, _ := hex.DecodeString("01" + "010203" + "040506" + "070809" + "0a0b0c" + "0d0e0f10" + "1112131415161718" +
		"07" + "c0000201" + "2122232425262728" + "31323334" + "12b7")
	want := Datagram{
		QPValid: true,
		QP: QPInfo{
			RemoteQPN: 0x010203, LocalQPN: 0x040506, RemotePSN: 0x070809, LocalPSN: 0x0a0b0c,
			RKey: 0x0d0e0f10, BaseAddr: 0x1112131415161718,
		},
		TransferValid: true,
		Start:         true,
		Transfer: Transfer{
			WithImmediate: true, RemoteIP: [4]byte{192, 0, 2, 1}, Offset: 0x2122232425262728, Length: 0x31323334, UDPPort: 4791,
		},
	}
	if got, err := Parse(wire); err != nil || got != want {
		t.Errorf("Parse = %+v, %v; want %+v", got, err, want)
	}
	if got := want.Append([]byte{0xEE}); !bytes.Equal(got[1:], wire) || got[0] != 0xEE {
		t.Errorf("Append = %x, want ee%x", got, wire)
	}
	if got := want.Transfer.Destination().String(); got != "192.0.2.1" {
		t.Errorf("Destination = %s", got)
	}
}

func TestOnly44BytesAreAccepted(t *testing.T) {
	for length, want := range map[int]error{0: ErrSize, 43: ErrSize, 44: nil, 45: ErrSize, 64: ErrNewerFormat, 88: ErrSize} {
		if _, err := Parse(make([]byte, length)); !errors.Is(err, want) {
			t.Errorf("%d bytes: %v, want %v", length, err, want)
		}
	}
}

func TestLatch(t *testing.T) {
	before := Registers{QPInfo{RKey: 1, BaseAddr: 0x1000}, Transfer{Length: 1, Offset: 0x10}}
	qp := QPInfo{RKey: 2, BaseAddr: 1<<64 - 1}
	transfer := Transfer{WithImmediate: true, Length: 2, Offset: 0x21}
	for _, c := range []struct {
		name     string
		datagram Datagram
		after    Registers
		pulses   Pulses
		addr     uint64
	}{
		{"start alone does nothing", Datagram{false, qp, false, true, transfer}, before, Pulses{}, 0x1010},
		{"QP information reuses the old offset", Datagram{true, qp, false, false, transfer}, Registers{qp, before.Transfer}, Pulses{}, 0x0F},
		{"metadata", Datagram{false, qp, true, false, transfer}, Registers{before.QP, transfer}, Pulses{true, false}, 0x1021},
		{"everything, and the address wraps", Datagram{true, qp, true, true, transfer}, Registers{qp, transfer}, Pulses{true, true}, 0x20},
		{
			"bit 48 is cleared in the offset and kept in the base",
			Datagram{true, QPInfo{BaseAddr: 1 << 48}, true, false, Transfer{Offset: 7 << 47}},
			Registers{QPInfo{BaseAddr: 1 << 48}, Transfer{Offset: 5 << 47}}, Pulses{true, false}, 7 << 47,
		},
	} {
		r := before
		if pulses := r.Latch(c.datagram); pulses != c.pulses || r != c.after || r.RemoteAddr() != c.addr {
			t.Errorf("%s: pulses %+v, registers %+v, address %#x", c.name, pulses, r, r.RemoteAddr())
		}
	}
}

// checkRoundTrip holds that encoding loses nothing but the ignored flag bits, and that a repeated datagram
// pulses again and changes nothing.
func checkRoundTrip(t rapid.TB, wire []byte) {
	d, err := Parse(wire)
	if (err == nil) != (len(wire) == Size) {
		t.Fatalf("%d bytes: %v", len(wire), err)
	}
	if err != nil {
		return
	}
	want := bytes.Clone(wire)
	want[0] &= 1
	want[25] &= 7
	if got := d.Append(nil); !bytes.Equal(got, want) {
		t.Fatalf("encoded %x, want %x", got, want)
	}
	var r Registers
	first := r.Latch(d)
	once := r
	if again := r.Latch(d); again != first || r != once || r.Transfer.Offset&ClearedOffsetBit != 0 {
		t.Fatalf("%+v %+v, then %+v %+v", first, once, again, r)
	}
}

func TestRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkRoundTrip(t, rapid.SliceOfN(rapid.Byte(), Size, Size).Draw(t, "wire")) })
}

func FuzzParse(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0xFF}, Size))
	f.Add(make([]byte, Size64))
	f.Fuzz(func(t *testing.T, wire []byte) { checkRoundTrip(t, wire) })
}
