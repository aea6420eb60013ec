package datagram

import (
	"bytes"
	"encoding/hex"
	"testing"

	"pgregory.net/rapid"
)

func TestLayout64(t *testing.T) {
	wire, _ := hex.DecodeString("59" + "00010203" + "00040506" + "0708090a" + "1112131415161718" + "c000020b" +
		"00212223" + "00242526" + "2728292a" + "3132333435363738" + "c000020a" + "4322" + "0b" + "41424344" + "51525354" + "61626364")
	want := Datagram64{
		QPValid: true, Request: RequestClose, AckValid: true, Reply: ReplyNoQP,
		Local:      Endpoint{0x010203, 0x040506, 0x0708090a, 0x1112131415161718, [4]byte{192, 0, 2, 11}},
		Remote:     Endpoint{0x212223, 0x242526, 0x2728292a, 0x3132333435363738, [4]byte{192, 0, 2, 10}},
		ListenPort: 17186, TransferValid: true, Start: true,
		Messages: Messages{Write: true, Length: 0x41424344, Count: 0x51525354, Gap: 0x61626364},
	}
	if got, err := Parse64(wire); err != nil || got != want {
		t.Errorf("Parse64 = %v, %v; want %v", got, err, want)
	}
	if got := want.Append([]byte{0xEE}); !bytes.Equal(got[1:], wire) || got[0] != 0xEE {
		t.Errorf("Append = %x, want ee%x", got, wire)
	}
}

func TestOffsetsWrap(t *testing.T) {
	for _, c := range []struct {
		length, k uint32
		want      uint64
	}{{16384, 3, 49152}, {16384, 4, 0}, {40000, 2, 14464}, {1<<28 - 4, 1, 65532}, {1<<28 + 4, 1, 0}} {
		if got := (Messages{Length: c.length}).Offset(c.k); got != c.want {
			t.Errorf("message %d of %d bytes is at %d, want %d", c.k, c.length, got, c.want)
		}
	}
}

// checkRoundTrip64 holds that encoding loses nothing but the pads and the ignored flag bits.
func checkRoundTrip64(t rapid.TB, wire []byte) {
	d, err := Parse64(wire)
	if (err == nil) != (len(wire) == Size64) {
		t.Fatalf("%d bytes: %v", len(wire), err)
	}
	if err != nil {
		return
	}
	want := bytes.Clone(wire)
	want[1], want[5], want[25], want[29] = 0, 0, 0, 0
	want[51] &= 0x0F
	if got := d.Append(nil); !bytes.Equal(got, want) || d.String() == "" {
		t.Fatalf("encoded %q as %x, want %x", d, got, want)
	}
}

func TestRoundTrip64(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) { checkRoundTrip64(t, rapid.SliceOfN(rapid.Byte(), Size64, Size64).Draw(t, "wire")) })
}

func FuzzParse64(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0xFF}, Size64))
	f.Add(make([]byte, Size))
	f.Fuzz(func(t *testing.T, wire []byte) { checkRoundTrip64(t, wire) })
}
