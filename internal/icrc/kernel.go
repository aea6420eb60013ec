package icrc

// A kernel is one way to compute the CRC. Calls are dispatched by a switch on it, since through a func
// value every argument would escape to the heap.
type kernel uint8

const (
	slicing kernel = iota
	clmul
	avx
	avx2
	avx512
	armCRC32
)

func (k kernel) String() string {
	return [...]string{"slicing-by-8", "pclmulqdq", "avx-pclmulqdq", "avx2-vpclmulqdq", "avx512-vpclmulqdq", "arm64-crc32"}[k]
}

var chosen = supportedKernels()[0]

// Kernel names the implementation chosen for this processor.
func Kernel() string { return chosen.String() }
