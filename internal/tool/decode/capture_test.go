package decode

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

// containers returns files of three frames each, divided at the points where a file may end.
func containers(t testing.TB) map[string][][]byte {
	frame := writeFrame(t, overIPv4(4791)...)
	record := func(file []byte) []byte { return file[24:] }
	return map[string][][]byte{
		"pcap":            {pcap(little, 1), record(pcap(little, 1, frame)), record(pcap(little, 1, frame)), record(pcap(little, 1, frame))},
		"big-endian pcap": {pcap(big, 1), record(pcap(big, 1, frame)), record(pcap(big, 1, frame)), record(pcap(big, 1, frame))},
		"pcapng": {
			section(little), describeInterface(little, 1), describeInterface(little, 247, 9, 0, 1, 0, 9, 0, 0, 0),
			enhanced(little, 1, writeFrame(t, lrh())), block(little, 0x777, make([]byte, 20)),
			block(little, simplePacketBlock, words(little, uint32(len(frame))), frame),
			section(big), describeInterface(big, 101), enhanced(big, 0, frame[14:]),
		},
	}
}

func TestEveryCutIsReportedAfterTheFramesBeforeIt(t *testing.T) {
	for name, parts := range containers(t) {
		var file []byte
		whole := 0
		for _, part := range parts {
			for i := range part {
				file = append(file, part[i])
				got, err := decodeJSON(t, file)
				if i == len(part)-1 {
					if whole = len(got); err != nil {
						t.Fatalf("%s, %d bytes: %v", name, len(file), err)
					}
				} else if len(file) >= 4 && (!errors.Is(err, errCutOff) || len(got) != whole) {
					t.Fatalf("%s cut to %d: %d frames and %v, want %d and %v", name, len(file), len(got), err, whole, errCutOff)
				}
			}
		}
		if got, _ := decodeJSON(t, file); len(got) != 3 || got[2]["frame"] != "3" || slices.ContainsFunc(got, func(o object) bool { return o["icrc"] != "ok" }) {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestGzip(t *testing.T) {
	for name, parts := range containers(t) {
		var zipped bytes.Buffer
		w := gzip.NewWriter(&zipped)
		if _, err := w.Write(slices.Concat(parts...)); err != nil || w.Close() != nil {
			t.Fatal(err)
		}
		if got, err := decodeJSON(t, zipped.Bytes()); err != nil || len(got) != 3 {
			t.Errorf("%s: %d frames, %v", name, len(got), err)
		}
		if _, err := decodeJSON(t, zipped.Bytes()[:zipped.Len()-20]); !errors.Is(err, errCutOff) {
			t.Errorf("%s, cut off: %v", name, err)
		}
	}
}

func TestDamagedFiles(t *testing.T) {
	frame := writeFrame(t, overIPv4(4791)...)
	good := enhanced(little, 0, frame)
	ng := func(blocks ...[]byte) []byte {
		return slices.Concat(section(little), describeInterface(little, 1), good, slices.Concat(blocks...))
	}
	for _, c := range []struct {
		file   []byte
		frames int
		want   string
	}{
		{nil, 0, "not a pcap or pcapng file: it has 0 bytes"},
		{[]byte("frame,time,source,destination\n"), 0, "not a pcap or pcapng file"},
		{pcap(little, 257, frame), 0, "link type 257 is not supported"},
		{append(pcap(little, 1, frame), words(little, 0, 0, maxFrame+1, maxFrame+1)...), 1, "frame 2: capture length exceeds"},
		{ng(describeInterface(little, 257), enhanced(little, 1, frame), good), 2, "skipped frame 2 and all like it: link type 257"},
		{ng(enhanced(little, 1, frame)), 1, "frame 2: Interface id 1 not present"},
		{ng(words(little, enhancedPacketBlock, 0, 0)), 1, "its length is 0"},
		{ng(words(little, enhancedPacketBlock, maxFrame+4, 0)), 1, "exceeds the limit"},
		{ng(with(good, len(good)-1, 1)), 1, "its two lengths differ"},
		{ng(with(good, 23, 0xFF)), 1, "too short for its frame"},
		{ng(block(little, simplePacketBlock, words(little, 1<<32-1), frame)), 1, "too short for its frame"},
		{ng(describeInterface(little, 1, 9, 0, 1, 0, 64, 0, 0, 0)), 1, "time resolution is impossible"},
		{ng(describeInterface(little, 1, 2, 0, 9, 0)), 1, "an option runs past its end"},
		{ng(bytes.Repeat(describeInterface(little, 1), maxInterfaces)), 1, "more than 4096 interfaces"},
	} {
		if got, err := decodeJSON(t, c.file); err == nil || !strings.Contains(err.Error(), c.want) || len(got) != c.frames {
			t.Errorf("%d frames and %v, want %d and %s", len(got), err, c.frames, c.want)
		}
	}
}

func TestReadAndWriteErrorsAreReturned(t *testing.T) {
	failure := errors.New("device failed")
	for name, parts := range containers(t) {
		file := slices.Concat(parts...)
		if err := Run(io.Discard, io.MultiReader(bytes.NewReader(file), iotest.ErrReader(failure)), Options{}); !errors.Is(err, failure) {
			t.Errorf("%s, reading: %v", name, err)
		}
		reader, out := io.Pipe()
		reader.CloseWithError(failure)
		if err := Run(out, bytes.NewReader(file), Options{}); !errors.Is(err, failure) {
			t.Errorf("%s, writing: %v", name, err)
		}
	}
}

func TestALiveCaptureIsPrintedAsItArrives(t *testing.T) {
	for name, parts := range containers(t) {
		in, capture := io.Pipe()
		lines, out := io.Pipe()
		go func() { out.CloseWithError(Run(out, in, Options{})) }()
		go func() { _, _ = capture.Write(slices.Concat(parts...)) }()
		scanner := bufio.NewScanner(lines)
		for range 3 {
			if !scanner.Scan() {
				t.Fatalf("%s: %v", name, scanner.Err())
			}
		}
		capture.Close()
	}
}

// heapAtEOF measures while Run still holds all that it keeps.
type heapAtEOF struct{ bytes uint64 }

func (h *heapAtEOF) Read([]byte) (int, error) {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	h.bytes = stats.HeapAlloc
	return 0, io.EOF
}

func TestMemoryDoesNotGrowWithTheFile(t *testing.T) {
	for name, parts := range containers(t) {
		thousand := bytes.Repeat(parts[len(parts)-1], 1000)
		heapAfter := func(thousands int) uint64 {
			var heap heapAtEOF
			readers := []io.Reader{bytes.NewReader(slices.Concat(parts...))}
			for range thousands {
				readers = append(readers, bytes.NewReader(thousand))
			}
			if err := Run(io.Discard, io.MultiReader(append(readers, &heap)...), Options{JSON: true}); err != nil {
				t.Fatal(err)
			}
			return heap.bytes
		}
		if small, large := heapAfter(1), heapAfter(30); large > small+200<<10 {
			t.Errorf("%s: the heap grew from %d to %d bytes", name, small, large)
		}
	}
}

// FuzzFile holds that any input ends without a panic, in whole lines of JSON.
func FuzzFile(f *testing.F) {
	for _, parts := range containers(f) {
		f.Add(slices.Concat(parts...))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		objects, _ := decodeJSON(t, file)
		for _, o := range objects {
			if o["frame"] == "" {
				t.Fatalf("no frame number in %v", o)
			}
		}
	})
}
