package service_test

import (
	"fmt"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

func ip(h *testbed.Host, format string) {
	for command := range strings.SplitSeq(strings.ReplaceAll(format, "IF", testbed.Interface), ";") {
		h.Run("ip", strings.Fields(command)...)
	}
}

func TestAChangeInMidTransferEndsInRecoveryOrAClearError(t *testing.T) {
	for name, c := range map[string]struct {
		sender, receiver, repair string
		failure                  string
	}{
		"the link flaps":         {sender: "link set IF down; link set IF up"},
		"the far end flaps":      {receiver: "link set IF down; link set IF up"},
		"the neighbour changes":  {receiver: "link set IF address 02:00:00:00:00:99"},
		"our own MAC changes":    {sender: "link set IF address 02:00:00:00:00:98"},
		"the MTU grows":          {sender: "link set IF mtu 1600"},
		"another address comes":  {sender: "address add 192.0.2.50/24 dev IF"},
		"the MTU shrinks":        {sender: "link set IF mtu 1000", repair: "link set IF mtu 1500", failure: "connect again with 512"},
		"the address is removed": {sender: "address del 192.0.2.1/24 dev IF", repair: "address add 192.0.2.1/24 dev IF", failure: "192.0.2.1 was removed"},
		"the link stays down":    {sender: "link set IF down", repair: "link set IF up", failure: "retry count exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachBackend(t, func(t *testing.T, backend string) {
				n := testbed.New(t, testbed.Options{})
				daemon := n.A.StartDaemon("--backend", backend, "--qp-rate", "0.05")
				receive := startReceive(n, "--backend", backend, "--verify", "--size", "4MiB")
				daemon.Await("the transfer", func() bool { return daemon.Status().Counters.RxPackets > 0 })
				if c.sender != "" {
					ip(n.A, c.sender)
				} else {
					ip(n.B, c.receiver)
				}
				transfer := daemon.AwaitTransfer(1)
				if c.failure == "" {
					equal(t, "the outcome", string(transfer.Outcome)+transfer.Error, string(connmgr.Complete))
					receive.Succeed()
					return
				}
				contains(t, transfer.Error, c.failure)
				receive.Kill()
				ip(n.A, c.repair)
				startReceive(n, "--verify", "--size", "100000").Succeed()
			})
		})
	}
}

func connect(t *testing.T, a, b *testbed.NIC, from, to netip.Addr) *rdma.QP {
	t.Helper()
	ours, theirs := a.NewQP(rdma.QPConfig{}), b.NewQP(rdma.QPConfig{})
	attributes := rdma.Defaults()
	attributes.Timeout = 16
	attributes.Address, attributes.RemoteQPN = rdma.Address{Source: from, Destination: to}, theirs.Number()
	must(t, ours.Connect(t.Context(), attributes))
	attributes.Address, attributes.RemoteQPN = rdma.Address{Source: to, Destination: from}, ours.Number()
	must(t, theirs.Connect(t.Context(), attributes))
	return ours
}

func write(q *rdma.QP, from, to *testbed.NIC, offset, length int) error {
	return q.PostSend(&queue.Send{Op: queue.OpWrite, RemoteAddr: to.Region.Addr + uint64(offset), RKey: to.Region.Key}, from.Region.Segment(offset, length))
}

func TestManyFlowsOverFourQueuesAndSeveralAddresses(t *testing.T) {
	const flows, size = 64, 10000
	eachBackend(t, func(t *testing.T, backend string) {
		n := testbed.New(t, testbed.Options{Queues: 4, Routed: true, MTU: 9000})
		ip(n.B, "address add 198.51.100.3/24 dev IF")
		a, b := n.A.OpenNIC(device.Config{Backend: backend}, flows*size), n.B.OpenNIC(device.Config{Backend: backend}, flows*size)
		copy(a.Memory, testenv.Noise(1, flows*size))
		for i := range flows {
			to := []netip.Addr{n.B.IPv4, n.B.IPv4.Next(), n.B.IPv6}[i%3]
			must(t, write(connect(t, a, b, n.A.IP(to.Is6()), to), a, b, i*size, size))
		}
		for range flows {
			a.Complete()
		}
		equal(t, "the WRITEs and the path MTU", fmt.Sprint(b.Counters().RxWriteRequests, a.MTU()), fmt.Sprint(flows, 4096))
		testenv.SameBytes(t, "the region", b.Memory, a.Memory)
	})
}

func TestAMulticastReachesEachHostThatJoined(t *testing.T) {
	eachBackend(t, func(t *testing.T, backend string) {
		_, hosts := testbed.NewSwitch(t, 3)
		group, data := netip.MustParseAddr("239.7.7.7"), testenv.Noise(1, 500)
		var nics []*testbed.NIC
		var sender *rdma.QP
		for _, host := range hosts {
			nic := host.OpenNIC(device.Config{Backend: backend}, 2000)
			sender = nic.NewQP(rdma.QPConfig{Transport: bth.UD, Inline: len(data)})
			must(t, sender.Connect(t.Context(), rdma.Attributes{QKey: 5}))
			must(t, sender.Join(group))
			must(t, sender.PostRecv(1, nic.Region.Segment(0, 2000)))
			nics = append(nics, nic)
		}
		handle, err := nics[2].Domain.CreateAddressHandle(t.Context(), rdma.Address{Destination: group})
		must(t, err)
		must(t, sender.PostInline(&queue.Send{Op: queue.OpSend, AddressHandle: handle.Number, RemoteQPN: uint32(bth.MulticastQPN), QKey: 5}, data))
		nics[2].Complete()
		for _, nic := range nics {
			equal(t, "the source", nic.Complete().SourceQPN, uint32(sender.Number()))
			testenv.SameBytes(t, "the datagram", nic.Memory[rdma.GRHSize:][:len(data)], data)
		}
	})
}

// loopAllocations counts what the devices' loops have allocated. Other goroutines do so by the clock.
func loopAllocations() (count int64) {
	runtime.GC() // the profile is up to two collections old
	runtime.GC()
	size, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, 2*size+100)
	size, _ = runtime.MemProfile(records, true)
	for _, record := range records[:size] {
		if slices.ContainsFunc(record.Stack(), func(pc uintptr) bool { return strings.HasSuffix(runtime.FuncForPC(pc-1).Name(), "(*Device).loop") }) {
			count += record.AllocObjects
		}
	}
	return count
}

func TestNoPacketCostsAnAllocation(t *testing.T) {
	const size, messages = 1 << 20, 100
	eachBackend(t, func(t *testing.T, backend string) {
		n := testbed.New(t, testbed.Options{Offloads: true})
		a, b := n.A.OpenNIC(device.Config{Backend: backend}, size), n.B.OpenNIC(device.Config{Backend: backend}, size)
		q := connect(t, a, b, n.A.IPv4, n.B.IPv4)
		defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
		runtime.MemProfileRate = 1
		calibration := loopAllocations()
		b.Counters() // allocates on the loop
		before := loopAllocations()
		for range messages {
			must(t, write(q, a, b, 0, size))
		}
		var done [1]queue.Completion
		for range messages {
			_, err := a.CQ.Wait(t.Context(), done[:])
			must(t, err)
		}
		allocations := loopAllocations() - before
		if packets := b.Counters().RxPackets; packets < messages*size/1024 || allocations > messages/2 || before == calibration {
			t.Errorf("%d packets took %d allocations, and a status %d", packets, allocations, before-calibration)
		}
	})
}
