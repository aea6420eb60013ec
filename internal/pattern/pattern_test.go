package pattern

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"testing"
)

var widths = []Width{Bits64, Bits512}

// byteAt is the definition, a byte at a time.
func byteAt(w Width, offset uint64) byte {
	within := offset % uint64(w/8)
	word := uint32(0xDEADBEEF)
	switch within / 4 {
	case 0:
		word = uint32(offset - within)
	case 1:
		word = ^uint32(offset - within)
	}
	return byte(word >> (offset % 4 * 8))
}

func TestKnownBytes(t *testing.T) {
	for _, c := range []struct {
		width  Width
		offset uint64
		want   string
	}{
		{Bits64, 0, "00000000ffffffff08000000f7ffffff"},
		{Bits64, 1<<32 - 8, "f8ffffff0700000000000000ffffffff"},
		{Bits512, 60, "efbeadde40000000bfffffffefbeadde"},
	} {
		got := make([]byte, 16)
		if c.width.Fill(got, c.offset); hex.EncodeToString(got) != c.want {
			t.Errorf("width %d at %d: %x, want %s", c.width, c.offset, got, c.want)
		}
	}
}

func TestEveryOffsetAndLength(t *testing.T) {
	for _, w := range widths {
		for _, base := range []uint64{0, 1<<32 - 100, 1 << 40} {
			for offset := base; offset < base+65; offset++ {
				for length := range 200 {
					got := bytes.Repeat([]byte{0xA5}, length+2)
					want := bytes.Clone(got)
					for i := range length {
						want[1+i] = byteAt(w, offset+uint64(i))
					}
					if w.Fill(got[1:1+length], offset); !bytes.Equal(got, want) {
						t.Fatalf("width %d, %d bytes at %d:\n%x, want\n%x", w, length, offset, got, want)
					}
				}
			}
		}
	}
}

func TestPortableKernel(t *testing.T) {
	for _, w := range widths {
		s, got := w.series(), make([]byte, 5*blockSize)
		const index = 1<<26 - 2 // crosses 2^32
		fillBlocksPortable(got, &s, index)
		for i := range got {
			if want := byteAt(w, index*blockSize+uint64(i)); got[i] != want {
				t.Fatalf("width %d: byte %d is %#x, want %#x", w, i, got[i], want)
			}
		}
	}
}

func TestFirstMismatch(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, w := range widths {
		for range 500 {
			data, offset := make([]byte, 1+random.IntN(10000)), random.Uint64N(1<<33)
			if _, err := w.ReadAt(data, int64(offset)); err != nil || w.FirstMismatch(data, offset) != -1 {
				t.Fatalf("width %d: its own %d bytes at %d do not match (%v)", w, len(data), offset, err)
			}
			wrong := random.IntN(len(data))
			data[len(data)-1] ^= 1
			data[wrong] ^= 2
			if got := w.FirstMismatch(data, offset); got != wrong {
				t.Fatalf("width %d: found %d, want %d", w, got, wrong)
			}
		}
	}
}

func TestFillDoesNotAllocate(t *testing.T) {
	dst := make([]byte, 1000)
	if n := testing.AllocsPerRun(10, func() { Bits64.Fill(dst, 3) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkFill(b *testing.B) {
	for _, w := range widths {
		b.Run(fmt.Sprint(w), func(b *testing.B) {
			payload := make([]byte, 8192)[54:][:4096] // where it lies in a frame
			b.SetBytes(int64(len(payload)))
			for offset := uint64(0); b.Loop(); offset += 4096 {
				w.Fill(payload, offset)
			}
		})
	}
}
