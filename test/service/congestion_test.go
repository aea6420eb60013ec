package service_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// contend has two hosts write to a third through a 100 Mbit/s port, until 20 MiB are in. The switch marks what
// arrives above 78 Mbit/s, as this kernel can mark only by rate. It returns the first host's share of the data, and the port's loss.
func contend(t *testing.T, ecn bool) (share, loss float64) {
	const size, messages = 64 << 10, 320
	bridge, hosts := testbed.NewSwitch(t, 3)
	bridge.Run("tc", strings.Fields("qdisc add dev to2 root tbf rate 100mbit burst 16k limit 200k")...)
	bridge.Run("nft", `table netdev congestion {
		chain mark_excess {
			type filter hook ingress devices = { to0, to1 } priority 0
			udp dport 4791 ip ecn ect0 limit rate over 9000/second burst 16 packets ip ecn set ce
		}
	}`)
	receiver := hosts[2].OpenNIC(device.Config{Backend: "packet"}, size)
	var senders [2]*rdma.QP
	var nics [2]*testbed.NIC
	for i := range senders {
		nics[i] = hosts[i].OpenNIC(device.Config{Backend: "packet", NoECN: !ecn}, size)
		senders[i] = connect(t, nics[i], receiver, hosts[i].IPv4, hosts[2].IPv4)
	}
	for range messages {
		for i, q := range senders {
			must(t, write(q, nics[i], receiver, 0, size))
		}
	}
	testenv.Eventually(t, "the data", func() bool { return receiver.Counters().RxWriteRequests >= messages })
	status, err := receiver.Status()
	must(t, err)
	var queues []struct{ Packets, Drops float64 }
	must(t, json.Unmarshal([]byte(bridge.Run("tc", "-json", "-statistics", "qdisc", "show", "dev", "to2")), &queues))
	first, second := float64(status.QPs[0].ReceivedBytes), float64(status.QPs[1].ReceivedBytes)
	for _, nic := range nics {
		must(t, nic.Close())
	}
	return first / (first + second), queues[0].Drops / (queues[0].Drops + queues[0].Packets)
}

func TestTwoHostsShareAShapedPortWithLessLossWhenItMarks(t *testing.T) {
	testenv.NeedTools(t, "tc", "nft")
	plainShare, plainLoss := contend(t, false)
	share, loss := contend(t, true)
	t.Logf("without ECN: share %.2f, %.2f%% lost; with ECN: share %.2f, %.2f%% lost", plainShare, 100*plainLoss, share, 100*loss)
	if loss >= plainLoss || share < 0.2 || share > 0.8 {
		t.Fail()
	}
}
