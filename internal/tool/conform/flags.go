package conform

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/tool/devargs"
	"github.com/roced/roced/internal/tool/starter"
)

// Flags are the command line of roced conform.
type Flags struct {
	Host     string   `arg:"" optional:"" help:"Name or address of the sender to test."`
	List     bool     `help:"Print the cases, and run none."`
	Case     []string `placeholder:"NAME" help:"Run only these cases; lost-* is a pattern."`
	JUnit    string   `name:"junit" placeholder:"FILE" help:"Write the results as JUnit XML."`
	Captures string   `default:"conform-failures" placeholder:"DIR" help:"Where the capture of each failure goes (default: ${default})."`

	Format    starter.Format `group:"Sender" default:"auto" placeholder:"auto|44|64" help:"The control datagram. One of 44 bytes hangs an FPGA that takes 64, so auto tries 64 first."`
	Port      config.Number  `group:"Sender" default:"17185" help:"HOST's control port."`
	Wait      bool           `group:"Sender" help:"Send no datagram; print a line for each case, for your own script to carry out."`
	ReadQPN   bool           `group:"Sender" name:"read-qpn" help:"With --wait, read HOST's QP number for each case from standard input."`
	LocQPN    config.Number  `group:"Sender" name:"loc-qpn" default:"18" help:"HOST's QP number, where it does not tell its own."`
	Opcode    string         `group:"Sender" enum:"write,send" default:"write" help:"The operation to ask for: ${enum}."`
	RKey      config.Number  `group:"Sender" name:"r-key" default:"0" help:"The key that WRITEs must carry. The 64-byte FPGA always sends 0."`
	MTU       bth.MTU        `group:"Sender" placeholder:"N" help:"Path MTU (default: the sender's; with --wait, the largest that the link carries)."`
	AnyLength bool           `group:"Sender" help:"HOST takes lengths that are not multiples of 4, as it must with --wait."`
	Verify    bool           `group:"Sender" help:"Check the data against the FPGA's patterns."`

	Timeout   time.Duration `group:"Limits" default:"3s" help:"How long a packet that must come may take."`
	Settle    time.Duration `group:"Limits" default:"100ms" help:"How long packets may still come after the answer that stops them."`
	Quiet     time.Duration `group:"Limits" default:"400ms" help:"How long to watch a sender that must be silent. Make it longer than HOST's ACK time-out."`
	Retries   uint8         `group:"Limits" default:"7" help:"How often HOST may repeat an unanswered packet."`
	RNRTimer  uint8         `group:"Limits" name:"rnr-timer" default:"20" help:"The timer code in RNR NAKs, 0 to 31; 20 is 10.24 ms."`
	TimeScale clock.Scale   `group:"Limits" default:"1" placeholder:"N" help:"Wait N times longer for everything, for a simulated sender."`

	Interface string `group:"NIC" placeholder:"IF" help:"Interface to run on. No daemon may be using it."`
	Backend   string `group:"NIC" enum:"auto,xdp,packet,udp" default:"auto" help:"How frames reach the interface: ${enum}."`
}

// untested sets a run that gave no verdict apart from a sender that failed, whose status is 1.
type untested struct{ error }

func (untested) ExitCode() int { return 2 }

// Run checks the flags, and performs the command.
func (c *Flags) Run(ctx context.Context) error {
	err := c.run(ctx)
	if err == nil || errors.Is(err, ErrFailed) {
		return err
	}
	return untested{err}
}

func (c *Flags) run(ctx context.Context) error {
	cases, err := Select(c.Case)
	if err != nil {
		return err
	}
	if c.List {
		for _, c := range cases {
			fmt.Printf("%-17s %s\n", c.Name, c.Summary)
		}
		return nil
	}
	if err := c.check(); err != nil {
		return err
	}
	command := Command{
		Cases: cases, Host: c.Host, Port: uint16(c.Port), Format: c.Format, Wait: c.Wait, ReadQPN: c.ReadQPN,
		Interface: c.Interface, Backend: c.Backend, Scale: c.TimeScale, JUnit: c.JUnit, Captures: c.Captures, Log: devargs.Warnings(),
		Options: Options{
			MTU: c.MTU, SenderQPN: bth.QPN(c.LocQPN), RKey: uint32(c.RKey), Send: c.Opcode == "send", AnyLength: c.AnyLength, Verify: c.Verify,
			Limits: Limits{Timeout: c.Timeout, Settle: c.Settle, Quiet: c.Quiet, Retries: int(c.Retries), RNRTimer: c.RNRTimer},
		},
	}
	return command.Run(ctx)
}

func (c *Flags) check() error {
	const longestWait, highestRNRTimer = time.Hour, 31
	switch {
	case c.Host == "":
		return errors.New("name the sender to test, or give --list")
	case c.Interface == "":
		return errors.New("name the interface that leads to the sender with --interface (ip link lists them)")
	case c.ReadQPN && !c.Wait:
		return errors.New("--read-qpn needs --wait")
	case c.Wait && c.Format != starter.Auto:
		return errors.New("--wait sends no datagram: leave --format out")
	case c.Opcode == "send" && c.Format == starter.Format44:
		return errors.New("the 44-byte datagram cannot ask for a SEND: use --opcode write")
	case c.MTU != 0 && !c.MTU.Valid():
		return fmt.Errorf("--mtu cannot be %d: use 256, 512, 1024, 2048 or 4096", c.MTU)
	case c.LocQPN < 2 || c.LocQPN >= config.Number(bth.MulticastQPN):
		return fmt.Errorf("--loc-qpn cannot be %d: use 2 to 0xfffffe", c.LocQPN)
	case c.RKey > math.MaxUint32:
		return fmt.Errorf("--r-key %#x does not fit in 32 bits", uint64(c.RKey))
	case c.Port == 0 || c.Port > math.MaxUint16:
		return fmt.Errorf("--port %d is not between 1 and 65535", c.Port)
	case min(c.Timeout, c.Settle, c.Quiet) <= 0 || max(c.Timeout, c.Settle, c.Quiet) > longestWait:
		return errors.New("--timeout, --settle and --quiet must each be above zero and at most 1h")
	case c.RNRTimer > highestRNRTimer:
		return fmt.Errorf("--rnr-timer %d is not a timer code: use 0 to 31", c.RNRTimer)
	}
	return nil
}
