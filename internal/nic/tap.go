package nic

import (
	"reflect"

	"github.com/roced/roced/internal/link"
)

// tap shows each arriving packet with its verdict. It reads that from the counter that the packet moved, so
// that the packet path need not carry one.
type tap struct {
	link.Tap
	reasons []reason
}

type reason struct {
	name    string
	counter *uint64
	seen    uint64
}

// SetTap shows a tap every packet that arrives from now on. Nil ends that.
func (n *NIC) SetTap(to link.Tap) {
	if n.tap = nil; to == nil {
		return
	}
	c, q := &n.counters, &n.Engine.Counters
	names := map[any]string{}
	for _, counters := range []any{c, q} {
		for field, value := range reflect.ValueOf(counters).Elem().Fields() {
			names[value.Addr().Interface()] = field.Tag.Get("json")
		}
	}
	n.tap = &tap{Tap: to}
	for _, counter := range []*uint64{
		&c.NotRoCE, &c.BadIPHeader, &c.IPFragment, &c.BadUDPLength, &c.ForeignAddress, &c.ShortPacket, &c.ICRCErrors,
		&c.BadVersion, &c.UnknownOpcode, &c.WrongPKey, &c.UnknownQP, &c.WrongPeer,
		&q.WrongTransport, &q.WrongState, &q.WrongQKey, &q.OutOfBuffer, &q.RespInvalidRequest, &q.RespRemoteAccessErrors,
		&q.RespLocalLengthError, &q.RespOperationalErrors, &q.AbandonedMessagePackets, &q.ForgottenRequest,
		&q.OutOfSequence, &q.DuplicateRequest, &q.StaleResponse,
	} {
		n.tap.reasons = append(n.tap.reasons, reason{name: names[counter], counter: counter})
	}
}

// verdict names the first reason that has been counted since the last call.
func (t *tap) verdict() (dropped string) {
	for i := len(t.reasons) - 1; i >= 0; i-- {
		if r := &t.reasons[i]; *r.counter != r.seen {
			r.seen, dropped = *r.counter, r.name
		}
	}
	return dropped
}

// receiveTapped takes a frame that unwrap has checked, one packet at a time.
func (n *NIC) receiveTapped(frame *link.Frame, payload []byte, dropped *uint64) {
	a, s := &n.arrival, link.Sighting{Payload: frame.Data, Tag: frame.Tag}
	if a.looped {
		s.Way = link.Local
	}
	n.tap.verdict()
	if dropped != nil || !a.inTrain {
		if dropped != nil {
			*dropped++
		} else {
			n.receivePacket(payload)
		}
		s.Dropped = n.tap.verdict()
		n.tap.See(s)
		return
	}
	s.Header, s.Stride = frame.Data[:cap(frame.Data)-cap(payload)], frame.Stride
	n.beginTrain(payload, frame.Stride)
	a.checkIDs() // also for the packets that are dropped before their ICRC is looked at
	for index := 0; index*s.Stride < len(payload); index++ {
		s.Payload = a.cutPacket(index)
		n.receivePacket(s.Payload)
		s.Dropped = n.tap.verdict()
		n.tap.See(s)
	}
}
