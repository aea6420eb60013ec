package icrc

import (
	"encoding/binary"
	"hash/crc32"
)

// In a sliceTable, [k][b] is the state that byte b leaves behind when k more bytes of zeros follow it.
type sliceTable [8][256]State

// adjacent carries an eight-byte word to the next one, alternate to the one after that.
var adjacent, alternate sliceTable

func init() {
	for b, entry := range crc32.IEEETable {
		s := State(entry)
		for _, table := range []*sliceTable{&adjacent, &alternate} {
			for k := range table {
				table[k][b] = s
				s = s>>8 ^ State(crc32.IEEETable[byte(s)])
			}
		}
	}
	fillByID()
}

// front and back fold the halves of a word. Only the front is mixed with the state, so the back's bytes
// come straight from memory, and their look-ups run ahead.
func (t *sliceTable) front(w uint32) State {
	return (t[7][byte(w)] ^ t[4][w>>24]) ^ (t[6][byte(w>>8)] ^ t[5][byte(w>>16)])
}

func (t *sliceTable) back(p *[4]byte) State {
	return t[3][p[0]] ^ t[2][p[1]] ^ t[1][p[2]] ^ t[0][p[3]]
}

func updateSlicing(s State, p []byte) State { return slice(&adjacent, &alternate, s, p) }

// slice runs the even and the odd words as two chains, since one would leave the processor waiting for
// its look-ups. The tables are arguments because a global costs an instruction more at each look-up.
//
//go:noinline
func slice(adjacent, alternate *sliceTable, s State, p []byte) State {
	le := binary.LittleEndian
	var odd State
	for ; len(p) >= 32; p = p[16:] {
		s = alternate.back((*[4]byte)(p[4:])) ^ alternate.front(le.Uint32(p)^uint32(s))
		odd = alternate.back((*[4]byte)(p[12:])) ^ alternate.front(le.Uint32(p[8:])^uint32(odd))
	}
	for ; len(p) >= 8; p = p[8:] {
		s = adjacent.back((*[4]byte)(p[4:])) ^ odd ^ adjacent.front(le.Uint32(p)^uint32(s))
		odd = 0
	}
	for _, b := range p {
		s = s>>8 ^ adjacent[0][byte(s)^b]
	}
	return s
}

// copySlicing folds the copy, which is in the cache by then: beside the look-ups, moving the bytes costs
// less in bulk than word by word.
func copySlicing(s State, dst, src []byte) State {
	return updateSlicing(s, dst[:copy(dst, src)])
}
