package pattern

import "testing"

func TestCountingWordsAtAnyOffset(t *testing.T) {
	for _, offset := range []uint64{0, 1, 63, 4098, 1<<32 - 131, 1 << 32, 5<<32 - 64} {
		got := make([]byte, 300)
		Counting.Fill(got, offset)
		for i, b := range got {
			at := uint32(offset) + uint32(i)
			if want := byte(at / 4 >> (at % 4 * 8)); b != want {
				t.Fatalf("byte %d from %d is %#x, want %#x", i, offset, b, want)
			}
		}
	}
}
