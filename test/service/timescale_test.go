package service_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link/fault"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/test/testbed"
)

// sendToSlowReceiver has a daemon send four packets to a NIC that takes 300 ms for each.
func sendToSlowReceiver(t *testing.T, arguments ...string) connmgr.Transfer {
	const packets, senderQPN, perPacket = 4, 0x100, 300 * time.Millisecond
	n := testbed.New(t, testbed.Options{MTU: 1500})
	sender := n.A.StartDaemon(append(arguments, "--offload", "off")...)
	nic := n.B.OpenNIC(device.Config{}, packets*1024)
	q, a := nic.NewQP(rdma.QPConfig{Transport: bth.RC}), rdma.Defaults()
	a.Address.Destination, a.RemoteQPN = n.A.IPv4, senderQPN
	must(t, q.Connect(t.Context(), a))
	injector := fault.NewInjector(nic.Device)
	for psn := range bth.PSN(packets) {
		_, err := injector.Add(fault.Rule{
			Action: fault.Delay, Direction: fault.In, Probability: 1, RelativePSN: &psn, Delay: time.Duration(psn+1) * perPacket,
		})
		must(t, err)
	}
	start := datagram.Datagram{
		QPValid: true, TransferValid: true, Start: true,
		QP:       datagram.QPInfo{LocalQPN: senderQPN, RemoteQPN: q.Number(), RKey: nic.Region.Key, BaseAddr: nic.Region.Addr},
		Transfer: datagram.Transfer{RemoteIP: n.B.IPv4.As4(), Length: uint32(len(nic.Memory)), UDPPort: bth.Port},
	}
	n.B.SendControl(n.A.IPv4, start.Append(nil))
	return sender.AwaitTransfer(1)
}

func TestATimeScaleOutwaitsASlowReceiver(t *testing.T) {
	scaled := sendToSlowReceiver(t, "--time-scale", "100000")
	equal(t, fmt.Sprintf("the bytes of %+v", scaled), scaled.Bytes, 4096)
	equal(t, "the error", scaled.Error, "")
	equal(t, "the repeats", scaled.Retransmitted, 0)
	if plain := sendToSlowReceiver(t); plain.Retransmitted == 0 {
		t.Errorf("nothing was repeated without the scale either: %+v", plain)
	}
}

func TestATimeScaleOutwaitsTheKernelsARP(t *testing.T) {
	n := testbed.New(t, testbed.Options{MTU: 1500})
	nic := n.A.OpenNIC(device.Config{TimeScale: 100}, 4096)
	n.B.Run("ip", "link", "set", testbed.Interface, "arp", "off")
	n.A.Run("ip", "neighbour", "flush", "all")
	resolved := make(chan error, 1)
	go func() {
		_, err := nic.Resolve(t.Context(), rdma.Address{Destination: n.B.IPv4})
		resolved <- err
	}()
	select {
	case err := <-resolved:
		t.Fatalf("the wait for a silent neighbour ended: %v", err)
	case <-time.After(3500 * time.Millisecond): // the kernel asks three times, a second apart
	}
	n.B.Run("ip", "link", "set", testbed.Interface, "arp", "on")
	must(t, <-resolved)
}

func TestACommandCannotDifferFromItsDaemonsTimeScale(t *testing.T) {
	n := testbed.New(t, testbed.Options{MTU: 1500})
	d := n.B.StartDaemon("--time-scale", "20")
	equal(t, "the status's scale", d.Status().TimeScale, 20)
	receive := []string{"receive", n.A.IPv4.String(), "--socket", d.Socket, "--size", "4096", "--verify"}
	refused := n.B.StartRoced(append(receive, "--time-scale", "30")...)
	equal(t, "the exit status", refused.Wait(), 1)
	contains(t, refused.Stderr(), "its scale is 20", "restart it with --time-scale 30")
	follows := n.B.StartRoced(append(receive, "--wait")...)
	follows.AwaitOutput("20 times slower")
	follows.Kill()
}
