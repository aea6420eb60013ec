package decode

import (
	"context"
	"fmt"
	"os"
)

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
