package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/tool/top"
)

const minTopInterval = 50 * time.Millisecond

type topCommand struct {
	socketFlag
	Interval time.Duration `short:"i" default:"1s" help:"Time between screens."`
	Count    uint          `short:"n" placeholder:"N" help:"Stop after this many screens (default: at Ctrl-C)."`
}

func (c *topCommand) Run(ctx context.Context) error {
	if c.Interval < minTopInterval {
		return fmt.Errorf("--interval is %v; the least is %v", c.Interval, minTopInterval)
	}
	var before api.Status
	if err := c.call(ctx, api.StatusCall, nil, &before); err != nil {
		return err
	}
	for shown, then := uint(0), time.Now(); c.Count == 0 || shown < c.Count; shown++ {
		select {
		case <-ctx.Done():
		case <-time.After(c.Interval):
		}
		var after api.Status
		if err := c.call(ctx, api.StatusCall, nil, &after); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		now := time.Now()
		if err := showTop(&before, &after, now.Sub(then)); err != nil {
			return err
		}
		before, then = after, now
	}
	return nil
}

// showTop redraws a terminal, and adds to anything else.
func showTop(before, after *api.Status, elapsed time.Duration) error {
	const home, noWrap, wrap = "\x1b[H\x1b[J", "\x1b[?7l", "\x1b[?7h"
	format := "%s\n"
	_, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err == nil {
		format = home + noWrap + "%s" + wrap
	}
	var screen strings.Builder
	if err := top.Render(&screen, &before.Status, &after.Status, elapsed, height-1); err != nil {
		return err
	}
	_, err = fmt.Printf(format, screen.String())
	return err
}
