package device

import "github.com/roced/roced/internal/link"

// SetTap shows a tap every packet that the device sends or receives. Once it has returned for nil, the
// earlier tap is shown no more.
func (d *Device) SetTap(tap link.Tap) error {
	return d.do(func() error {
		d.tapped.Tap = tap
		d.nic.SetTap(tap)
		d.useLink(d.nic.Link())
		return nil
	})
}

// useLink gives the NIC a wrapper, or else the device's link, bare unless there is a tap.
func (d *Device) useLink(l link.Link) {
	if l == d.link || l == link.Link(&d.tapped) {
		l = d.link
		if d.tapped.Tap != nil {
			l = &d.tapped
		}
	}
	d.nic.SetLink(l)
}
