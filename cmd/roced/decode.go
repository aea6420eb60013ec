package main

import (
	"context"
	"fmt"
	"os"

	"github.com/roced/roced/internal/tool/decode"
)

type decodeCommand struct {
	File        string `arg:"" help:"A pcap or pcapng file, gzipped or not, or - for standard input."`
	JSON        bool   `help:"Print one JSON object a line."`
	Summary     bool   `help:"Explain the capture flow by flow: rate, gaps, retransmissions, NAKs and bad ICRCs."`
	ControlPort number `default:"17185" help:"The UDP port of control datagrams; 0 for none."`
}

func (c *decodeCommand) Run(ctx context.Context) error {
	if c.ControlPort > 0xFFFF {
		return fmt.Errorf("--control-port %d is not between 0 and 65535", c.ControlPort)
	}
	// Opening or reading a pipe can block for ever, and no context interrupts that.
	done := make(chan error, 1)
	go func() { done <- c.decode() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *decodeCommand) decode() error {
	in := os.Stdin
	if c.File != "-" {
		var err error
		if in, err = os.Open(c.File); err != nil {
			return err
		}
		defer in.Close()
	}
	run := decode.Run
	if c.Summary {
		run = decode.Summarize
	}
	if err := run(os.Stdout, in, decode.Options{JSON: c.JSON, ControlPort: uint16(c.ControlPort)}); err != nil {
		return fmt.Errorf("decode %q: %w", c.File, err)
	}
	return nil
}
