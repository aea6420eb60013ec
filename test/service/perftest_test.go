package service_test

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/test/testbed"
)

func startPerftest(t *testing.T, flags string) (server, client *testbed.Process) {
	n := testbed.New(t, testbed.Options{Offloads: true})
	arguments := append(strings.Fields("perftest "+flags), "--interface", testbed.Interface)
	server = n.A.StartRoced(arguments...)
	server.AwaitListener(perftest.DefaultPort)
	return server, n.B.StartRoced(append(arguments, n.A.IPv4.String())...)
}

func TestPerftestAgainstItselfPrintsPerftestsColumns(t *testing.T) {
	for flags, want := range map[string][]string{
		"write_bw -s 4K -n 100 -q 3 --report_gbits -d mlx5_0 -x 3 -F": {"BW peak[Gb/sec]", "\n 4096       300 "},
		"send_bw -a -b -n 5 --backend packet":                         {"BW average[MiB/sec]", "\n 2          5 ", "\n 8388608    5 "},
		"write_lat -a -n 5":                                           {"t_typical[usec]", "\n 8388608 5 "},
		"write_bw -b -n 5 --report-both --write_with_imm":             {"Local results:\n 65536 ", "Remote results:\n 65536 "},
		"send_lat -n 5 -HU --send_with_imm":                           {"#, usec\n1, ", "\n4, "},
		"send_lat -c ud -D 1":                                         {"tps average", "Connection type : UD"},
	} {
		server, client := startPerftest(t, flags)
		contains(t, client.Succeed(), want...)
		contains(t, server.Succeed(), want...)
	}
}

// A slow machine can only take longer, so these bounds hold on any.
func TestPerftestKeepsToItsPace(t *testing.T) {
	figure := func(flags string) float64 {
		_, client := startPerftest(t, flags)
		value, err := strconv.ParseFloat(strings.TrimSpace(client.Succeed()), 64)
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
	if mpps := figure("read_bw -q 2 -n 50 -s 64 --rate_limit 500 --rate_units p --output message_rate"); mpps <= 0 || mpps > 100.0/99*1e-3+1e-6 {
		t.Errorf("two QPs at 500 messages a second make %v Mpps", mpps)
	}
	if latency := figure("read_lat -n 10 --latency_gap 20000 --output latency"); latency < 20000 {
		t.Errorf("messages are %v µs apart", latency)
	}
}

func TestPerftestFailsBelowALimit(t *testing.T) {
	for flags, want := range map[string]string{"-w 1e9": "of -w", "-w 1e-6 -y 1e9": "of -y"} {
		_, client := startPerftest(t, "write_bw -n 5 "+flags)
		equal(t, "the exit status", client.Wait(), 1)
		contains(t, client.Stderr(), want)
	}
}

func TestPerftestMarksItsPackets(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	capture := n.A.Capture()
	arguments := strings.Fields("perftest write_bw -q 2 -n 5 -t 5 -s 64 --backend packet --interface " + testbed.Interface)
	server := n.A.StartRoced(arguments...)
	server.AwaitListener(perftest.DefaultPort)
	marks := "--perform_warm_up -L 9 --tclass 106 --flow_label 17,0x12345 --ipv6-addr --bind_source_ip "
	n.B.StartRoced(append(arguments, strings.Fields(marks+n.B.IPv6.String()+" "+n.A.IPv6.String())...)...).Succeed()
	server.Succeed()
	writes := map[uint32]map[string]bool{17: {}, 0x12345: {}}
	for _, frame := range capture.Frames() {
		packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
		ip, _ := packet.NetworkLayer().(*layers.IPv6)
		udp, _ := packet.TransportLayer().(*layers.UDP)
		if ip == nil || udp == nil || !ip.SrcIP.Equal(n.B.IPv6.AsSlice()) {
			continue
		}
		if ip.HopLimit != 9 || ip.TrafficClass != 106 || writes[ip.FlowLabel] == nil {
			t.Fatalf("a packet has the header %+v", ip)
		}
		writes[ip.FlowLabel][string(udp.Payload[9:12])] = true // by PSN, so that a retry does not count
	}
	equal(t, "each QP's WRITEs, warm-up included", [2]int{len(writes[17]), len(writes[0x12345])}, [2]int{10, 10})
}

func TestPerftestEndsWhenItsPeerDies(t *testing.T) {
	for _, flags := range []string{"write_bw -D 100", "send_bw -n 99999999", "write_lat -n 9999999"} {
		for victim := range 2 {
			server, client := startPerftest(t, flags)
			client.AwaitOutput("#bytes")
			ends := [2]*testbed.Process{server, client}
			ends[victim].Signal(syscall.SIGKILL)
			equal(t, "the exit status", ends[1-victim].Wait(), 1)
			contains(t, ends[1-victim].Stderr(), "the peer closed the connection")
		}
	}
}
