//go:build isal && cgo

// Package isal compares the ICRC kernels with Intel's ISA-L (Debian's libisal-dev):
//
//	go test -tags isal -bench . ./bench/isal
package isal

/*
#cgo CFLAGS: -O2
#cgo LDFLAGS: -lisal
#include <isa-l/crc.h>

static uint32_t chained(uint32_t crc, const unsigned char *p, uint64_t n, long rounds) {
	while (rounds--)
		crc = crc32_gzip_refl(crc, p, n);
	return crc;
}

static uint32_t independent(uint32_t crc, const unsigned char *p, uint64_t n, long rounds) {
	uint32_t total = 0;
	while (rounds--)
		total += crc32_gzip_refl(crc, p, n);
	return total;
}
*/
import "C"

// Chained folds p into crc rounds times over. The loop is in C, so that ISA-L does not pay for cgo.
func Chained(crc uint32, p []byte, rounds int) uint32 {
	return uint32(C.chained(C.uint32_t(crc), (*C.uchar)(&p[0]), C.uint64_t(len(p)), C.long(rounds)))
}

// Independent adds up rounds CRCs of p, which the processor may overlap as it does separate packets'.
func Independent(crc uint32, p []byte, rounds int) uint32 {
	return uint32(C.independent(C.uint32_t(crc), (*C.uchar)(&p[0]), C.uint64_t(len(p)), C.long(rounds)))
}
