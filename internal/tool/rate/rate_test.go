package rate

import "testing"

func TestTheUnitSuitsTheRate(t *testing.T) {
	for r, want := range map[Gbps]string{0: "0.00 bit/s", 5e-10: "0.50 bit/s", 2.5e-6: "2.50 kbit/s", 0.096: "96.00 Mbit/s", 12.5: "12.50 Gbit/s"} {
		if got := r.String(); got != want {
			t.Errorf("%g Gbit/s prints as %q, want %q", float64(r), got, want)
		}
	}
}
