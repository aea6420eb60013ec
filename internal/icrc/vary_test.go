package icrc

import (
	"encoding/binary"
	"testing"

	"pgregory.net/rapid"
)

func TestVaryEqualsBeginOnTheChangedHeaders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		be := binary.BigEndian
		size := rapid.SampledFrom([]int{ipv4NetworkSize, ipv6NetworkSize}).Draw(t, "size")
		b := rapid.SliceOfN(rapid.Byte(), size+bthSize, size+bthSize).Draw(t, "headers")
		id, psn := rapid.Uint16().Draw(t, "id"), rapid.Uint32Max(1<<24-1).Draw(t, "psn")
		if size == ipv6NetworkSize {
			id = 0
		}
		got := Begin(b[:size], b[size:]).Vary(id, psn)
		be.PutUint16(b[4:], be.Uint16(b[4:])^id)
		be.PutUint32(b[size+8:], be.Uint32(b[size+8:])^psn)
		if want := Begin(b[:size], b[size:]); got != want {
			t.Fatalf("got %#x, want %#x", got, want)
		}
	})
}
