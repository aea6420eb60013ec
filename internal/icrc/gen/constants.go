package main

import (
	"encoding/binary"
	"hash/crc32"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Polynomials are bit-reflected: the lowest bit is the highest power.
const (
	polynomial = crc32.IEEE<<1 | 1
	one        = 1 << 31
)

// The weight table has a row for each distance modulo 8, so that the weights of consecutive words are
// consecutive. It runs from farthest down past zero, for the zero words that pad a last vector.
const (
	farthest = 512
	rowBytes = farthest + 64
)

type constants struct {
	weights, barrett, tailMask, networkMasks, bthMask, prefix operand.Mem
}

// power returns x^n modulo the polynomial. n may be negative, since x has an inverse.
func power(n int) uint64 {
	p := uint64(one)
	for ; n > 0; n-- {
		p = (p ^ p&1*polynomial) >> 1
	}
	for ; n < 0; n++ {
		p = p<<1 ^ p>>31*polynomial
	}
	return p
}

// weight belongs to a word that starts distance bytes before the end. The word's own 64 bits, the CRC's
// 32 and the one that a reflected multiplication adds make up the 33.
func weight(distance int) uint64 { return power(8*distance - 33) }

// reciprocal returns x^95 divided by the polynomial, for Barrett's reduction.
func reciprocal() uint64 {
	var quotient uint64
	for bit := range 64 {
		quotient |= power(31+bit) & 1 << bit
	}
	return quotient
}

func emitConstants() constants {
	var weights []uint64
	for row := range 8 {
		for column := 0; column < rowBytes; column += 8 {
			weights = append(weights, weight(farthest-row-column))
		}
	}
	const all = 1<<64 - 1
	ipv4 := vectorOf(map[int]byte{1: 0xff, 8: 0xff, 10: 0xff, 11: 0xff, 26: 0xff, 27: 0xff})
	ipv6 := vectorOf(map[int]byte{0: 0x0f, 1: 0xff, 2: 0xff, 3: 0xff, 7: 0xff, 46: 0xff, 47: 0xff})
	afterPrefix := ^crc32.ChecksumIEEE(binary.LittleEndian.AppendUint64(nil, all))
	return constants{
		weights:      table("weights", weights...),
		barrett:      table("barrett", reciprocal(), polynomial),
		tailMask:     table("tailMask", 0, 0, all, all),
		networkMasks: table("networkMasks", append(ipv4, ipv6...)...),
		bthMask:      table("bthMask", 0xff<<32),
		prefix:       table("prefix", uint64(afterPrefix)),
	}
}

func vectorOf(bytes map[int]byte) []uint64 {
	words := make([]uint64, 8)
	for offset, b := range bytes {
		words[offset/8] |= uint64(b) << (offset % 8 * 8)
	}
	return words
}

func table(name string, words ...uint64) operand.Mem {
	mem := build.GLOBL(name, attr.RODATA|attr.NOPTR)
	for i, word := range words {
		build.DATA(8*i, operand.U64(word))
	}
	return mem
}

// foldBy locates the pair of weights that moves a 16-byte lane forward by stride, a multiple of 8.
func (c constants) foldBy(stride int) operand.Mem { return c.weights.Offset(farthest - stride - 8) }

// weightsAt emits the look-up of the weights for words from n+extra bytes before the end onwards.
func (c constants) weightsAt(n reg.Register, extra int) operand.Mem {
	index, row, address := build.GP64(), build.GP64(), build.GP64()
	build.MOVQ(operand.U32(farthest-extra), index)
	build.SUBQ(n, index)
	build.MOVQ(index, row)
	build.ANDQ(operand.U8(7), row)
	build.IMUL3Q(operand.U32(rowBytes-1), row, row)
	build.LEAQ(c.weights, address)
	build.ADDQ(index, address)
	build.ADDQ(row, address)
	return operand.Mem{Base: address}
}
