package capture

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/google/gopacket/pcapgo"
	"pgregory.net/rapid"

	"github.com/roced/roced/internal/link"
)

func TestEveryFrameIsSavedInOrderOrCountedAsLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := &ring{bytes: make([]byte, rapid.IntRange(100, 1000).Draw(t, "size")), snap: rapid.IntRange(1, 300).Draw(t, "snap")}
		var stream, file bytes.Buffer
		var want []string
		shown := rapid.IntRange(0, 60).Draw(t, "frames")
		for range shown {
			s := link.Sighting{
				Payload: rapid.SliceOfN(rapid.Byte(), 14, 200).Draw(t, "frame"), Tag: rapid.SampledFrom([]uint16{0, 0x2005}).Draw(t, "tag"),
				Way: link.Way(rapid.IntRange(0, 2).Draw(t, "way")), Dropped: rapid.SampledFrom([]string{"", "a", "bb"}).Draw(t, "reason"),
			}
			name, frame, lost := "eth "+[]string{"in", "out", "local"}[s.Way], s.Payload, r.lost.Load()
			if s.Dropped != "" {
				name += " dropped: " + s.Dropped
			}
			if s.Tag != 0 {
				frame = bytes.Join([][]byte{frame[:12], frame[12:]}, []byte{0x81, 0, 0x20, 5})
			}
			if r.See(s); r.lost.Load() == lost {
				want = append(want, fmt.Sprintf("%s %d %x", name, len(frame), frame[:min(len(frame), r.snap)]))
			}
			if rapid.Bool().Draw(t, "drain") {
				_ = r.drain(&stream)
			}
		}
		_ = errors.Join(r.drain(&stream), r.finish(&stream))
		totals, err := (&Saver{Interface: "eth"}).Save(&file, &stream)
		if err != nil || totals != (Totals{uint64(len(want)), uint64(shown - len(want))}) {
			t.Fatal(totals, err)
		}
		reader, err := pcapgo.NewNgReader(&file, pcapgo.NgReaderOptions{})
		if err != nil {
			t.Fatal(err)
		}
		for _, frame := range want {
			data, info, err := reader.ReadPacketData()
			place, _ := reader.Interface(info.InterfaceIndex)
			if got := fmt.Sprintf("%s %d %x", place.Name, info.Length, data); err != nil || got != frame {
				t.Fatalf("got %s, %v; want %s", got, err, frame)
			}
		}
		if _, _, err := reader.ReadPacketData(); !errors.Is(err, io.EOF) {
			t.Fatal(err)
		}
	})
}

func TestRecordingAllocatesNothing(t *testing.T) {
	r := &ring{bytes: make([]byte, 1<<20), snap: MaxFrame}
	train := link.Sighting{Header: make([]byte, 42), Payload: make([]byte, 300), Stride: 128, Tag: 1, Dropped: "x"}
	if allocations := testing.AllocsPerRun(100, func() { r.See(train) }); allocations != 0 || r.head.Load() == 0 {
		t.Error(allocations)
	}
}

func TestASnapLengthPastTheLimitIsRefused(t *testing.T) {
	if _, err := new(Recorder).Start(MaxFrame + 1); err == nil || !strings.Contains(err.Error(), "65535") {
		t.Error(err)
	}
}

func FuzzAnyStreamGivesAReadableFile(f *testing.F) {
	var stream bytes.Buffer
	r := &ring{bytes: make([]byte, 256), snap: MaxFrame}
	r.See(link.Sighting{Payload: make([]byte, 20), Dropped: "x"})
	_ = errors.Join(r.drain(&stream), r.finish(&stream))
	f.Add(stream.Bytes())
	f.Add(stream.Bytes()[:30])
	f.Fuzz(func(t *testing.T, stream []byte) {
		var file bytes.Buffer
		_, _ = new(Saver).Save(&file, bytes.NewReader(stream))
		reader, err := pcapgo.NewNgReader(&file, pcapgo.NgReaderOptions{})
		for err == nil {
			_, _, err = reader.ReadPacketData()
		}
		if !errors.Is(err, io.EOF) {
			t.Error(err)
		}
	})
}
