package conform

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/tool/starter"
)

// ErrFailed is a run that reached its end, with a case that failed.
var ErrFailed = errors.New("the sender does not conform")

// Command is roced conform.
type Command struct {
	Options
	Cases  []Case
	Host   string
	Port   uint16
	Format starter.Format
	// Wait prints each order in place of sending a datagram, and ReadQPN takes the sender's QPN for it from standard input.
	Wait, ReadQPN      bool
	Interface, Backend string
	Scale              clock.Scale
	// JUnit is a file, or empty for none. Captures is a directory.
	JUnit, Captures string
	Log             *zap.Logger
}

// Run performs the command.
func (c *Command) Run(ctx context.Context) (err error) {
	report := &Report{Out: os.Stdout, Captures: c.Captures}
	if c.JUnit != "" {
		file, createErr := os.Create(c.JUnit)
		if createErr != nil {
			return fmt.Errorf("--junit: %w", createErr)
		}
		defer func() {
			if writeErr := errors.Join(report.WriteJUnit(file, "roced conform "+c.Host), file.Close()); writeErr != nil {
				err = fmt.Errorf("--junit: %w", writeErr)
			}
		}()
	}
	err = c.run(ctx, report)
	passed, failed, skipped := report.Totals()
	if err == nil && passed+failed == 0 {
		err = errors.New("every case was skipped, so nothing was tested")
	}
	if err != nil {
		report.Abort(err)
		return err
	}
	fmt.Printf("%d passed, %d failed, %d skipped\n", passed, failed, skipped)
	if failed > 0 {
		return ErrFailed
	}
	return nil
}

func (c *Command) run(ctx context.Context, report *Report) (err error) {
	sender, err := starter.LookUp(ctx, c.Host)
	if err != nil {
		return err
	}
	l, err := link.Open(link.Config{Interface: c.Interface, Backend: c.Backend, Log: c.Log})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	b := &Bench{Options: c.Options, Link: l, Now: clock.Now, Random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
	b.Timeout, b.Settle, b.Quiet = c.Scale.Stretch(b.Timeout), c.Scale.Stretch(b.Settle), c.Scale.Stretch(b.Quiet)
	if b.Hop, err = c.resolve(ctx, l, sender); err != nil {
		return err
	}
	fits := bth.MTUWithin(b.Hop.MTU)
	if b.MTU > fits {
		return fmt.Errorf("path MTU %d needs a link MTU of %d, and %s has %d: raise that, or lower --mtu", b.MTU, int(b.MTU)+bth.LinkOverhead, c.Interface, b.Hop.MTU)
	}
	if err := l.Claim([]netip.Addr{b.Hop.Source}); err != nil {
		return err
	}
	if c.Wait {
		script := byScript{local: b.Hop.Source, out: os.Stdout}
		if c.ReadQPN {
			script.qpns = bufio.NewScanner(os.Stdin)
		}
		if b.MTU == 0 {
			b.MTU = fits
		}
		b.Sender, b.AnyLength = script, true
		return b.Run(ctx, c.Cases, report.Add)
	}
	if c.Send {
		c.Format = starter.Format64 // the other has no SEND, and is not worth the risk of trying
	}
	s, err := starter.Dial(ctx, starter.Config{
		Local: c.zoned(b.Hop.Source), Sender: netip.AddrPortFrom(c.zoned(sender), c.Port), Format: c.Format, Scale: c.Scale,
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.Close(ctx)) }()
	b.Sender = byDatagram{s}
	announced := false
	return b.Run(ctx, c.Cases, func(result Result) error {
		if !announced && s.Format() != starter.Auto {
			announced = true
			fmt.Printf("%v takes the %d-byte datagram; path MTU %d\n", sender, s.Format(), b.MTU)
		}
		return report.Add(result)
	})
}

func (c *Command) zoned(address netip.Addr) netip.Addr {
	if address.IsLinkLocalUnicast() {
		return address.WithZone(c.Interface)
	}
	return address
}

func (c *Command) resolve(ctx context.Context, l link.Link, sender netip.Addr) (route.Hop, error) {
	open := func(name string) (route.Table, error) { return route.OpenScaled(name, c.Scale) }
	if l.Info().KernelHeaders {
		open = route.OpenForSocket
	}
	routes, err := open(c.Interface)
	if err != nil {
		return route.Hop{}, err
	}
	defer routes.Close()
	hop, err := routes.Resolve(ctx, netip.Addr{}, sender)
	if err == nil && hop.Local {
		err = fmt.Errorf("%v is this interface's own address: name the sender", sender)
	}
	return hop, err
}
