//go:build !amd64

package pattern

func fillBlocks(dst []byte, s *series, index uint32) { fillBlocksPortable(dst, s, index) }
