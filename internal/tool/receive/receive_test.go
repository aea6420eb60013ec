package receive

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/roced/roced/internal/mr"
)

func TestExtentsAgreeWithABitmap(t *testing.T) {
	for seed := range uint64(200) {
		random, set, bitmap := rand.New(rand.NewPCG(seed, 0)), extents{}, make([]bool, 101)
		for range 30 {
			start := random.Int64N(90)
			end := start + random.Int64N(11)
			for i := start; i < end; i++ {
				bitmap[i] = true
			}
			err, count := set.add(start, end), len(slices.DeleteFunc(slices.Clone(bitmap), func(in bool) bool { return !in }))
			if err != nil || set.firstMissing() != int64(slices.Index(bitmap, false)) || set.bytes() != int64(count) {
				t.Fatalf("seed %d: %v, %v", seed, set, err)
			}
		}
	}
}

func TestOneExtentTooMany(t *testing.T) {
	var set extents
	for i := range int64(MaxExtents + 1) {
		if err := set.add(2*i, 2*i+1); (err != nil) != (i == MaxExtents) {
			t.Fatalf("extent %d: %v", i, err)
		}
	}
}

func TestAFullSpoolPushesBackUntilAChunkReturns(t *testing.T) {
	s, err := newSpool(1<<30, 2*chunkSize)
	if err != nil {
		t.Fatal(err)
	}
	defer s.release() //nolint:errcheck // the test is over
	for i, want := range []error{nil, nil, mr.ErrNotReady} {
		if _, err := s.WriteAt(make([]byte, chunkSize), int64(i*chunkSize)); !errors.Is(err, want) {
			t.Fatalf("chunk %d: %v", i, err)
		}
	}
	s.recycle(<-s.filled)
	if _, err := s.WriteAt([]byte{1}, 2*chunkSize); err != nil || s.arrived.firstMissing() != 2*chunkSize+1 {
		t.Errorf("%v, with %v in", err, s.arrived)
	}
}

func TestAnOutputReplacesALinksTargetAndKeepsItsMode(t *testing.T) {
	directory := t.TempDir()
	target, name := filepath.Join(directory, "target"), filepath.Join(directory, "link")
	if err := errors.Join(os.WriteFile(target, []byte("old"), 0o600), os.Chmod(target, 0o640), os.Symlink("target", name)); err != nil {
		t.Fatal(err)
	}
	output, err := CreateOutput(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	_, err = output.WriteAt([]byte("new"), 0)
	before, _ := os.ReadFile(name)
	if err := errors.Join(err, output.Commit()); err != nil {
		t.Fatal(err)
	}
	after, _ := os.ReadFile(target)
	if info, _ := os.Stat(name); string(before)+string(after) != "oldnew" || info.Mode() != 0o640 {
		t.Errorf("%q, then %q with mode %v", before, after, info.Mode())
	}
	for _, bad := range []string{directory, "", filepath.Join(directory, "absent", "file")} {
		if _, err := CreateOutput(t.Context(), bad); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}
