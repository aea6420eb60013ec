package service_test

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/target"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

func startVisitor(from, target *testbed.Host, arguments string) *testbed.Process {
	return from.StartRoced(append(append([]string{"perftest"}, strings.Fields(arguments)...), target.IPv4.String(), "--interface", testbed.Interface)...)
}

// oldClient speaks as perftest 6.06 does, one step at a time.
type oldClient struct {
	net.Conn
	t *testing.T
}

func dialTarget(t *testing.T, n *testbed.Network) oldClient {
	t.Helper()
	conn, err := dialFrom(n.B, fmt.Sprint(n.A.IPv4, ":", perftest.DefaultPort))
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	must(t, conn.SetDeadline(time.Now().Add(testbed.Deadline)))
	return oldClient{conn, t}
}

func (c oldClient) swap(message string) (string, error) {
	if _, err := io.WriteString(c, message); err != nil {
		return "", err
	}
	reply := make([]byte, len(message))
	_, err := io.ReadFull(c, reply)
	return string(reply), err
}

func (c oldClient) greet() oldClient {
	c.t.Helper()
	for _, message := range []string{"6.06" + strings.Repeat("\x00", 12), "\x00\x00\x10\x00", "\x00\x00\x00\x40", "3\x00"} {
		_, err := c.swap(message)
		must(c.t, err)
	}
	return c
}

type targetKeys struct {
	qpn     bth.QPN
	psn     bth.PSN
	key     mr.Key
	address uint64
}

func (c oldClient) swapKeys(qpn bth.QPN, gid netip.Addr) (k targetKeys, err error) {
	octets := gid.As16()
	reply, err := c.swap(fmt.Sprintf("0000:0001:%06x:000000:00000001:%016x:%s:00000000:\x00", qpn, 0, strings.ReplaceAll(fmt.Sprintf("% x", octets), " ", ":")))
	if err == nil {
		_, err = fmt.Sscanf(reply, "0000:0010:%x:%x:%x:%x:", &k.qpn, &k.psn, &k.key, &k.address)
	}
	return k, err
}

func TestEachClientOfTheTargetGetsZerosAndKeysOfItsOwn(t *testing.T) {
	const span = perftest.PassiveSpan
	n := testbed.New(t, testbed.Options{MTU: 4200})
	daemon, card := n.A.StartDaemon("--perftest"), n.B.OpenNIC(device.Config{}, span)
	join := func() (c oldClient, k targetKeys, do func(queue.Op, targetKeys) queue.Status) {
		c, q := dialTarget(t, n).greet(), card.NewQP(rdma.QPConfig{})
		for range 3 {
			var err error
			k, err = c.swapKeys(q.Number(), n.B.IPv4)
			must(t, err)
		}
		a := rdma.Defaults()
		a.Address.Destination, a.RemoteQPN, a.ReceivePSN, a.MTU = n.A.IPv4, k.qpn, k.psn, 1024
		must(t, q.Connect(t.Context(), a))
		return c, k, func(op queue.Op, k targetKeys) queue.Status {
			must(t, q.PostSend(&queue.Send{Op: op, RemoteAddr: k.address, RKey: k.key}, card.Region.Segment(0, span)))
			return card.Next().Status
		}
	}
	first, firstKeys, firstDoes := join()
	secret := testenv.Noise(1, span)
	copy(card.Memory, secret)
	equal(t, "the WRITE", firstDoes(queue.OpWrite, firstKeys), queue.Success)
	clear(card.Memory)
	equal(t, "the READ", firstDoes(queue.OpRead, firstKeys), queue.Success)
	testenv.SameBytes(t, "what was written", card.Memory, secret)

	_, _, secondDoes := join()
	equal(t, "a READ with another client's key", secondDoes(queue.OpRead, firstKeys), queue.RemoteAccessError)

	first.Close()
	daemon.Await("the first client's leaving", func() bool { return daemon.Status().Perftest.Clients == 1 })
	_, thirdKeys, thirdDoes := join()
	equal(t, "the next client's READ", thirdDoes(queue.OpRead, thirdKeys), queue.Success)
	testenv.SameBytes(t, "its buffer", card.Memory, make([]byte, span))
	equal(t, "its key being fresh", thirdKeys.key != firstKeys.key, true)
}

func TestTheTargetObeysTheAllowListAlsoAfterAReload(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	daemon := startConfigured(t, n.A, "perftest = true\nallow = '192.0.2.2'")
	_, err := dialTarget(t, n).greet().swapKeys(17, netip.MustParseAddr("192.0.2.9"))
	equal(t, "the answer to another host's GID", err, io.EOF)
	daemon.AwaitOutput("its GID is 192.0.2.9, and it is not allowed")
	_, err = dialTarget(t, n).greet().swapKeys(17, netip.MustParseAddr("fe80::1"))
	equal(t, "the answer to a link-local GID", err, io.EOF)
	daemon.AwaitOutput("its GID fe80::1 and ours, ::ffff:192.0.2.1, are of different families: give its perftest -x")

	seated := dialTarget(t, n).greet()
	daemon.reload("perftest = true\nallow = '192.0.2.3'")
	for _, c := range []oldClient{seated, dialTarget(t, n)} {
		_, err = c.Read(make([]byte, 1))
		equal(t, "what a client reads that is not allowed", err, io.EOF)
	}
	equal(t, "the refusals", daemon.Status().Perftest.Counters.NotAllowed, 2)
}

func TestIdleClientsGiveWayAtEachLimit(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{})
	daemon := n.A.StartDaemon("--perftest", "--perftest-memory", "16MiB")
	hog := dialTarget(t, n).greet()
	for qpn := range bth.QPN(2) {
		_, err := hog.swapKeys(17+qpn, n.B.IPv4)
		must(t, err)
	}
	startVisitor(n.B, n.A, "read_bw -n 5").Succeed()
	daemon.Await("an empty target", func() bool { return daemon.Status().Perftest.Clients == 0 })
	equal(t, "the counters", daemon.Status().Perftest.Counters, target.Counters{Connections: 2, Served: 1, Evicted: 1})

	oldest := dialTarget(t, n)
	for range target.MaxClients {
		dialTarget(t, n)
	}
	_, err := oldest.Read(make([]byte, 1))
	equal(t, "what the oldest of one too many reads", err, io.EOF)
	equal(t, "the clients", daemon.Status().Perftest.Clients, target.MaxClients)
}

func TestTheTargetFollowsAClientThatNamesItsTest(t *testing.T) {
	n := testbed.New(t, testbed.Options{Offloads: true})
	daemon := n.A.StartDaemon("--perftest", "--perftest-memory", "32MiB")
	for _, test := range []string{"write_bw -s 32M -n 5", "read_bw -q 32 -n 5", "atomic_bw -A CMP_AND_SWAP --report_gbits"} {
		startVisitor(n.B, n.A, test).Succeed()
	}
	for test, reason := range map[string]string{
		"send_lat": "it runs send_lat on RC, and the target serves only", "write_bw -b": "sent no RC request", "read_bw -q 33": "limit of 32 MiB",
	} {
		equal(t, "the exit status of "+test, startVisitor(n.B, n.A, test).Wait(), 1)
		daemon.AwaitOutput(reason)
	}
	equal(t, "the counters", daemon.Status().Perftest.Counters, target.Counters{Connections: 6, Served: 3, Failed: 3})
}

func TestOneOfTwoLossySendersIsKilled(t *testing.T) {
	_, hosts := testbed.NewSwitch(t, 3)
	daemon := hosts[0].StartDaemon("--perftest")
	daemon.Command("fault", "add", "drop", "--direction", "both", "--probability", "0.01")
	stop := watchStatus(t, daemon)
	killed, survivor := startVisitor(hosts[1], hosts[0], "write_bw --run_infinitely --qp-rate 0.2"), startVisitor(hosts[2], hosts[0], "write_bw --run_infinitely --qp-rate 0.2")
	received := func(count int, least uint64) func() bool {
		return func() bool {
			qps := daemon.Status().QPs
			return len(qps) == count && qps[0].ReceivedBytes > least && qps[count-1].ReceivedBytes > least
		}
	}
	daemon.Await("both senders' data", received(2, 8<<20))
	killed.Kill()
	daemon.Await("the first's leaving", received(1, 0))
	daemon.Await("more from the other", received(1, daemon.Status().QPs[0].ReceivedBytes+8<<20))
	survivor.Signal(syscall.SIGINT)
	survivor.Succeed()
	t.Log("the slowest status took", stop())
	daemon.Await("an idle daemon", func() bool {
		before := cpuTicks(t, daemon.Process)
		time.Sleep(300 * time.Millisecond)
		return cpuTicks(t, daemon.Process) == before
	})
}
