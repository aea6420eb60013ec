package starter

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
)

const (
	// usualListenPort is that of the FPGA's own script. The FPGA sends "no QP" to where its previous reply went,
	// so only a host that keeps to one port hears it.
	usualListenPort = datagram.Port + 1

	tries         = 3
	replyInterval = 200 * time.Millisecond
	// Silence is how long a sender has to answer, before it is taken for one that does not speak Format64.
	Silence = tries * replyInterval
)

// The ways in which a sender declines to open a queue pair.
var (
	ErrSilent = errors.New("no reply to the 64-byte open")
	ErrNoQP   = errors.New("the sender has no free QP: close one with roced trigger --format 64, or reset the FPGA")
)

// listen leaves the socket unconnected, because replies come from another port than requests go to.
func (s *Starter) listen() (err error) {
	for _, port := range []uint16{usualListenPort, 0} {
		s.conn64, err = net.ListenUDP("udp4", net.UDPAddrFromAddrPort(netip.AddrPortFrom(s.config.Local, port)))
		if err == nil {
			s.sockets = append(s.sockets, s.conn64)
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}

func (s *Starter) request(request datagram.Request, qpn bth.QPN) datagram.Datagram64 {
	t := s.target
	return datagram.Datagram64{
		QPValid: true, Request: request, ListenPort: s.conn64.LocalAddr().(*net.UDPAddr).AddrPort().Port(),
		Local:  datagram.Endpoint{QPN: t.QPN, PSN: t.PSN, RKey: t.RKey, BaseAddr: t.Addr, IP: s.config.Local.As4()},
		Remote: datagram.Endpoint{QPN: qpn, IP: s.config.Sender.Addr().As4()},
	}
}

func (s *Starter) send64(d datagram.Datagram64) error {
	if _, err := s.conn64.WriteToUDPAddrPort(d.Append(nil), s.config.Sender); err != nil {
		return fmt.Errorf("send the control datagram: %w", err)
	}
	return nil
}

// await shows the sender's replies to wanted for one interval, and reports whether it took one. Once ctx has ended
// the interval is not scaled: a queue pair is still worth closing, but the user is waiting.
func (s *Starter) await(ctx context.Context, wanted func(datagram.Datagram64) bool) (bool, error) {
	patience := func() time.Duration {
		if ctx.Err() != nil {
			return replyInterval
		}
		return s.config.Scale.Stretch(replyInterval)
	}
	return AwaitReply(s.conn64, s.config.Sender.Addr(), patience, func(d datagram.Datagram64) bool {
		s.config.Format = Format64
		return wanted(d)
	})
}

// AwaitReply shows a sender's 64-byte replies to wanted, and reports whether it took one before the patience ran
// out. The patience may shrink meanwhile.
func AwaitReply(conn *net.UDPConn, sender netip.Addr, patience func() time.Duration, wanted func(datagram.Datagram64) bool) (bool, error) {
	began, buffer := time.Now(), make([]byte, datagram.Size64+1)
	for left := patience(); left > 0; left = patience() - time.Since(began) {
		if err := conn.SetReadDeadline(time.Now().Add(min(left, replyInterval/10))); err != nil {
			return false, err
		}
		n, from, err := conn.ReadFromUDPAddrPort(buffer)
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return false, fmt.Errorf("read the sender's reply: %w", err)
		}
		d, err := datagram.Parse64(buffer[:max(n, 0)])
		isReply := err == nil && d.QPValid && d.AckValid && from.Addr().Unmap().WithZone("") == sender.Unmap().WithZone("")
		if isReply && wanted(d) {
			return true, nil
		}
	}
	return false, nil
}

// opened reports whether a reply names a queue pair that one of our opens took. An error takes one too.
func (s *Starter) opened(d datagram.Datagram64) bool {
	return d.Request == datagram.RequestOpen && (d.Reply == datagram.ReplyACK || d.Reply == datagram.ReplyError) &&
		d.Remote.QPN == s.target.QPN && d.Remote.Addr() == s.config.Local.WithZone("")
}

func (s *Starter) open64(ctx context.Context) error {
	failure := fmt.Errorf("%w from %v (a busy FPGA may send its \"no QP\" to another host)", ErrSilent, s.config.Sender)
	for range tries {
		if ctx.Err() != nil {
			break
		}
		if err := s.send64(s.request(datagram.RequestOpen, 0)); err != nil {
			return err
		}
		s.unanswered++
		var reply datagram.Datagram64
		answered, err := s.await(ctx, func(d datagram.Datagram64) bool {
			reply = d
			return s.opened(d) || d.Reply == datagram.ReplyNoQP // whose other fields are stale
		})
		if err != nil {
			return err
		} else if !answered {
			continue
		}
		s.unanswered--
		if reply.Reply == datagram.ReplyNoQP {
			return ErrNoQP
		}
		s.qpn = reply.Local.QPN
		if reply.Reply == datagram.ReplyACK {
			return nil
		}
		// Someone's "move to RTS" has spoilt the FPGA's opens, and a close mends that.
		failure = errors.New("the sender answers each open with an error")
		if err := s.CloseQP(ctx); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return failure
}

// CloseQP frees the sender's queue pair, and any other that a repeated open took. It works after ctx has ended.
// In Format44 there is nothing to close.
func (s *Starter) CloseQP(ctx context.Context) (err error) {
	var open []bth.QPN
	if s.qpn != 0 {
		open, s.qpn = append(open, s.qpn), 0
	}
	noteLate := func(d datagram.Datagram64) bool {
		late := s.unanswered > 0 && s.opened(d)
		if late {
			open, s.unanswered = append(open, d.Local.QPN), s.unanswered-1
		}
		return late
	}
	for len(open) > 0 || s.unanswered > 0 {
		if len(open) == 0 {
			if late, _ := s.await(ctx, noteLate); !late { // a socket that fails brings no more replies either
				s.unanswered = 0
			}
			continue
		}
		qpn := open[0]
		open = open[1:]
		err = errors.Join(err, s.close64(ctx, qpn, noteLate))
	}
	return err
}

func (s *Starter) close64(ctx context.Context, qpn bth.QPN, noteLate func(datagram.Datagram64) bool) error {
	for range tries {
		if err := s.send64(s.request(datagram.RequestClose, qpn)); err != nil {
			return err
		}
		closed, err := s.await(ctx, func(d datagram.Datagram64) bool {
			// An error says that it is not open: an earlier reply was lost, or it has expired.
			return !noteLate(d) && d.Request == datagram.RequestClose && d.Local.QPN == qpn &&
				(d.Reply == datagram.ReplyACK || d.Reply == datagram.ReplyError)
		})
		if closed || err != nil {
			return err
		}
	}
	return fmt.Errorf("the sender did not confirm the close of its QP %d, which may stay taken", uint32(qpn))
}
