package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/receive"
)

type receiveCommand struct {
	Host string   `arg:"" help:"Name or address of the FPGA or roced that sends the data."`
	Size byteSize `required:"" help:"Bytes to receive, such as 1024 or 1GiB; less than 4GiB."`
	Out  string   `placeholder:"FILE" help:"Where to save them. FILE is replaced only once all are in."`

	Verify  bool           `help:"Check the data against the FPGA's counter pattern."`
	Pattern pattern.Width  `enum:"64,512" default:"64" help:"The pattern's bus width: ${enum}."`
	Wait    bool           `help:"Send nothing; print the QPN, PSN, key and address for the FPGA's own script."`
	Timeout *time.Duration `placeholder:"DURATION" help:"Give up after this long without progress (default 10s; 0 never). With --wait, the default leaves the start unbounded."`
	Offset  byteSize       `placeholder:"SIZE" help:"rem_addr_offset: where in the sender's --source file to begin."`
	LocQPN  number         `name:"loc-qpn" placeholder:"N" help:"HOST's QP number, which ACKs go to (default: random; 18 with --wait, as in the FPGA's script)."`
	Port    number         `default:"17185" help:"HOST's control port."`
	Buffer  byteSize       `default:"256MiB" help:"Memory for data that waits for the disk."`

	cardFlags
	MTU bth.MTU `group:"NIC" placeholder:"N" help:"Path MTU (default: the sender's)."`
}

const defaultReceiveTimeout = 10 * time.Second

func (c *receiveCommand) config() (receive.Config, error) {
	config := receive.Config{
		SenderQPN: bth.QPN(c.LocQPN), Size: uint32(c.Size), Offset: uint64(c.Offset), MTU: c.MTU,
		Buffer: int64(min(c.Buffer, math.MaxUint32)), Timeout: defaultReceiveTimeout,
	}
	if c.Timeout != nil {
		config.Timeout = *c.Timeout
	}
	if c.Timeout != nil || !c.Wait {
		config.StartTimeout = config.Timeout
	}
	if c.Wait && c.LocQPN == 0 {
		config.SenderQPN = receive.ScriptQPN
	}
	if c.Verify {
		config.Verify = c.Pattern
	}
	switch {
	case c.Out == "" && !c.Verify:
		return config, errors.New("the data would go nowhere: give --out FILE, --verify, or both")
	case c.Size > math.MaxUint32:
		return config, fmt.Errorf("--size is %d, and one start moves at most %d bytes: fetch the rest with --offset", c.Size, uint32(math.MaxUint32))
	case c.Offset > receive.MaxOffset:
		return config, fmt.Errorf("--offset is %d; the most is %d", c.Offset, receive.MaxOffset)
	case c.LocQPN == 1 || c.LocQPN >= number(bth.MulticastQPN):
		return config, fmt.Errorf("--loc-qpn cannot be %d: use 2 to 0xfffffe", c.LocQPN)
	case c.Port == 0 || c.Port > math.MaxUint16:
		return config, fmt.Errorf("--port %d is not between 1 and 65535", c.Port)
	case config.Timeout < 0:
		return config, errors.New("--timeout cannot be negative")
	}
	return config, nil
}

func (c *receiveCommand) Run(ctx context.Context) error {
	config, err := c.config()
	if err != nil {
		return err
	}
	if config.Sender, err = lookUp(ctx, c.Host); err != nil {
		return err
	}
	var output *receive.Output
	if c.Out != "" {
		if output, err = receive.CreateOutput(ctx, c.Out); err != nil {
			return err
		}
	}
	d, err := c.openCard(ctx, c.MTU, func(routes route.Table) error { return config.CheckSender(ctx, routes) })
	if err != nil {
		return abandon(output, err)
	}
	return errors.Join(c.receive(ctx, d, config, output), d.Close())
}

// abandon ends an output, if there is one.
func abandon(output *receive.Output, cause error) error {
	if output == nil {
		return cause
	}
	return output.Abandon(cause)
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

func (c *receiveCommand) receive(ctx context.Context, d rdma.Device, config receive.Config, output *receive.Output) error {
	bar := newProgressBar(int64(c.Size))
	config.Progress = func(bytes int64) { _ = bar.Set64(bytes) } // a display's failure must not end the transfer
	r, err := receive.Open(ctx, d, config)
	if err != nil {
		return abandon(output, err)
	}
	defer r.Close()
	var control io.Writer
	if !c.Wait {
		conn, err := r.Dial(ctx, uint16(c.Port))
		if err != nil {
			return abandon(output, err)
		}
		defer conn.Close()
		control = conn
	}

	var sink io.WriterAt
	report := os.Stdout
	if output != nil {
		if sink = output; output.Shares(os.Stdout) {
			report = os.Stderr
		}
		if room, known := output.Room(); known && room < uint64(c.Size) {
			fmt.Fprintf(os.Stderr, "roced: warning: the disk has %v free, and the transfer needs %v\n", byteSize(room), c.Size)
		}
	}
	if info := r.Info(); c.Wait {
		fmt.Fprintf(report, "ip %v\nqpn %d\npsn %d\nrkey %d\naddr %d\n", r.Address(), info.RemoteQPN, info.RemotePSN, info.RKey, info.BaseAddr)
	}
	result, err := r.Run(ctx, control, sink)
	_ = bar.Clear()
	switch {
	case output == nil:
	case err != nil:
		err = output.Abandon(err)
	default:
		err = output.Commit()
	}
	if err == nil {
		c.printResult(report, result)
	}
	r.Linger(ctx)
	return err
}

func (c *receiveCommand) printResult(w io.Writer, result receive.Result) {
	fmt.Fprintf(w, "received %d bytes in %v (%.2f Gbit/s)", c.Size, result.Elapsed.Round(time.Microsecond), result.Gbps)
	if c.Verify {
		fmt.Fprintf(w, "; every byte matches the %d-bit pattern", c.Pattern)
	}
	fmt.Fprintln(w)
}

func newProgressBar(total int64) *progressbar.ProgressBar {
	return progressbar.NewOptions64(max(total, 1),
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetVisibility(term.IsTerminal(int(os.Stderr.Fd()))),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
}
