package receive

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
	"github.com/roced/roced/internal/tool/devargs"
	"github.com/roced/roced/internal/tool/starter"
)

// Flags are the command line of roced receive.
type Flags struct {
	Host string          `arg:"" help:"Name or address of the FPGA or roced that sends the data."`
	Size config.ByteSize `required:"" help:"Bytes to receive, such as 1024 or 1GiB; less than 4GiB."`
	Out  string          `placeholder:"FILE" help:"Where to save them. FILE is replaced only once all are in."`

	Format      starter.Format  `default:"auto" placeholder:"auto|44|64" help:"The control datagram. auto tries 64, and after a short silence 44, which hangs an FPGA that speaks 64."`
	Opcode      string          `enum:"write,send" default:"write" help:"The operation: ${enum}. send needs format 64."`
	Immediate   bool            `help:"Ask for immediate data with each message."`
	MessageSize config.ByteSize `placeholder:"SIZE" help:"Bytes in each message, a multiple of 4; needs format 64 (default: as few messages as can be)."`
	PSN         *config.Number  `name:"psn" placeholder:"N" help:"The first PSN (default: random)."`
	RKey        *config.Number  `name:"r-key" placeholder:"N" help:"The R_Key (default: random; 0 in format 64, whose FPGA sends no other)."`

	Verify  bool            `help:"Check the data against the FPGA's counter pattern."`
	Pattern string          `enum:"64,512,counting" default:"64" help:"The 44-byte design's bus width, 64 or 512. Counting words are recognised anyway; counting takes nothing else."`
	Wait    bool            `help:"Send nothing; print the QPN, PSN, key and address for the FPGA's own script."`
	Timeout *time.Duration  `placeholder:"DURATION" help:"Give up after this long without progress (default 10s; 0 never). With --wait, the default leaves the start unbounded."`
	Offset  config.ByteSize `placeholder:"SIZE" help:"rem_addr_offset: where in the sender's --source file to begin; needs format 44."`
	LocQPN  config.Number   `name:"loc-qpn" placeholder:"N" help:"HOST's QP number, which ACKs go to (default: random; 18 with --wait, as in the FPGA's script; 256 with --wait --format 64)."`
	Port    config.Number   `default:"17185" help:"HOST's control port."`
	Buffer  config.ByteSize `default:"256MiB" help:"Memory for data that waits for the disk."`

	devargs.Flags
	MTU bth.MTU `group:"NIC" placeholder:"N" help:"Path MTU (default: the sender's)."`
}

const defaultTimeout = 10 * time.Second

var patternsByName = map[string]pattern.Width{"counting": pattern.Counting, "64": pattern.Bits64, "512": pattern.Bits512}

// Run checks the flags, and performs the command.
func (c *Flags) Run(ctx context.Context) error {
	transfer := Config{
		SenderQPN: bth.QPN(c.LocQPN), Size: uint32(c.Size), Offset: uint64(c.Offset), MTU: c.MTU,
		Buffer: int64(min(c.Buffer, math.MaxUint32)), Timeout: defaultTimeout,
		Format: c.Format, Send: c.Opcode == "send", Immediate: c.Immediate, MessageSize: uint32(c.MessageSize),
	}
	if c.Timeout != nil {
		transfer.Timeout = *c.Timeout
	}
	if c.Timeout != nil || !c.Wait {
		transfer.StartTimeout = transfer.Timeout
	}
	if c.Verify {
		transfer.Verify = patternsByName[c.Pattern]
	}
	if c.PSN != nil {
		transfer.PSN = new(bth.PSN(*c.PSN))
	}
	if c.RKey != nil {
		transfer.RKey = new(uint32(*c.RKey))
	}
	switch {
	case c.Out == "" && !c.Verify:
		return errors.New("the data would go nowhere: give --out FILE, --verify, or both")
	case c.Size > math.MaxUint32:
		return fmt.Errorf("--size is %d, and one start moves at most %d bytes: fetch the rest with --offset", c.Size, uint32(math.MaxUint32))
	case c.Offset > MaxOffset:
		return fmt.Errorf("--offset is %d; the most is %d", c.Offset, MaxOffset)
	case c.LocQPN == 1 || c.LocQPN >= config.Number(bth.MulticastQPN):
		return fmt.Errorf("--loc-qpn cannot be %d: use 2 to 0xfffffe", c.LocQPN)
	case c.MessageSize%WordSize != 0 || c.MessageSize > bth.MaxMessage:
		return fmt.Errorf("--message-size is %d; it must be a multiple of %d, and 2GiB at most", c.MessageSize, WordSize)
	case c.PSN != nil && *c.PSN > config.Number(bth.MaxPSN):
		return fmt.Errorf("--psn is %d; the most is 0xffffff", *c.PSN)
	case c.RKey != nil && *c.RKey > math.MaxUint32:
		return fmt.Errorf("--r-key is %d; the most is 0xffffffff", *c.RKey)
	case c.Port == 0 || c.Port > math.MaxUint16:
		return fmt.Errorf("--port %d is not between 1 and 65535", c.Port)
	case transfer.Timeout < 0:
		return errors.New("--timeout cannot be negative")
	}
	command := Command{Config: transfer, Host: c.Host, Port: uint16(c.Port), Out: c.Out, Wait: c.Wait}
	command.OpenDevice = func(check func(route.Table) error) (rdma.Device, error) {
		d, err := c.OpenDevice(ctx, c.MTU, check)
		command.Scale = c.TimeScale // which may be the daemon's
		return d, err
	}
	return command.Run(ctx)
}
