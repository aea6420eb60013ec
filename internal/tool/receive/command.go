package receive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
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
	if c.Sender, err = lookUp(ctx, c.Host); err != nil {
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

// lookUp prefers IPv4, which is all that the FPGA speaks.
func lookUp(ctx context.Context, host string) (netip.Addr, error) {
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", strings.Trim(host, "[]"))
	if err != nil {
		return netip.Addr{}, err
	}
	for _, address := range addresses {
		if address.Unmap().Is4() {
			return address.Unmap(), nil
		}
	}
	return addresses[0].WithZone(""), nil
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
	var control io.Writer
	if !c.Wait {
		conn, err := r.Dial(ctx, c.Port)
		if err != nil {
			return output.Abandon(err)
		}
		defer conn.Close()
		control = conn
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
	if info := r.info; c.Wait {
		fmt.Fprintf(report, "ip %v\nqpn %d\npsn %d\nrkey %d\naddr %d\n", r.hop.Source, info.RemoteQPN, info.RemotePSN, info.RKey, info.BaseAddr)
	}
	result, err := r.Run(ctx, control, sink)
	_ = bar.Clear()
	if err != nil {
		err = output.Abandon(err)
	} else if output != nil {
		err = output.Commit()
	}
	if err == nil {
		fmt.Fprintf(report, "received %d bytes in %v (%.2f Gbit/s)", c.Size, result.Elapsed.Round(time.Microsecond), result.Gbps)
		if c.Verify != 0 {
			fmt.Fprintf(report, "; every byte matches the %d-bit pattern", c.Verify)
		}
		fmt.Fprintln(report)
	}
	r.Linger(ctx)
	return err
}
