package source

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/recovery"
	"github.com/roced/roced/internal/testenv"
)

// damaged is a file with a bad sector.
type damaged struct {
	*os.File
	at int64
}

func (d damaged) ReadAt(b []byte, offset int64) (int, error) {
	if offset+int64(len(b)) > d.at {
		return 0, syscall.EIO
	}
	return d.File.ReadAt(b, offset)
}

func read(r *Range, offset int64) ([]byte, error) {
	for b := make([]byte, 4000); ; runtime.Gosched() {
		if _, err := r.ReadAt(b, offset); !errors.Is(err, mr.ErrNotReady) {
			return b, err
		}
	}
}

func TestARangeKeepsAWindowBehindItAndStopsAtAReadError(t *testing.T) {
	const window, bad = recovery.MaxWindow * 4096, 3 * MaxBuffer
	path, content := filepath.Join(t.TempDir(), "source"), testenv.Noise(1, int(4*MaxBuffer))
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := os.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	r, err := newRange(damaged{file, bad + 7}, 7, uint32(len(content)-7), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	for offset := int64(0); offset+4000 <= bad; offset += 4000 {
		for _, at := range []int64{offset, max(0, offset-window)} {
			if got, err := read(r, at); err != nil || !bytes.Equal(got, content[7+at:][:len(got)]) {
				t.Fatalf("at %d, having reached %d: wrong data, or %v", at, offset, err)
			}
		}
	}
	if _, err := read(r, bad); !errors.Is(err, syscall.EIO) {
		t.Errorf("at the bad sector: %v", err)
	}
}
