// Package pattern makes and checks the payloads that the FPGA sends. In the 44-byte designs each beat of the
// bus, at offset n in the transfer, holds n and then its complement as little-endian 32-bit words, and
// 0xDEADBEEF in any further words. In the 64-byte design the words count up from 0.
package pattern

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

// Width names a pattern by the bits in each of its beats. Only the constants are valid.
type Width int

// The widths.
const (
	// Counting is the words 0, 1, 2 and so on, which begin again after 4 GiB.
	Counting Width = 32
	Bits64   Width = 64
	Bits512  Width = 512
)

const (
	blockSize      = 64 // a whole number of beats at either width
	filler         = 0xDEADBEEF
	countingPeriod = 1 << 32
)

// block is a stretch of a pattern, as words.
type block [blockSize / 4]uint32

// series describes a pattern: word for word, block i is first + i*step.
type series struct{ first, step block }

var seriesCounting, series64, series512 = Counting.series(), Bits64.series(), Bits512.series()

func (w Width) series() (s series) {
	for i := range s.first {
		switch word := i % int(w/32); {
		case w == Counting:
			s.first[i], s.step[i] = uint32(i), blockSize/4
		case word == 0:
			s.first[i], s.step[i] = uint32(i)*4, blockSize
		case word == 1:
			s.first[i], s.step[i] = ^s.first[i-1], -s.step[i-1]
		default:
			s.first[i] = filler
		}
	}
	return s
}

// Name is what people call the pattern.
func (w Width) Name() string {
	if w == Counting {
		return "counting-words"
	}
	return fmt.Sprintf("%d-bit", w)
}

// Fill writes the pattern, from an offset on, to dst.
func (w Width) Fill(dst []byte, offset uint64) {
	switch w {
	case Counting:
		for len(dst) > 0 {
			offset %= countingPeriod
			n := min(uint64(len(dst)), countingPeriod-offset)
			seriesCounting.fill(dst[:n], offset)
			dst, offset = dst[n:], offset+n
		}
	case Bits512:
		series512.fill(dst, offset)
	default:
		series64.fill(dst, offset)
	}
}

func (s *series) fill(dst []byte, offset uint64) {
	var edge [blockSize]byte
	index := uint32(offset / blockSize)
	if skip := offset % blockSize; skip != 0 {
		fillBlocks(edge[:], s, index)
		dst, index = dst[copy(dst, edge[skip:]):], index+1
	}
	whole := len(dst) &^ (blockSize - 1)
	fillBlocks(dst[:whole], s, index)
	if whole < len(dst) {
		fillBlocks(edge[:], s, index+uint32(whole/blockSize))
		copy(dst[whole:], edge[:])
	}
}

// fillBlocksPortable fills whole blocks, the first of which has the given index.
func fillBlocksPortable(dst []byte, s *series, index uint32) {
	for i := 0; i < len(s.first); i += 2 {
		low, lowStep := s.first[i]+index*s.step[i], s.step[i]
		high, highStep := s.first[i+1]+index*s.step[i+1], s.step[i+1]
		for at := i * 4; at < len(dst); at += blockSize {
			binary.LittleEndian.PutUint64(dst[at:], uint64(high)<<32|uint64(low))
			low, high = low+lowStep, high+highStep
		}
	}
}

// FirstMismatch returns the index of the first byte in data that differs from the pattern at an offset,
// or -1 if none does.
func (w Width) FirstMismatch(data []byte, offset uint64) int {
	var scratch [4096]byte
	for at := 0; at < len(data); at += len(scratch) {
		got := data[at:min(at+len(scratch), len(data))]
		want := scratch[:len(got)]
		w.Fill(want, offset+uint64(at))
		if bytes.Equal(got, want) {
			continue
		}
		for i := range got {
			if got[i] != want[i] {
				return at + i
			}
		}
	}
	return -1
}

// ReadAt makes a Width an endless io.ReaderAt.
func (w Width) ReadAt(dst []byte, offset int64) (int, error) {
	w.Fill(dst, uint64(offset))
	return len(dst), nil
}
