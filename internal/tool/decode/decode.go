// Package decode prints the RoCE packets, InfiniBand packets and control datagrams in a capture file.
package decode

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
)

// Options says what to look for and how to print it.
type Options struct {
	JSON        bool
	ControlPort uint16 // zero looks for no control datagrams
}

// Run prints a line for each packet of interest in a pcap or pcapng stream, in constant memory. If the
// stream is damaged, it prints everything before the damage and then returns an error.
func Run(out io.Writer, in io.Reader, options Options) error {
	buffered := bufio.NewWriterSize(out, 64<<10)
	emit := func(r record) error {
		_, err := fmt.Fprintln(buffered, r)
		return err
	}
	if options.JSON {
		encoder := json.NewEncoder(buffered)
		emit = func(r record) error {
			if _, ignored := r.(*ignoredDatagram); ignored {
				return nil
			}
			return encoder.Encode(r)
		}
	}
	err := eachRecord(flushingReader{in, buffered}, newDissector(options.ControlPort), emit)
	return cmp.Or(buffered.Flush(), err)
}

func eachRecord(in io.Reader, d *dissector, emit func(record) error) error {
	frames, err := openCapture(in)
	if err != nil {
		return err
	}
	var skipped error
	for number := 1; ; number++ {
		f, err := frames.next()
		switch {
		case errors.Is(err, io.EOF):
			return skipped
		case err != nil:
			return fmt.Errorf("frame %d: %w", number, err)
		case !f.link.supported():
			d.passOver(unknownLink)
			// Other interfaces of the same file may be readable.
			if skipped == nil {
				skipped = fmt.Errorf("skipped frame %d and all like it: %w", number, f.link.unsupported())
			}
			continue
		}
		if r := d.dissect(number, f); r != nil {
			if err := emit(r); err != nil {
				return err
			}
		}
	}
}

// flushingReader shows what has been decoded before it waits for more, so that a live capture is live.
type flushingReader struct {
	in  io.Reader
	out *bufio.Writer
}

func (f flushingReader) Read(p []byte) (int, error) {
	if err := f.out.Flush(); err != nil {
		return 0, err
	}
	return f.in.Read(p)
}

// File prints a capture, or "-", packet by packet or as a summary.
func File(ctx context.Context, name string, summary bool, options Options) error {
	// Opening or reading a pipe can block for ever, and no context interrupts that.
	done := make(chan error, 1)
	go func() { done <- printFile(name, summary, options) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func printFile(name string, summary bool, options Options) error {
	in := os.Stdin
	if name != "-" {
		var err error
		if in, err = os.Open(name); err != nil {
			return err
		}
		defer in.Close()
	}
	run := Run
	if summary {
		run = Summarize
	}
	if err := run(os.Stdout, in, options); err != nil {
		return fmt.Errorf("decode %q: %w", name, err)
	}
	return nil
}
