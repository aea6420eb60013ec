package fault

import (
	"cmp"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/nic"
)

// Device is a running device.Device.
type Device interface {
	WrapLinks(wrap func(wire, loop link.Link) (link.Link, nic.LoopWrapper)) error
	// Connections may be used only on the loop.
	Connections() nic.Connections
}

// Injector keeps a device's rules. The device uses its bare links whenever there is no rule and no held
// packet. It is safe for concurrent use.
type Injector struct {
	device Device
	// The engine's. The wire keeps the rules, and the loopback borrows them.
	wire, loop *Link
}

// NewInjector returns an injector with no rules. It must be the only user of the device's WrapLink.
func NewInjector(device Device) *Injector { return &Injector{device: device} }

// Add is Link.Add.
func (in *Injector) Add(r Rule) (Status, error) {
	return onLoop(in, func(l *Link) (Status, error) { return l.Add(r) })
}

// List is Link.List.
func (in *Injector) List() ([]Status, error) {
	return onLoop(in, func(l *Link) ([]Status, error) { return l.List(), nil })
}

// Remove is Link.Remove.
func (in *Injector) Remove(id uint64) (Status, error) {
	return onLoop(in, func(l *Link) (Status, error) { return l.Remove(id) })
}

// Clear is Link.Clear.
func (in *Injector) Clear() ([]Status, error) {
	return onLoop(in, func(l *Link) ([]Status, error) { return l.Clear(), nil })
}

// onLoop runs f on the device's loop, and then gives the device the links that it needs.
func onLoop[T any](in *Injector, f func(*Link) (T, error)) (result T, err error) {
	closed := in.device.WrapLinks(func(bareWire, bareLoop link.Link) (wire link.Link, loop nic.LoopWrapper) {
		if in.wire == nil {
			in.wire, in.loop = Wrap(bareWire, clock.Now), Wrap(bareLoop, clock.Now)
			in.loop.in.direction, in.loop.in.back = local, &in.loop.in
			in.wire.Follow(in.device.Connections())
			in.loop.Follow(in.device.Connections())
		}
		result, err = f(in.wire)
		if in.loop.setRules(in.wire.rules); len(in.loop.rules) == 0 {
			in.loop.Clear()
		}
		wire = bareWire
		if in.needs(in.wire) {
			wire = in.wire
		}
		if in.needs(in.loop) {
			loop = in.loop
		}
		return wire, loop
	})
	return result, cmp.Or(closed, err)
}

// needs reports whether a link has work. If so it is watched until it has none, and if not it gives up its memory.
func (in *Injector) needs(l *Link) bool {
	if l.Idle() {
		l.onIdle, l.in.spare, l.out.spare = nil, [2]*queuedFrame{}, [2]*queuedFrame{}
		return false
	}
	// The loop cannot call into itself. Any call from outside finds the link idle and takes it away.
	l.onIdle = func() { go func() { _, _ = in.List() }() }
	return true
}
