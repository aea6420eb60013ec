package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/receive"
)

type receiveCommand struct {
	Host string          `arg:"" help:"Name or address of the FPGA or roced that sends the data."`
	Size config.ByteSize `required:"" help:"Bytes to receive, such as 1024 or 1GiB; less than 4GiB."`
	Out  string          `placeholder:"FILE" help:"Where to save them. FILE is replaced only once all are in."`

	Verify  bool            `help:"Check the data against the FPGA's counter pattern."`
	Pattern pattern.Width   `enum:"64,512" default:"64" help:"The pattern's bus width: ${enum}."`
	Wait    bool            `help:"Send nothing; print the QPN, PSN, key and address for the FPGA's own script."`
	Timeout *time.Duration  `placeholder:"DURATION" help:"Give up after this long without progress (default 10s; 0 never). With --wait, the default leaves the start unbounded."`
	Offset  config.ByteSize `placeholder:"SIZE" help:"rem_addr_offset: where in the sender's --source file to begin."`
	LocQPN  config.Number   `name:"loc-qpn" placeholder:"N" help:"HOST's QP number, which ACKs go to (default: random; 18 with --wait, as in the FPGA's script)."`
	Port    config.Number   `default:"17185" help:"HOST's control port."`
	Buffer  config.ByteSize `default:"256MiB" help:"Memory for data that waits for the disk."`

	deviceFlags
	MTU bth.MTU `group:"NIC" placeholder:"N" help:"Path MTU (default: the sender's)."`
}

const defaultReceiveTimeout = 10 * time.Second

func (c *receiveCommand) Run(ctx context.Context) error {
	transfer := receive.Config{
		SenderQPN: bth.QPN(c.LocQPN), Size: uint32(c.Size), Offset: uint64(c.Offset), MTU: c.MTU,
		Buffer: int64(min(c.Buffer, math.MaxUint32)), Timeout: defaultReceiveTimeout,
	}
	if c.Timeout != nil {
		transfer.Timeout = *c.Timeout
	}
	if c.Timeout != nil || !c.Wait {
		transfer.StartTimeout = transfer.Timeout
	}
	if c.Wait && c.LocQPN == 0 {
		transfer.SenderQPN = receive.ScriptQPN
	}
	if c.Verify {
		transfer.Verify = c.Pattern
	}
	switch {
	case c.Out == "" && !c.Verify:
		return errors.New("the data would go nowhere: give --out FILE, --verify, or both")
	case c.Size > math.MaxUint32:
		return fmt.Errorf("--size is %d, and one start moves at most %d bytes: fetch the rest with --offset", c.Size, uint32(math.MaxUint32))
	case c.Offset > receive.MaxOffset:
		return fmt.Errorf("--offset is %d; the most is %d", c.Offset, receive.MaxOffset)
	case c.LocQPN == 1 || c.LocQPN >= config.Number(bth.MulticastQPN):
		return fmt.Errorf("--loc-qpn cannot be %d: use 2 to 0xfffffe", c.LocQPN)
	case c.Port == 0 || c.Port > math.MaxUint16:
		return fmt.Errorf("--port %d is not between 1 and 65535", c.Port)
	case transfer.Timeout < 0:
		return errors.New("--timeout cannot be negative")
	}
	open := func(check func(route.Table) error) (rdma.Device, error) { return c.open(ctx, c.MTU, check) }
	command := receive.Command{Config: transfer, Host: c.Host, Port: uint16(c.Port), Out: c.Out, Wait: c.Wait, OpenDevice: open}
	return command.Run(ctx)
}
