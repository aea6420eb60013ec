package device

// start runs the loop. A pinned loop keeps its thread, so it must hand its blocking calls to others.
func (d *Device) start(started chan<- error) {
	if len(d.config.CPUs) > 0 {
		go d.loop(started)
		return
	}
	d.blocking.Run(func() { d.loop(started) })
}

// Try is blocking.Caller's, for a backing on the loop.
func (t *Tenant) Try(call, late func()) (ended bool) { return t.device.blocking.Try(call, late) }

// Resume runs ready on the loop, to make a backing ready again, and then wakes what waited for that.
func (t *Tenant) Resume(ready func()) {
	n := t.device.nic
	_ = t.device.do(func() error { // a closed device has nothing to wake
		ready()
		n.Resume(&t.bell)
		return nil
	})
}
