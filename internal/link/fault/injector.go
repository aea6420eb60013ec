package fault

import (
	"cmp"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
)

// Device is a running device.Device.
type Device interface {
	WrapLink(wrap func(bare link.Link) link.Link) error
}

// Injector keeps a device's rules. The device uses its bare link whenever there is no rule and no held
// packet. It is safe for concurrent use.
type Injector struct {
	device Device
	link   *Link // the loop's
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

// onLoop runs f on the device's loop, and then gives the device the link that it needs.
func onLoop[T any](in *Injector, f func(*Link) (T, error)) (result T, err error) {
	closed := in.device.WrapLink(func(bare link.Link) link.Link {
		if in.link == nil {
			in.link = Wrap(bare, clock.Now)
		}
		result, err = f(in.link)
		if in.link.Idle() {
			in.link.onIdle, in.link.in.spare, in.link.out.spare = nil, [2]*queuedFrame{}, [2]*queuedFrame{}
			return bare
		}
		// The loop cannot call into itself. Any call from outside finds the link idle and takes it away.
		in.link.onIdle = func() { go func() { _, _ = in.List() }() }
		return in.link
	})
	return result, cmp.Or(closed, err)
}
