package service_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/internal/tool/doctor"
	"github.com/roced/roced/test/testbed"
)

func dialFrom(h *testbed.Host, address string) (conn net.Conn, err error) {
	err = h.Do(func() error { conn, err = net.DialTimeout("tcp", address, testbed.Deadline); return err })
	return conn, err
}

func scrape(h *testbed.Host, address string) (string, error) {
	client := http.Client{Timeout: testbed.Deadline, Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext:       func(_ context.Context, _, address string) (net.Conn, error) { return dialFrom(h, address) },
	}}
	response, err := client.Get("http://" + address + "/metrics")
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func TestMetricsHaveTheCardsNamesOnLoopbackOnly(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	daemon := n.A.StartDaemon()
	daemon.Command("fault", "add", "drop", "--direction", "out", "--nth", "3")
	startReceive(n, "--verify", "--size", "1MiB").Succeed()
	daemon.AwaitTransfer(1)
	text, err := scrape(n.A, "127.0.0.1:9791")
	must(t, err)
	counters := daemon.Status().Counters
	equal(t, "a NAK having come", counters.PacketSeqErr > 0, true)
	contains(t, text,
		fmt.Sprintf("roced_packet_seq_err_total{interface=\"wire\"} %d\n", counters.PacketSeqErr),
		fmt.Sprintf("roced_tx_packets_total{interface=\"wire\"} %d\n", counters.TxPackets),
		`roced_control_transfers_complete_total{interface="wire"} 1`, `roced_queue_pairs{interface="wire",state="RTS"} 1`,
		`roced_port_up{interface="wire"} 1`, `backend="packet"`, "roced_cm_received_total", "process_resident_memory_bytes")
	for name := range strings.FieldsSeq(`out_of_sequence implied_nak_seq_err duplicate_request out_of_buffer rnr_nak_retry_err
		local_ack_timeout_err req_cqe_error resp_cqe_error np_cnp_sent rp_cnp_handled np_ecn_marked_roce_packets`) {
		contains(t, text, "# TYPE roced_"+name+"_total counter")
	}
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	must(t, err)
	equal(t, "what Prometheus's linter finds", fmt.Sprint(problems), "[]")
	if _, err := scrape(n.B, n.A.IPv4.String()+":9791"); err == nil {
		t.Error("another host can read the metrics")
	}
}

func TestASecondInstanceStartsWithoutTheDefaultMetricsPort(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	n.A.StartDaemon()
	ip(n.A, "link add second up type veth peer name other")
	contains(t, n.A.StartDaemon("--interface", "second").Stderr(), "no metrics", "--metrics")
}

func TestTopShowsRatesRetransmissionsAndErrors(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	daemon := n.A.StartDaemon("--qp-rate", "0.1")
	daemon.Command("fault", "add", "drop", "--direction", "out", "--probability", "0.01")
	receive := startReceive(n, "--verify", "--size", "4000000000")
	busy := regexp.MustCompile(`(?s)rising: [^\n]*packet_seq_err \+.*RC +RTS +192\.0\.2\.2 +0\.00 bit/s +[1-9][\d.]* [kM]bit/s +[1-9]\d* +[1-9]`)
	daemon.Await("a busy row", func() bool { return busy.MatchString(daemon.Command("top", "-n", "1", "-i", "300ms")) })
	receive.Kill()
	daemon.AwaitTransfer(1)
	screens := daemon.Command("top", "-n", "2", "-i", "50ms")
	contains(t, screens, "ERR", "retry count exceeded")
	equal(t, "the screens", strings.Count(screens, "RETRANS/S"), 2)
}

// examine returns doctor's findings by check.
func examine(t *testing.T, h *testbed.Host, arguments ...string) map[string]doctor.Finding {
	t.Helper()
	p := h.StartRoced(append([]string{"doctor", "--json", testbed.Interface}, arguments...)...)
	status, failed := p.Wait(), 0
	var list []doctor.Finding
	must(t, json.Unmarshal([]byte(p.Stdout()), &list))
	findings := map[string]doctor.Finding{}
	for _, f := range list {
		if findings[f.Check] = f; f.Verdict == doctor.Fail {
			failed = 1
		}
	}
	equal(t, "the exit status", status, failed)
	return findings
}

func TestDoctorsFixesFixWhatItFinds(t *testing.T) {
	for name, c := range map[string]struct {
		damage, peer, check string
		verdict             doctor.Verdict
	}{
		"a small MTU":        {"", "", "mtu", doctor.Warn},
		"a tiny MTU":         {"link set IF mtu 300", "", "mtu", doctor.Fail},
		"a link that's down": {"link set IF down", "", "link", doctor.Fail},
		"no address":         {"address flush dev IF", "", "address", doctor.Fail},
		"no route":           {"", "198.51.100.7", "route", doctor.Fail},
		"a silent neighbour": {"", "192.0.2.99", "neighbour", doctor.Fail},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n := testbed.New(t, testbed.Options{})
			if c.damage != "" {
				ip(n.A, c.damage)
			}
			before := examine(t, n.A, strings.Fields(c.peer)...)[c.check]
			equal(t, "the verdict", before.Verdict, c.verdict)
			n.A.Run("sh", "-c", strings.NewReplacer("ADDRESS/PREFIX", "192.0.2.1/24", "GATEWAY", "192.0.2.2", "MAC", "02:00:00:00:00:09").Replace(before.Fix))
			testenv.Eventually(t, "another verdict", func() bool { return examine(t, n.A, strings.Fields(c.peer)...)[c.check].Verdict != c.verdict })
		})
	}
}

func TestDoctorTellsTheDaemonFromAStranger(t *testing.T) {
	n := testbed.New(t, testbed.Options{MTU: 4200, Queues: 4})
	verdicts := func(findings map[string]doctor.Finding) (list []doctor.Verdict) {
		for check := range strings.FieldsSeq("privileges port xdp-program route neighbour") {
			list = append(list, findings[check].Verdict)
		}
		return list
	}
	idle := examine(t, n.A, n.B.IPv6.String())
	equal(t, "an idle interface's verdicts", fmt.Sprint(verdicts(idle)), "[ok ok ok ok ok]")
	equal(t, "the queues", idle["queues"].Detail, "receive queues: 4")
	contains(t, idle["xdp"].Detail, "auto takes packet on veth")
	daemon := n.A.StartDaemon("--backend", "xdp")
	equal(t, "the verdicts on an unknown daemon", fmt.Sprint(verdicts(examine(t, n.A, n.B.IPv4.String()))), "[ok fail warn ok ok]")
	own := examine(t, n.A, n.B.IPv4.String(), "--socket", daemon.Socket)
	equal(t, "the verdicts on our own", fmt.Sprint(verdicts(own)), "[ok ok ok ok ok]")
	contains(t, own["xdp"].Detail, "the daemon has xdp copy")

	testenv.NeedTools(t, "setpriv")
	nobody := n.B.Start("setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups", testbed.Roced(t), "doctor", testbed.Interface)
	equal(t, "the exit status without privileges", nobody.Wait(), 0)
	contains(t, nobody.Stdout(), "lacks CAP_NET_RAW, CAP_NET_ADMIN, CAP_BPF, CAP_IPC_LOCK", "auto takes udp", "fix: sudo ")
}
