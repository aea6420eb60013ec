package receive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/rate"
	"github.com/roced/roced/internal/tool/starter"
)

// Command is roced receive: one transfer, with its file, progress bar and report.
type Command struct {
	Config
	Host string
	Port uint16
	// Out is the file, or empty for none.
	Out string
	// Wait sends no control datagram.
	Wait bool
	// OpenDevice may call check before it attaches to an interface.
	OpenDevice func(check func(route.Table) error) (rdma.Device, error)
}

// Run performs the command.
func (c *Command) Run(ctx context.Context) (err error) {
	if err := c.settleFormat(); err != nil {
		return err
	}
	// Neither a closed pipe nor a closed terminal may end the process before the sender's queue pair is closed.
	signal.Ignore(syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) {
		var stop func()
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	if c.Sender, err = starter.LookUp(ctx, c.Host); err != nil {
		return err
	}
	var output *Output
	if c.Out != "" {
		if output, err = CreateOutput(ctx, c.Out); err != nil {
			return err
		}
	}
	d, err := c.OpenDevice(func(routes route.Table) error { return c.CheckSender(ctx, routes) })
	if err != nil {
		return output.Abandon(err)
	}
	return errors.Join(c.receive(ctx, d, output), d.Close())
}

// only44 names a flag that the 64-byte format cannot express, if one is given.
func (c *Command) only44() string {
	switch {
	case c.Offset != 0:
		return "--offset"
	case c.SenderQPN != 0 && !c.Wait:
		return "--loc-qpn"
	}
	return ""
}

func (c *Command) only64() string {
	switch {
	case c.Send:
		return "--opcode send"
	case c.MessageSize != 0:
		return "--message-size"
	case c.Format == starter.Format64:
		return "--format 64"
	}
	return ""
}

// settleFormat narrows the format to what the flags allow. Flags for the 44-byte one do not spare the probe, which
// keeps that datagram from a board that it would hang.
func (c *Command) settleFormat() error {
	only44, only64 := c.only44(), c.only64()
	switch {
	case only64 != "" && c.Format == starter.Format44:
		return fmt.Errorf("the 44-byte format cannot express %s: leave out that or --format", only64)
	case only64 != "" && only44 != "":
		return fmt.Errorf("%s needs the 44-byte format, and %s the 64-byte one: leave one out", only44, only64)
	case only64 != "":
		c.Format = starter.Format64
	}
	if c.Wait && c.Format == starter.Format64 {
		c.SenderQPN = cmp.Or(c.SenderQPN, datagram.FirstQPN)
	} else if c.Wait {
		c.Format, c.SenderQPN = starter.Format44, cmp.Or(c.SenderQPN, ScriptQPN)
	}
	return nil
}

// connect says which format the sender speaks, if that was not given.
func (c *Command) connect(ctx context.Context, r *Receiver, control *starter.Starter) error {
	probes := control != nil && control.Format() == starter.Auto
	if err := r.Connect(ctx, control); err != nil || !probes {
		return err
	}
	switch flag := c.only44(); {
	case r.format == starter.Format44:
		fmt.Fprintf(os.Stderr, "roced: no reply to the 64-byte format in %v, so using the 44-byte format\n", c.Scale.Stretch(starter.Silence))
	case flag != "":
		return fmt.Errorf("%v speaks the 64-byte format, which cannot express %s: leave that out, or give --format 44 if it speaks both "+
			"(a 44-byte datagram hangs an FPGA that does not)", c.Sender, flag)
	default:
		fmt.Fprintf(os.Stderr, "roced: using the 64-byte format; the sender's QPN is %d\n", uint32(r.target.SenderQPN))
	}
	return nil
}

func (c *Command) receive(ctx context.Context, d rdma.Device, output *Output) error {
	bar := progressbar.NewOptions64(max(int64(c.Size), 1),
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	c.Progress = func(bytes int64) { _ = bar.Set64(bytes) } // a display's failure must not end the transfer
	r, err := Open(ctx, d, c.Config)
	if err != nil {
		return output.Abandon(err)
	}
	defer r.Close()
	var control *starter.Starter
	if !c.Wait {
		if control, err = r.Dial(ctx, c.Port); err != nil {
			return output.Abandon(err)
		}
		defer func() {
			if err := control.Close(ctx); err != nil {
				fmt.Fprintf(os.Stderr, "roced: warning: %v\n", err)
			}
		}()
	}
	if err := c.connect(ctx, r, control); err != nil {
		return output.Abandon(err)
	}

	var sink io.WriterAt
	report := os.Stdout
	if output != nil {
		sink = output
		if output.Shares(os.Stdout) {
			report = os.Stderr
		}
		if room, known := output.Room(); known && room < uint64(c.Size) {
			fmt.Fprintf(os.Stderr, "roced: warning: the disk has %v free, and the transfer needs %v\n", config.ByteSize(room), config.ByteSize(c.Size))
		}
	}
	if t := r.target; c.Wait {
		fmt.Fprintf(report, "ip %v\nqpn %d\npsn %d\nrkey %d\naddr %d\n", r.hop.Source, t.QPN, t.PSN, t.RKey, t.Addr)
	}
	result, err := r.Run(ctx, sink)
	_ = bar.Clear()
	if err != nil {
		err = output.Abandon(err)
	} else if output != nil {
		err = output.Commit()
	}
	if err == nil {
		fmt.Fprintf(report, "received %d bytes in %v (%v)", c.Size, result.Elapsed.Round(time.Microsecond), rate.Gbps(result.Gbps))
		if c.Verify != 0 {
			fmt.Fprintf(report, "; every byte matches the %s pattern", result.Pattern.Name())
		}
		fmt.Fprintln(report)
	}
	r.Linger(ctx)
	return err
}
