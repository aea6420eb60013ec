package receive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
)

const (
	// MaxRequests is how often the start is sent to a sender that stays silent.
	MaxRequests = 4
	// requestInterval is far longer than any sender takes to begin, so that a start that did arrive is not
	// repeated. If one is, its packets bear the same PSNs and count as duplicates.
	requestInterval = time.Second
)

// Dial opens the socket for Run's datagrams, in the calling thread's network namespace.
func (r *Receiver) Dial(ctx context.Context, port uint16) (net.Conn, error) {
	zoned := func(addr netip.Addr, port uint16) netip.AddrPort {
		if addr.IsLinkLocalUnicast() {
			addr = addr.WithZone(r.device.Port().Name)
		}
		return netip.AddrPortFrom(addr, port)
	}
	// roced sends the data to the datagram's source, which must be the queue pair's.
	return new(net.Dialer).DialUDP(ctx, "udp", zoned(r.hop.Source, 0), zoned(r.hop.Destination, port))
}

// request asks a sender for the transfer.
type request struct {
	control io.Writer // nil asks nobody
	start   datagram.Datagram
	sent    int
	sentAt  time.Time
}

func (r *Receiver) newRequest(control io.Writer) *request {
	transfer := datagram.Transfer{Offset: r.config.Offset, Length: r.config.Size, UDPPort: bth.Port}
	if r.hop.Source.Is4() {
		transfer.RemoteIP = r.hop.Source.As4()
	}
	return &request{control: control, start: datagram.Datagram{
		QPValid: true, QP: r.info, TransferValid: true, Start: true, Transfer: transfer,
	}}
}

// sendIfDue sends the QP information ahead, as the FPGA's script does, and again with the start: were the
// first datagram lost, a bare start would use an earlier run's values.
func (q *request) sendIfDue(now time.Time) error {
	if q.control == nil || q.sent == MaxRequests || q.sent > 0 && now.Sub(q.sentAt) < requestInterval {
		return nil
	}
	q.sent, q.sentAt = q.sent+1, now
	for _, d := range []datagram.Datagram{{QPValid: true, QP: q.start.QP}, q.start} {
		if _, err := q.control.Write(d.Append(nil)); errors.Is(err, syscall.ECONNREFUSED) {
			return fmt.Errorf("nothing listens on the sender's control port (start roced serve there, or check --port): %w", err)
		} else if err != nil {
			return fmt.Errorf("send the control datagram: %w", err)
		}
	}
	return nil
}
