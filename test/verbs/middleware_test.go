//go:build interop

package verbs

import "testing"

// fi_pingpong's -c checks every byte.
func TestLibfabric(t *testing.T) {
	inBothArenas(t, func(t *testing.T, a *arena) {
		for _, endpoint := range []string{"msg", "rdm -m tagged", "dgram"} {
			last := "1m"
			if endpoint == "dgram" {
				last = "4k"
			}
			line := "fi_pingpong -p verbs -c -I 5 -e " + endpoint
			a.playOverTCP(t, 47592, cmPair{server: line, client: line + " HOST", report: `(?m)^` + last + ` +5 +=5 `})
		}
	})
}

// ucx_perftest checks no data; io_demo's -q does, and it connects through the CM.
func TestUCX(t *testing.T) {
	inBothArenas(t, func(t *testing.T, a *arena) {
		a.server.Env = []string{"UCX_TLS=rc_verbs,ud_verbs", "UCX_SOCKADDR_TLS_PRIORITY=rdmacm"}
		a.client.Env = a.server.Env
		for _, test := range []string{"put_bw -x rc_verbs -d roced0:1 -D zcopy", "tag_bw", "ucp_get"} {
			a.playOverTCP(t, 13337, cmPair{server: "ucx_perftest", client: "ucx_perftest HOST -s 65536 -n 100 -w 10 -t " + test, report: `Final: +100 `})
		}
		server := startLine(t, a.server, "io_demo -q -d 1:300000", a.address)
		server.Await("a listener", a.listens)
		report := startLine(t, a.client, "io_demo -q -d 1:300000 -o read,write -i 100 -w 4 -P 1000 HOST", a.address).Succeed()
		contains(t, report, "total min:100 max:100", "Client exit with status 'OK'")
		server.Kill()
	})
}
