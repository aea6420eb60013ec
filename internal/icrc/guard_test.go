package icrc

import (
	"bytes"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// guardedPage returns a page of random bytes between two that fault on any access.
func guardedPage(t *testing.T) []byte {
	t.Helper()
	size := os.Getpagesize()
	pages, err := unix.Mmap(-1, 0, 3*size, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(pages) })
	page := pages[size : 2*size]
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	copy(page, randomBytes(size))
	return page
}

func TestNoAccessPastTheSlices(t *testing.T) {
	from, to := guardedPage(t), guardedPage(t)
	edges := []func(page []byte, n int) []byte{
		func(page []byte, n int) []byte { return page[:n] },
		func(page []byte, n int) []byte { return page[len(page)-n:] },
	}
	eachKernel(t, func(t *testing.T) {
		for _, edge := range edges {
			for n := range 1100 {
				src, dst := edge(from, n), edge(to, n)
				want := referenceUpdate(afterPrefix, src)
				if afterPrefix.Update(src) != want || afterPrefix.Copy(dst, src) != want {
					t.Fatalf("wrong sum of %d bytes", n)
				}
				if n < bthSize {
					continue
				}
				for size := range variantBits {
					network := edge(to, size)
					if Begin(network, src).Sum() != referenceSum(size, append(bytes.Clone(network), src...)) {
						t.Fatalf("wrong sum of %d and %d bytes", size, n)
					}
				}
			}
		}
	})
}
