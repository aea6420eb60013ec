//go:build interop

package verbs

import (
	"strings"
	"testing"
)

// In the pingpong, -o is on-demand paging, -O an implicit region, -P a prefetch and -t timestamps.
// Debian's perftest itself refuses --odp for atomics and UC, which the scenarios cover.
func TestProgramsWithOnDemandPagingAndTimestamps(t *testing.T) {
	t.Parallel()
	start := withGID(newHost(t).MemoryRunner().Start, 0)
	for _, program := range []string{
		"ibv_rc_pingpong -c -o", "ibv_rc_pingpong -c -o -P -s 100000", "ibv_rc_pingpong -c -O", "ibv_rc_pingpong -c -t", "ibv_srq_pingpong -c -o",
		"ib_write_bw --odp", "ib_read_bw --odp", "ib_send_bw --odp", "ib_write_lat --odp",
		"ib_send_bw --odp --use-srq", "ib_send_lat --odp -c UD",
	} {
		t.Log(program)
		play(t, program, start, start, "localhost")
	}
}

// On-demand regions take the slower way, so middleware must not choose them unasked.
func TestMiddlewarePagesOnDemandOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	const libfabric, ucx = "fi_pingpong -p verbs -c -I 5 -S 65536 -e msg", "ucx_perftest -t tag_bw -s 65536 -n 100 -w 10"
	a := onOneHost(t)
	for _, c := range []struct {
		line, setting string
		port          uint16
		onDemand      bool
	}{
		{libfabric, "", 47592, false}, {libfabric, "FI_VERBS_USE_ODP=1", 47592, true},
		{ucx, "", 13337, false},
	} {
		a.server.Env = append(strings.Fields(c.setting), "UCX_TLS=rc_verbs,ud_verbs", "ROCED_DEBUG=1")
		server := startLine(t, a.server, c.line, "")
		server.AwaitListener(c.port)
		client := startLine(t, a.server, c.line+" HOST", a.address)
		client.Succeed()
		server.Succeed()
		if got := strings.Contains(client.Output(), "paged on demand"); got != c.onDemand {
			t.Errorf("%s %s pages on demand: %v", c.setting, c.line, got)
		}
	}
}
