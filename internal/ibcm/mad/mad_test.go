package mad

import (
	"errors"
	"net/netip"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

// A bit that is set alone must come back alone or not at all: so no two fields overlap.
func TestEachBitBelongsToOneFieldAtMost(t *testing.T) {
	reserved := map[Kind]int{KindREQ: 32 + 32 + 24 + 24 + 1 + 6 + 3 + 3, KindMRA: 9, KindREJ: 7, KindREP: 52, KindDREQ: 8, KindSIDRREQ: 16, KindSIDRREP: 24}
	for kind := KindREQ; kind <= KindSIDRREP; kind++ {
		var empty, got Datagram
		empty.Write(0, messages[kind-KindREQ]())
		lost := 0
		for bit := headerSize * 8; bit < Size*8; bit++ {
			d := empty
			d[bit/8] |= 1 << (bit % 8)
			if got.Write(0, d.Message()); got == empty {
				lost++
			} else if got != d {
				t.Fatalf("%v: bit %d of byte %d became\n%x", kind, bit%8, bit/8, got)
			}
		}
		if lost != reserved[kind] {
			t.Errorf("%v has %d bits outside its fields, want %d", kind, lost, reserved[kind])
		}
	}
}

// tshark dissects neither MRA nor SIDR, so their offsets are pinned here.
func TestLayoutsThatNoPeerConfirms(t *testing.T) {
	for _, c := range []struct {
		message Message
		want    map[int]byte
	}{
		{&MRA{LocalID: 1, RemoteID: 2, Answers: AnswersREP, ServiceTimeout: 24, Private: [222]byte{9}}, map[int]byte{3: 1, 7: 2, 8: 0x40, 9: 0xC0, 10: 9}},
		{&SIDRREQ{RequestID: 1, PKey: 2, ServiceID: 3, Private: [216]byte{9}}, map[int]byte{3: 1, 5: 2, 15: 3, 16: 9}},
		{
			&SIDRREP{RequestID: 1, Status: 2, InfoLength: 3, QPN: 4, ServiceID: 5, QKey: 6, Info: [72]byte{7}, Private: [136]byte{9}},
			map[int]byte{3: 1, 4: 2, 5: 3, 10: 4, 19: 5, 23: 6, 24: 7, 96: 9},
		},
	} {
		var d Datagram
		d.Write(0, c.message)
		for offset, value := range d[headerSize:] {
			if value != c.want[offset] {
				t.Errorf("%v: byte %d is %#x", d.Kind(), offset, value)
			}
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for at, want := range map[int]error{0: ErrClass, 1: ErrClass, 2: ErrVersion, 3: ErrVersion, 16: ErrKind, 17: ErrKind, 4: nil, 20: nil} {
		var d Datagram
		d.Write(0, &RTU{})
		d[at] = 0x19
		if _, err := Parse(d[:]); !errors.Is(err, want) {
			t.Errorf("byte %d: %v, want %v", at, err, want)
		}
	}
}

func TestIPHeaderRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{4, 16}).Draw(t, "size")
		address := func() netip.Addr {
			addr, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "address"))
			return addr
		}
		want := IPHeader{netip.AddrPortFrom(address(), rapid.Uint16().Draw(t, "port")), address()}
		private := rapid.SliceOfN(rapid.Byte(), IPHeaderSize, 92).Draw(t, "private")
		want.Put(private)
		if got, ok := ParseIPHeader(private); !ok || got != want {
			t.Fatalf("%v became %v", want, got)
		}
	})
}

func FuzzParse(f *testing.F) {
	for kind := KindREQ; kind <= KindSIDRREP; kind++ {
		var d Datagram
		d.Write(7, messages[kind-KindREQ]())
		f.Add(d[:])
	}
	f.Add(make([]byte, Size+1))
	f.Fuzz(func(t *testing.T, data []byte) {
		ParseIPHeader(data)
		d, err := Parse(data)
		if err != nil {
			return
		}
		var again Datagram
		again.Write(d.Transaction(), d.Message())
		if again.Transaction() != d.Transaction() || !reflect.DeepEqual(again.Message(), d.Message()) {
			t.Fatalf("%+v became %+v", d.Message(), again.Message())
		}
	})
}
