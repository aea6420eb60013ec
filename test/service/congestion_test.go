package service_test

import (
	"strings"
	"testing"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// contend has two hosts write to a third through a 100 Mbit/s port, until all their data is in. The switch marks
// each ECN-capable packet whose PSN is a multiple of 64. Shares and loss are measured in test/wire, on a made-up clock.
func contend(t *testing.T, ecn bool) {
	const size, messages = 64 << 10, 40
	bridge, hosts := testbed.NewSwitch(t, 3)
	bridge.Run("tc", strings.Fields("qdisc add dev to2 root tbf rate 100mbit burst 16k limit 200k")...)
	bridge.Run("nft", `table netdev congestion {
		chain mark_excess {
			type filter hook ingress devices = { to0, to1 } priority 0
			udp dport 4791 ip ecn ect0 @th,154,6 0 ip ecn set ce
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
	var done [1]queue.Completion
	for _, nic := range nics {
		for range messages {
			_, err := nic.CQ.Wait(t.Context(), done[:])
			must(t, err)
			equal(t, "a WRITE's status", done[0].Status, queue.Success)
		}
	}
	equal(t, "the WRITEs placed", receiver.Counters().RxWriteRequests, 2*messages)
	equal(t, "marks having arrived", receiver.Counters().ECNMarked > 0, ecn)
	if ecn {
		for _, nic := range nics {
			testenv.Eventually(t, "a CNP at each sender", func() bool { return nic.Counters().CNPHandled > 0 })
		}
	}
}

func TestTwoHostsShareAShapedPortAndHearOfItsMarks(t *testing.T) {
	testenv.NeedTools(t, "tc", "nft")
	t.Run("without ECN", func(t *testing.T) { contend(t, false) })
	t.Run("with ECN", func(t *testing.T) { contend(t, true) })
}
