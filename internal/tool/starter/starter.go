// Package starter is the host's side of both control datagrams: it finds which one a sender speaks, opens the
// sender's queue pair, starts it and closes it. It has no queue pair of its own.
//
// One 44-byte datagram hangs an FPGA that speaks 64, so none is sent to a sender that has answered a 64-byte one.
package starter

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/datagram"
)

// Format is a control datagram's length.
type Format int

// The formats. Auto tries Format64, and takes silence for Format44.
const (
	Auto     Format = 0
	Format44 Format = datagram.Size
	Format64 Format = datagram.Size64
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *Format) UnmarshalText(text []byte) error {
	format, known := map[string]Format{"auto": Auto, "44": Format44, "64": Format64}[string(text)]
	if !known {
		return fmt.Errorf("%q is not a format: use auto, 44 or 64", text)
	}
	*f = format
	return nil
}

// Config names the two hosts.
type Config struct {
	// Local is the address of the host's queue pair, and Sender the control port. A link-local one has its zone.
	Local  netip.Addr
	Sender netip.AddrPort
	Format Format
	Scale  clock.Scale
}

// Target is the host's queue pair and region.
type Target struct {
	QPN  bth.QPN
	PSN  bth.PSN // the first that it expects
	RKey uint32
	Addr uint64
	// SenderQPN is for Format44, where the host chooses it.
	SenderQPN bth.QPN
}

// Transfer is what one start asks for.
type Transfer struct {
	datagram.Messages        // Format44 has only one WRITE
	Offset            uint64 // only in Format44
}

// Starter drives one sender, one queue pair at a time. One goroutine uses it.
type Starter struct {
	config Config
	conn44 io.Writer
	conn64 *net.UDPConn
	target Target
	// qpn is the sender's open queue pair in Format64, or zero.
	qpn bth.QPN
	// unanswered counts the opens whose replies may yet come, each with a queue pair to close.
	unanswered int
	sockets    []io.Closer
}

// Dial opens the sockets, in the calling thread's network namespace. It sends nothing.
func Dial(ctx context.Context, config Config) (*Starter, error) {
	if !config.Local.Is4() {
		if config.Format == Format64 {
			return nil, fmt.Errorf("the 64-byte format has only IPv4 addresses, and the sender is %v", config.Sender.Addr())
		}
		config.Format = Format44
	}
	s := &Starter{config: config}
	if config.Format != Format64 {
		// roced sends the data to the datagram's source, which must be the queue pair's.
		conn, err := new(net.Dialer).DialUDP(ctx, "udp", netip.AddrPortFrom(config.Local, 0), config.Sender)
		if err != nil {
			return nil, err
		}
		s.conn44, s.sockets = conn, append(s.sockets, conn)
	}
	if config.Format != Format44 {
		if err := s.listen(); err != nil {
			return nil, errors.Join(err, s.Close(ctx))
		}
	}
	return s, nil
}

// Over44 makes a Starter that hands each 44-byte datagram to one Write.
func Over44(control io.Writer, local netip.Addr) *Starter {
	return &Starter{config: Config{Local: local, Format: Format44}, conn44: control}
}

// Format is Auto until an Open has found the sender's.
func (s *Starter) Format() Format { return s.config.Format }

// Open tells the sender of the target, and returns the sender's QPN, which the target must be connected to before
// Start. Whether or not it succeeds, CloseQP or Close must follow.
func (s *Starter) Open(ctx context.Context, target Target) (bth.QPN, error) {
	if err := s.CloseQP(ctx); err != nil {
		return 0, err
	}
	s.target = target
	if s.config.Format != Format44 {
		err := s.open64(ctx)
		if s.config.Format == Format64 || !errors.Is(err, ErrSilent) {
			return s.qpn, err
		}
		s.config.Format, s.unanswered = Format44, 0
		_ = s.conn64.Close() // frees the port for another program
	}
	return target.SenderQPN, nil
}

// Start asks for a transfer, and may be repeated if no packet comes. In Format44 each start begins at the target's
// PSN; in Format64 the PSN and the pattern go on from the previous start.
func (s *Starter) Start(t Transfer) error {
	switch {
	case s.config.Format == Format44:
		return s.start44(t)
	case s.qpn == 0:
		return errors.New("the sender's queue pair is not open")
	case t.Offset != 0:
		return errors.New("the 64-byte format has no offset")
	}
	d := s.request(datagram.RequestNone, s.qpn)
	d.QPValid, d.TransferValid, d.Start, d.Messages = false, true, true, t.Messages
	return s.send64(d)
}

// start44 sends the QP information ahead, as the FPGA's script does, and again with the start: were the
// first datagram lost, a bare start would use an earlier run's values.
func (s *Starter) start44(t Transfer) error {
	if !t.Write || t.Count != 1 {
		return errors.New("the 44-byte format starts one WRITE, and nothing else")
	}
	info := datagram.QPInfo{
		RemoteQPN: s.target.QPN, LocalQPN: s.target.SenderQPN, RemotePSN: s.target.PSN, RKey: s.target.RKey, BaseAddr: s.target.Addr,
	}
	transfer := datagram.Transfer{WithImmediate: t.WithImmediate, Offset: t.Offset, Length: t.Length, UDPPort: bth.Port}
	if s.config.Local.Is4() {
		transfer.RemoteIP = s.config.Local.As4()
	}
	for _, d := range []datagram.Datagram{
		{QPValid: true, QP: info},
		{QPValid: true, QP: info, TransferValid: true, Start: true, Transfer: transfer},
	} {
		if _, err := s.conn44.Write(d.Append(nil)); errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("nothing listens on the sender's control port (start roced serve there, or check --port): %w", err)
		} else if err != nil {
			return fmt.Errorf("send the control datagram: %w", err)
		}
	}
	return nil
}

// Close is CloseQP, and then closes the sockets.
func (s *Starter) Close(ctx context.Context) error {
	err := s.CloseQP(ctx)
	for _, socket := range s.sockets {
		_ = socket.Close() // nothing is buffered
	}
	s.sockets = nil
	return err
}
