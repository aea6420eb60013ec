package device

import "github.com/roced/roced/internal/nic"

// page is how many queue pairs or address handles a walk visits in one step of the loop, which moves no packet
// meanwhile. Those made or closed during a walk may be missed.
const page = 256

// walk calls f on the loop for each item of a table, a page in each step.
func walk[T any](d *Device, visit func(first, count int, f func(T)) (more bool), f func(T)) (err error) {
	for first, more := 0, true; more && err == nil; first += page {
		err = d.do(func() error { more = visit(first, page, f); return nil })
	}
	return err
}

// walkQPs is walk for every queue pair.
func (d *Device) walkQPs(f func(*nic.Endpoint)) error {
	var bells []*nic.Bell
	if err := d.do(func() error { bells = d.nic.Bells(); return nil }); err != nil {
		return err
	}
	for _, bell := range bells {
		if err := walk(d, bell.Visit, f); err != nil {
			return err
		}
	}
	return nil
}
