//go:build interop

package verbs

import (
	"strings"
	"testing"
)

// One scenario drops root before it opens its second context, so it also shows that such a service reaches the daemon.
func TestAPageBehindUserfaultfdHoldsUpNobodyElse(t *testing.T) {
	r := newHost(t).MemoryRunner()
	r.User, r.Env = 0, []string{"ASAN_OPTIONS=detect_leaks=0"} // the leak check needs a dumpable process
	for _, name := range []string{"unanswered_faults", "late_fault"} {
		output := r.Run(scenarios(t), name)
		if strings.Contains(output, "no userfaultfd") {
			t.Skip("this kernel offers no userfaultfd")
		}
		contains(t, output, "passed")
	}
}
