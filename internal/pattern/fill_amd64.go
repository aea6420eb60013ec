package pattern

import "golang.org/x/sys/cpu"

func fillBlocks(dst []byte, s *series, index uint32) {
	if cpu.X86.HasAVX2 {
		fillBlocksAVX2(dst, s, index)
	} else {
		fillBlocksPortable(dst, s, index)
	}
}

//go:noescape
func fillBlocksAVX2(dst []byte, s *series, index uint32)
