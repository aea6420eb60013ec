package perftest

import "slices"

// cleanup lists what is to be closed, in the order of its opening.
type cleanup []func() error

func (c *cleanup) add(closers ...func() error) { *c = append(*c, closers...) }

// run ignores errors: only a closed device gives any, and that touches the buffers no more.
func (c *cleanup) run() {
	for _, closer := range slices.Backward(*c) {
		_ = closer()
	}
	*c = nil
}
