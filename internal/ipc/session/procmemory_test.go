package session

import (
	"bytes"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func TestAReadOnlyMappingIsNeverWritten(t *testing.T) {
	page := os.Getpagesize()
	for _, noQuery := range []bool{false, true} {
		m := &procMemory{must(os.OpenFile("/proc/self/mem", os.O_RDWR, 0)), must(os.Open("/proc/self/maps")), noQuery}
		pages := must(unix.Mmap(-1, 0, 3*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
		start, ones := uint64(uintptr(unsafe.Pointer(&pages[0]))), bytes.Repeat([]byte{1}, 16)
		check(unix.Madvise(pages[:page], unix.MADV_DONTFORK)) // a mapping of its own
		check(unix.Mprotect(pages[2*page:], unix.PROT_READ))
		if err := m.Write(ones, start+uint64(page)-8, 8); err != nil || !bytes.Equal(pages[page-8:page+8], ones) {
			t.Errorf("across two writable mappings: %v", err)
		}
		for _, at := range []int{2*page - 8, 2 * page} {
			if m.Write(ones, start+uint64(at), 8) == nil || pages[2*page] != 0 {
				t.Errorf("a read-only page was written from %d, without the query: %t", at, noQuery)
			}
		}
		check(unix.Munmap(pages))
		check(m.Close())
	}
}
