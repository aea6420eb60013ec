package receive

import (
	"context"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/tool/starter"
)

const (
	// MaxRequests is how often the start is sent to a sender that stays silent.
	MaxRequests = 4
	// requestInterval is far longer than any sender takes to begin, so that a start that did arrive is not
	// repeated. If one is, its packets are duplicates, or in the 64-byte format a surplus that is not kept.
	requestInterval = time.Second
)

// Dial opens the sockets for the control datagrams, in the calling thread's network namespace.
func (r *Receiver) Dial(ctx context.Context, port uint16) (*starter.Starter, error) {
	zoned := func(addr netip.Addr) netip.Addr {
		if addr.IsLinkLocalUnicast() {
			return addr.WithZone(r.device.Port().Name)
		}
		return addr
	}
	return starter.Dial(ctx, starter.Config{
		Local: zoned(r.hop.Source), Sender: netip.AddrPortFrom(zoned(r.hop.Destination), port), Format: r.config.Format, Scale: r.config.Scale,
	})
}

// request asks a sender for the transfer.
type request struct {
	control  *starter.Starter // nil asks nobody
	transfer starter.Transfer
	interval time.Duration
	sent     int
	sentAt   time.Time
}

func (r *Receiver) newRequest() *request {
	return &request{
		control: r.control, transfer: starter.Transfer{Messages: r.messages, Offset: r.config.Offset}, interval: r.config.Scale.Stretch(requestInterval),
	}
}

func (q *request) sendIfDue(now time.Time) error {
	if q.control == nil || q.sent == MaxRequests || q.sent > 0 && now.Sub(q.sentAt) < q.interval {
		return nil
	}
	q.sent, q.sentAt = q.sent+1, now
	return q.control.Start(q.transfer)
}
