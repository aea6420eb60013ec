// Command gen writes the amd64 kernels of package icrc.
//
// A CRC is linear: each eight-byte word adds its product with a weight that depends only on the word's
// distance from the end. The kernels fold long inputs into a few vectors, multiply those and the remaining
// bytes by their weights, all independently, and reduce the 96-bit sum once.
package main

import "github.com/mmcloughlin/avo/build"

func main() {
	c := emitConstants()
	for _, fused := range []bool{false, true} {
		for _, e := range []extension{sse, avx, avx2} {
			emitCLMUL(c, fused, e)
		}
		emitAVX512(c, fused)
	}
	emitBeginAVX512(c)
	build.Generate()
}
