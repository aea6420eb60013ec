package conform

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/tool/starter"
)

// Order is the message that a case asks for, on a connection of its own.
type Order struct {
	Case string
	starter.Target
	Length    uint32
	MTU       bth.MTU // zero while it is not known
	Send      bool    // or else WRITE
	Immediate bool
}

func (o Order) operation() string {
	name := "write"
	if o.Send {
		name = "send"
	}
	if o.Immediate {
		name += "_imm"
	}
	return name
}

// Sender is the way to make the device under test send.
type Sender interface {
	// Start gives it a fresh connection, asks for the message, and returns the QPN that answers go to.
	Start(ctx context.Context, o Order) (bth.QPN, error)
	// Continue asks for another message on the same connection, and reports whether there is a way to.
	Continue(o Order) (bool, error)
	// Finish ends the connection. It follows every Start, even one that failed.
	Finish(ctx context.Context) error
	// Overruns reports whether the sender may repeat its message, as new ones, until a NAK stops it.
	Overruns() bool
}

// byDatagram is a sender that a control datagram starts.
type byDatagram struct{ starter *starter.Starter }

func (d byDatagram) Start(ctx context.Context, o Order) (bth.QPN, error) {
	qpn, err := d.starter.Open(ctx, o.Target)
	if err != nil {
		return 0, err
	}
	return qpn, d.start(o)
}

// Continue is not for the 44-byte format, in which each start goes back to the first PSN.
func (d byDatagram) Continue(o Order) (bool, error) {
	if d.starter.Format() != starter.Format64 {
		return false, nil
	}
	return true, d.start(o)
}

// start is never repeated: that would pass for a retransmission, or ask for a second message.
func (d byDatagram) start(o Order) error {
	return d.starter.Start(starter.Transfer{
		Messages: datagram.Messages{Write: !o.Send, WithImmediate: o.Immediate, Length: o.Length, Count: 1},
	})
}

func (d byDatagram) Finish(ctx context.Context) error { return d.starter.CloseQP(ctx) }

func (d byDatagram) Overruns() bool { return d.starter.Format() == starter.Format44 }

// byScript prints each order for the user's own script to carry out.
type byScript struct {
	local netip.Addr
	out   io.Writer
	// qpns, unless nil, has a line with the sender's QPN for each order.
	qpns *bufio.Scanner
}

func (s byScript) Start(ctx context.Context, o Order) (bth.QPN, error) {
	_, err := fmt.Fprintf(s.out, "order case=%s ip=%v qpn=%d psn=%d mtu=%d opcode=%s len=%d addr=%d rkey=%d\n",
		o.Case, s.local, o.QPN, o.PSN, o.MTU, o.operation(), o.Length, o.Addr, o.RKey)
	if err != nil || s.qpns == nil {
		return o.SenderQPN, err
	}
	scanned := make(chan bool, 1)
	go func() { scanned <- s.qpns.Scan() }()
	select {
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	case ok := <-scanned:
		if !ok {
			return 0, fmt.Errorf("the standard input has no QPN for %s: with --read-qpn, answer each order with a line", o.Case)
		}
	}
	qpn, err := strconv.ParseUint(strings.TrimSpace(s.qpns.Text()), 0, 24)
	if err != nil || bth.QPN(qpn).Reserved() {
		return 0, fmt.Errorf("%q on the standard input is not a QPN: use 2 to 0xfffffe", s.qpns.Text())
	}
	return bth.QPN(qpn), nil
}

func (byScript) Continue(Order) (bool, error) { return false, nil }

func (byScript) Finish(context.Context) error { return nil }

func (byScript) Overruns() bool { return false }
