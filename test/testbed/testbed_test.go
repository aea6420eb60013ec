//go:build interop

package testbed_test

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const regionSize = 1 << 20

func connectEndpoints(n *testbed.Network, ipv6 bool) (a, b *testbed.Endpoint) {
	options := testbed.EndpointOptions{Size: regionSize, IPv6: ipv6}
	a, b = n.A.StartEndpoint(options), n.B.StartEndpoint(options)
	a.Connect(testbed.Peer{IP: n.B.IP(ipv6), QPN: b.QPN, SendPSN: 5, ReceivePSN: 9, Settings: []string{"timeout=10"}})
	b.Connect(testbed.Peer{IP: n.A.IP(ipv6), QPN: a.QPN, SendPSN: 9, ReceivePSN: 5})
	return a, b
}

func write(t *testing.T, from, to *testbed.Endpoint, length int) {
	t.Helper()
	data := make([]byte, length)
	rand.Read(data)
	from.Put(0, data)
	from.Post(testbed.Request{Operation: testbed.Write, Length: length, Address: to.Address, RKey: to.RKey})
	from.Complete()
	if !bytes.Equal(to.Get(0, length), data) {
		t.Error("the data differs")
	}
}

func TestEveryNetworkCarriesAWrite(t *testing.T) {
	for _, options := range []testbed.Options{{}, {MTU: 4200, Routed: true}} {
		for _, ipv6 := range []bool{false, true} {
			t.Run(fmt.Sprintf("routed=%v,ipv6=%v", options.Routed, ipv6), func(t *testing.T) {
				n := testbed.New(t, options)
				capture := n.B.Capture()
				a, b := connectEndpoints(n, ipv6)
				write(t, a, b, 3*a.MTU)
				if state := b.State(); state.ReceivePSN != 8 {
					t.Errorf("%+v after three packets from PSN 5", state)
				}
				if sent, got := a.Close().SentPackets+b.Close().SentPackets, len(capture.Frames()); uint64(got) != sent {
					t.Errorf("captured %d of %d packets", got, sent)
				}
			})
		}
	}
}

func TestEndpointOperations(t *testing.T) {
	a, b := connectEndpoints(testbed.New(t, testbed.Options{}), false)
	b.PostReceive(7, 64, 10)
	a.Post(testbed.Request{Operation: testbed.SendImmediate, Length: 3, Immediate: 42, Unsignalled: true})
	if c := b.Complete(); c.ID != 7 || c.Length != 3 || *c.Immediate != 42 {
		t.Errorf("received %+v", c)
	}
	a.Post(testbed.Request{Operation: testbed.FetchAdd, Add: 3, Address: b.Address, RKey: b.RKey})
	a.Post(testbed.Request{Operation: testbed.CompareSwap, Compare: 3, Swap: 4, Address: b.Address, RKey: b.RKey, Fence: true})
	if first, second := a.Complete(), a.Complete(); first.Opcode != "faa" || second.Opcode != "cas" || b.Get(0, 1)[0] != 4 {
		t.Errorf("%+v and %+v left %v", first, second, b.Get(0, 8))
	}
	if c, ok := a.Poll(time.Millisecond); ok {
		t.Errorf("a surplus completion: %+v", c)
	}
}

func TestFaults(t *testing.T) {
	n := testbed.New(t, testbed.Options{Routed: true})
	a, b := connectEndpoints(n, false)
	for _, set := range []func() *testbed.Fault{
		func() *testbed.Fault { return n.B.CorruptOne(testbed.Arriving, 2) },
		func() *testbed.Fault { return n.A.CorruptOne(testbed.Leaving, 1) },
		func() *testbed.Fault { return n.B.LoseOne(testbed.Leaving, 1) },
	} {
		fault := set()
		write(t, a, b, 4096)
		if hits := fault.Hits(); hits != 1 {
			t.Errorf("a fault for one packet struck %d", hits)
		}
		fault.Remove()
	}
	loss := n.Router.Lose(testbed.Forwarded, 2)
	write(t, a, b, regionSize)
	if counters := b.Close(); counters.ICRCErrors != 2 || counters.UDPErrors != 0 || loss.Hits() == 0 {
		t.Errorf("%+v after two corrupted packets and %d lost", counters, loss.Hits())
	}
}

func TestProcess(t *testing.T) {
	host := testbed.New(t, testbed.Options{}).A
	p := host.Start("sh", "-c", "echo out; echo ready >&2; exec sleep 60")
	p.AwaitOutput("ready")
	p.Signal(syscall.SIGTERM)
	if status := p.Wait(); status != -1 || p.Stdout() != "out\n" || p.Stderr() != "ready\n" {
		t.Errorf("status %d, output %q and %q", status, p.Stdout(), p.Stderr())
	}
	host.StartRxe("ib_write_bw", "-d", "rxe0").AwaitListener(18515)
	host.StartRoced("--help").AwaitOutput("Usage")
}
