package perftest

import "fmt"

// floor judges a bandwidth test by -w and -y. As in perftest, one row that reaches a limit is enough.
type floor struct {
	measured      bool
	average, mpps float64
}

func (f *floor) add(r Result) {
	if b := r.Bandwidth; b != nil {
		f.measured, f.average, f.mpps = true, max(f.average, b.AverageGbps), max(f.mpps, b.Mpps)
	}
}

func (f *floor) check(o Options) error {
	switch average := inUnit(f.average, o.Gbits); {
	case !f.measured:
	case average < o.LeastBandwidth:
		return fmt.Errorf("the bandwidth is %.2f, below the %g of -w", average, o.LeastBandwidth)
	case f.mpps < o.LeastMpps:
		return fmt.Errorf("the message rate is %.6f Mpps, below the %g of -y", f.mpps, o.LeastMpps)
	}
	return nil
}
