package icrc

import (
	"encoding/binary"
	"hash/crc32"
)

// slices[k][b] is the state that byte b leaves behind when k zero bytes follow it.
var slices [8][256]State

func init() {
	for b, entry := range crc32.IEEETable {
		s := State(entry)
		for k := range slices {
			slices[k][b] = s
			s = s>>8 ^ State(crc32.IEEETable[byte(s)])
		}
	}
}

// sliceFirst and sliceSecond fold the two halves of an eight-byte word. Only the first half depends on
// the state, so the second's look-ups run ahead of the chain that sets the speed.
func sliceFirst(t *[8][256]State, w uint32) State {
	return (t[7][byte(w)] ^ t[4][w>>24]) ^ (t[6][byte(w>>8)] ^ t[5][byte(w>>16)])
}

func sliceSecond(t *[8][256]State, w uint32) State {
	return (t[3][byte(w)] ^ t[0][w>>24]) ^ (t[2][byte(w>>8)] ^ t[1][byte(w>>16)])
}

func updateSlicing(s State, p []byte) State {
	le, t := binary.LittleEndian, &slices
	for ; len(p) >= 16; p = p[16:] {
		a, b := sliceSecond(t, le.Uint32(p[4:])), sliceSecond(t, le.Uint32(p[12:]))
		w := uint32(a) ^ le.Uint32(p[8:]) ^ uint32(sliceFirst(t, le.Uint32(p)^uint32(s)))
		s = b ^ sliceFirst(t, w)
	}
	for ; len(p) >= 4; p = p[4:] {
		s = sliceSecond(t, le.Uint32(p)^uint32(s))
	}
	for _, b := range p {
		s = s>>8 ^ t[0][byte(s)^b]
	}
	return s
}

// copySlicing folds the copy, which is in the cache by then: beside the look-ups, moving the bytes costs
// less in bulk than word by word.
func copySlicing(s State, dst, src []byte) State {
	return updateSlicing(s, dst[:copy(dst, src)])
}
