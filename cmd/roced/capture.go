package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"go.uber.org/zap"
	"golang.org/x/term"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/capture"
	"github.com/roced/roced/internal/ipc/admin"
)

const captureCall = "capture"

type captureCommand struct {
	socketFlag
	Write   string `short:"w" required:"" placeholder:"FILE" help:"The pcapng file to write, or - for standard output."`
	Count   uint64 `short:"c" placeholder:"N" help:"Stop after this many frames (default: at Ctrl-C)."`
	Snaplen uint16 `short:"s" placeholder:"BYTES" help:"Keep only this much of each frame; 128 holds the headers (default: all)."`
}

type captureArguments struct {
	Snaplen int `json:"snaplen"`
}

func (c *captureCommand) Run(ctx context.Context) error {
	if c.Write == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("pcapng is no text for a terminal: pipe it into wireshark -k -i - or roced decode -, or name a file")
	}
	var status api.Status
	if err := c.call(ctx, api.StatusCall, nil, &status); err != nil {
		return err
	}
	path, err := c.find()
	if err != nil {
		return err
	}
	stream, err := admin.OpenStream(path, captureCall, captureArguments{int(c.Snaplen)}, nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Stop)()

	// Opening or writing a pipe can block for ever, and no context interrupts that.
	done := make(chan error, 1)
	go func() { done <- c.save(stream, status.Interface) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(admin.CallTimeout):
		return fmt.Errorf("%q did not take the rest of the capture", c.Write)
	}
}

func (c *captureCommand) save(stream *admin.StreamReader, iface string) (err error) {
	out := os.Stdout
	if c.Write != "-" {
		if out, err = createPrivate(c.Write); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, out.Close()) }()
	}
	fmt.Fprintf(os.Stderr, "capturing on %s\n", iface)
	saver := capture.Saver{Interface: iface, Count: c.Count, Stop: stream.Stop}
	totals, err := saver.Save(out, stream)
	fmt.Fprintf(os.Stderr, "%d frames captured, %d lost\n", totals.Written, totals.Lost)
	return err
}

// createPrivate also narrows a file that was there, since frames hold payloads and keys. It empties that only
// once it has.
func createPrivate(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		if err = file.Chmod(0o600); err == nil {
			err = file.Truncate(0)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// handleCapture gives the daemon's socket the call of roced capture.
func handleCapture(s *admin.Server, recorder *capture.Recorder, log *zap.Logger) {
	admin.Handle(s, captureCall, func(_ context.Context, peer admin.Peer, a captureArguments) (admin.Stream, error) {
		if !peer.Privileged() {
			return admin.Stream{}, fmt.Errorf("user %d may not capture: run as root or as the daemon's user", peer.UID)
		}
		stream, err := recorder.Start(a.Snaplen)
		if err != nil {
			return admin.Stream{}, err
		}
		return admin.Stream{Run: func(ctx context.Context, w io.Writer) {
			log.Info("capture started", zap.Uint32("uid", peer.UID), zap.Int("pid", peer.PID))
			before := recorder.Lost()
			_ = stream(ctx, w) // a client may simply go
			log.Info("capture ended", zap.Uint64("frames_lost", recorder.Lost()-before))
		}}, nil
	})
}
