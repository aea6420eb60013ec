package device

// AwaitTurn returns once the loop has come round, and never if it is stuck.
func (d *Device) AwaitTurn() error { return d.do(func() error { return nil }) }
