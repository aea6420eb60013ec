package rdma

import (
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
)

type transition struct{ from, to queue.State }

// rule lists a transition's attributes for RC; the other transports have subsets.
type rule struct{ required, optional Mask }

const (
	whileSending  = SetAccess | SetQKey | SetRNRTimer
	requesterMask = SetTimeout | SetRetry | SetRNRRetry | SetMaxRdAtomic
)

var rules = map[transition]rule{
	{queue.Reset, queue.Init}: {required: SetAccess | SetQKey},
	{queue.Init, queue.Init}:  {optional: SetAccess | SetQKey},
	{queue.Init, queue.ReadyToReceive}: {
		required: SetAddress | SetMTU | SetRemoteQPN | SetReceivePSN | SetMaxDestRdAtomic | SetRNRTimer,
		optional: SetAccess | SetQKey,
	},
	{queue.ReadyToReceive, queue.ReadyToSend}: {required: SetSendPSN | requesterMask, optional: whileSending},
	{queue.ReadyToSend, queue.ReadyToSend}:    {optional: whileSending},
	{queue.ReadyToSend, queue.SendDrained}:    {optional: SetNotifyDrain},
	{queue.SendDrained, queue.SendDrained}:    {optional: whileSending | requesterMask | SetAddress | SetMaxDestRdAtomic},
	{queue.SendDrained, queue.ReadyToSend}:    {optional: whileSending},
	{queue.SendError, queue.ReadyToSend}:      {optional: SetAccess | SetQKey},
}

func attributesOf(t bth.Transport) Mask {
	switch t {
	case bth.UD:
		return SetQKey | SetSendPSN | SetNotifyDrain
	case bth.UC:
		return SetAccess | SetAddress | SetMTU | SetRemoteQPN | SetReceivePSN | SetSendPSN | SetNotifyDrain
	default:
		return ^SetQKey
	}
}

// Required returns the attributes that a transport needs to go from one state to another.
func Required(t bth.Transport, from, to queue.State) Mask {
	return SetState | rules[transition{from, to}].required&attributesOf(t)
}

// CheckTransition refuses a change of state that does not exist, or that the attributes do not suit.
func CheckTransition(t bth.Transport, from, to queue.State, mask Mask) error {
	r, allowed := rules[transition{from, to}]
	if !allowed && to != queue.Reset && to != queue.Error {
		return fmt.Errorf("a queue pair cannot go from %v to %v", from, to)
	}
	known := attributesOf(t)
	if missing := r.required & known &^ mask; missing != 0 {
		return fmt.Errorf("going from %v to %v needs: %v", from, to, missing)
	}
	if extra := mask &^ SetState &^ ((r.required | r.optional) & known); extra != 0 {
		return fmt.Errorf("going from %v to %v on %v cannot set: %v", from, to, t, extra)
	}
	return nil
}
