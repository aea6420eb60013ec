// Package record is roced capture: it saves the frames that a daemon streams.
package record

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/capture"
	"github.com/roced/roced/internal/ipc/admin"
)

// Run writes count frames, or with zero all until ctx ends, to a file or to "-".
func Run(ctx context.Context, socket api.Socket, file string, count uint64, snaplen int) error {
	if file == "-" && term.IsTerminal(int(os.Stdout.Fd())) {
		return errors.New("pcapng is no text for a terminal: pipe it into wireshark -k -i - or roced decode -, or name a file")
	}
	var status api.Status
	if err := socket.Call(ctx, api.StatusCall, nil, &status); err != nil {
		return err
	}
	path, err := socket.Find()
	if err != nil {
		return err
	}
	stream, err := admin.OpenStream(ctx, path, api.CaptureCall, api.CaptureArguments{Snaplen: snaplen}, nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Stop)()

	// Opening or writing a pipe can block for ever, and no context interrupts that.
	done := make(chan error, 1)
	go func() { done <- save(stream, status.Interface, file, count) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(admin.CallTimeout):
		return fmt.Errorf("%q did not take the rest of the capture", file)
	}
}

// Start records into a file until finish is called. No frame after its return is missed.
func Start(ctx context.Context, socket, iface, file string) (finish func() (capture.Totals, error), err error) {
	out, err := createPrivate(file)
	if err != nil {
		return nil, err
	}
	stream, err := admin.OpenStream(ctx, socket, api.CaptureCall, api.CaptureArguments{}, nil)
	if err != nil {
		return nil, errors.Join(err, out.Close())
	}
	var totals capture.Totals
	done := make(chan error, 1)
	go func() {
		saver := capture.Saver{Interface: iface, Stop: stream.Stop}
		var err error
		totals, err = saver.Save(out, stream)
		done <- errors.Join(err, out.Close())
	}()
	return func() (capture.Totals, error) {
		defer stream.Close()
		stream.Stop()
		err := <-done
		return totals, err
	}, nil
}

func save(stream *admin.StreamReader, iface, file string, count uint64) (err error) {
	out := os.Stdout
	if file != "-" {
		if out, err = createPrivate(file); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, out.Close()) }()
	}
	fmt.Fprintf(os.Stderr, "capturing on %s\n", iface)
	saver := capture.Saver{Interface: iface, Count: count, Stop: stream.Stop}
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
		err = file.Chmod(0o600)
		if err == nil {
			err = file.Truncate(0)
		}
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
