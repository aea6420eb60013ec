package top

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/roced/roced/internal/daemon/api"
)

const minInterval = 50 * time.Millisecond

// Run shows a screen at each interval. A count of zero goes on until ctx ends.
func Run(ctx context.Context, socket api.Socket, interval time.Duration, count uint) error {
	if interval < minInterval {
		return fmt.Errorf("--interval is %v; the least is %v", interval, minInterval)
	}
	var before api.Status
	if err := socket.Call(ctx, api.StatusCall, nil, &before); err != nil {
		return err
	}
	for shown, then := uint(0), time.Now(); count == 0 || shown < count; shown++ {
		select {
		case <-ctx.Done():
		case <-time.After(interval):
		}
		var after api.Status
		if err := socket.Call(ctx, api.StatusCall, nil, &after); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		now := time.Now()
		if err := show(&before, &after, now.Sub(then)); err != nil {
			return err
		}
		before, then = after, now
	}
	return nil
}

// show redraws a terminal, and adds to anything else.
func show(before, after *api.Status, elapsed time.Duration) error {
	const home, noWrap, wrap = "\x1b[H\x1b[J", "\x1b[?7l", "\x1b[?7h"
	format := "%s\n"
	_, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err == nil {
		format = home + noWrap + "%s" + wrap
	}
	var screen strings.Builder
	if err := Render(&screen, &before.Status, &after.Status, elapsed, height-1); err != nil {
		return err
	}
	_, err = fmt.Printf(format, screen.String())
	return err
}
