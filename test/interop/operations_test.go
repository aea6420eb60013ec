//go:build interop

package interop

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

const (
	regionSize = 1<<20 + 2*guard
	immediate  = 0x01020304
	qKey       = 0x11111111
)

// pair is a queue pair of roced in host A, connected to one of Soft-RoCE in host B. Both start at firstPSN.
type pair struct {
	t *testing.T
	*testbed.Network
	nic       *testbed.NIC
	qp        *rdma.QP
	rxe       *testbed.Endpoint
	transport bth.Transport
	handle    uint32
	ipv6      bool
	seed      int
}

func connect(t *testing.T, n *testbed.Network, config device.Config, transport bth.Transport, ipv6 bool) *pair {
	t.Helper()
	return connectNIC(t, n, n.A.OpenNIC(config, regionSize), transport, ipv6, "timeout=10")
}

func connectNIC(t *testing.T, n *testbed.Network, nic *testbed.NIC, transport bth.Transport, ipv6 bool, rxeSettings ...string) *pair {
	t.Helper()
	p := &pair{t: t, Network: n, nic: nic, transport: transport, ipv6: ipv6}
	p.qp = p.nic.NewQP(rdma.QPConfig{Transport: transport, Segments: 3, Inline: 64})
	kind := map[bth.Transport]string{bth.RC: "rc", bth.UC: "uc", bth.UD: "ud"}[transport]
	p.rxe = n.B.StartEndpoint(testbed.EndpointOptions{Size: len(nic.Memory), Type: kind, IPv6: ipv6})
	p.rxe.Connect(testbed.Peer{
		IP: n.A.IP(ipv6), QPN: uint32(p.qp.Number()), SendPSN: firstPSN, ReceivePSN: firstPSN,
		MTU: int(p.nic.MTU()), Settings: rxeSettings,
	})
	a := rdma.Defaults()
	a.Address.Destination, a.RemoteQPN, a.QKey = n.B.IP(ipv6), bth.QPN(p.rxe.QPN), qKey
	a.SendPSN, a.ReceivePSN = firstPSN, firstPSN
	must(t, p.qp.Connect(t.Context(), a))
	if transport == bth.UD {
		handle, err := p.nic.Domain.CreateAddressHandle(t.Context(), a.Address)
		must(t, err)
		p.handle = handle.Number
	}
	return p
}

// prepare fills both regions with fresh noise as far as a message and its guards reach.
func (p *pair) prepare(length int) (ours, theirs []byte) {
	p.seed += 2
	ours, theirs = testenv.Noise(p.seed, length+2*guard), testenv.Noise(p.seed+1, length+2*guard)
	copy(p.nic.Memory, ours)
	p.rxe.Put(0, theirs)
	return ours, theirs
}

func (p *pair) expectMemory(what string, ours, theirs []byte) {
	p.t.Helper()
	p.nic.Counters() // orders the loop's writes before our reads
	testenv.SameBytes(p.t, what+": roced's region", p.nic.Memory[:len(ours)], ours)
	testenv.SameBytes(p.t, what+": rxe's region", p.rxe.Get(0, len(theirs)), theirs)
}

// header is what a UD receive holds before its data.
func (p *pair) header() int {
	if p.transport == bth.UD {
		return rdma.GRHSize
	}
	return 0
}

// thirds names a message in three segments.
func (p *pair) thirds(offset, length int) []queue.Segment {
	cut := length / 3
	return []queue.Segment{p.nic.Region.Segment(offset, cut), p.nic.Region.Segment(offset+cut, cut), p.nic.Region.Segment(offset+2*cut, length-2*cut)}
}

var ourOps = map[testbed.Operation]queue.Op{
	testbed.Write: queue.OpWrite, testbed.WriteImmediate: queue.OpWriteImm, testbed.Read: queue.OpRead,
	testbed.Send: queue.OpSend, testbed.SendImmediate: queue.OpSendImm, testbed.SendInvalidate: queue.OpSendInvalidate,
}

func takesReceive(op testbed.Operation) bool { return op != testbed.Write && op != testbed.Read }

func hasImmediate(op testbed.Operation) bool {
	return op == testbed.WriteImmediate || op == testbed.SendImmediate
}

// request has roced perform one operation on rxe.
func (p *pair) request(op testbed.Operation, length int) {
	t, what := p.t, fmt.Sprintf("%s of %d bytes by roced", op, length)
	t.Helper()
	ours, theirs := p.prepare(length)
	request := queue.Send{
		Op: ourOps[op], RemoteAddr: p.rxe.Address + guard, RKey: p.rxe.RKey, Immediate: immediate,
		AddressHandle: p.handle, RemoteQPN: p.rxe.QPN, QKey: qKey,
	}
	switch {
	case op == testbed.SendInvalidate:
		request.Immediate = p.rxe.FastKey()
	case op == testbed.Read && length == 0:
		request.RKey = 0 // or rxe would not answer a repeat
	}
	if takesReceive(op) {
		p.rxe.PostReceive(9, guard-p.header(), length+p.header())
	}
	if length == 3 && op != testbed.Read {
		must(t, p.qp.PostInline(&request, ours[guard:][:length]))
	} else {
		must(t, p.qp.PostSend(&request, p.thirds(guard, length)...))
	}
	p.nic.Complete()
	if op == testbed.Read {
		copy(ours[guard:], theirs[guard:][:length])
	} else {
		copy(theirs[guard:], ours[guard:][:length])
	}
	switch {
	case takesReceive(op):
		c := p.rxe.Complete()
		equal(t, what+": the length", c.Length, length+p.header())
		equal(t, what+": the immediate", c.Immediate != nil && *c.Immediate == immediate, hasImmediate(op))
		equal(t, what+": the invalidation", c.Invalidated != nil && *c.Invalidated == request.Immediate, op == testbed.SendInvalidate)
		if p.transport == bth.UD {
			equal(t, what+": the source", c.SourceQPN, uint32(p.qp.Number()))
			copy(theirs[guard-rdma.GRHSize:], p.rxe.Get(guard-rdma.GRHSize, rdma.GRHSize))
		}
	case p.transport == bth.UC:
		testenv.Eventually(t, what, func() bool { return bytes.Equal(p.rxe.Get(0, len(theirs)), theirs) })
	}
	p.expectMemory(what, ours, theirs)
}

// lend returns the key of a fast region that the peer may invalidate.
func (p *pair) lend() uint32 {
	p.t.Helper()
	fast, err := p.nic.Domain.Allocate(mr.Fast)
	must(p.t, err)
	request := queue.Send{Op: queue.OpFastRegister, RKey: fast.Key, Immediate: mr.NextKey(fast.Key), Access: uint32(mr.RemoteRead)}
	must(p.t, p.qp.PostSend(&request, p.nic.Region.Segment(0, 8)))
	p.nic.Complete()
	return request.Immediate
}

// serve has rxe perform one operation on roced.
func (p *pair) serve(op testbed.Operation, length int) {
	t, what := p.t, fmt.Sprintf("%s of %d bytes by rxe", op, length)
	t.Helper()
	ours, theirs := p.prepare(length)
	request := testbed.Request{
		Operation: op, Offset: guard, Length: length, Address: p.nic.Region.Addr + guard, RKey: p.nic.Region.Key, Immediate: immediate,
	}
	want := queue.Completion{ID: 9, Kind: queue.KindReceive, Length: uint32(length + p.header()), QPN: uint32(p.qp.Number())}
	switch {
	case op == testbed.SendInvalidate:
		request.RKey = p.lend()
		want.Flags, want.Immediate = queue.WithInvalidate, request.RKey
	case hasImmediate(op):
		want.Flags, want.Immediate = queue.WithImmediate, immediate
	}
	if takesReceive(op) {
		must(t, p.qp.PostRecv(9, p.thirds(guard-p.header(), length+p.header())...))
	}
	before := p.nic.Counters().RxWriteRequests
	p.rxe.Post(request)
	p.rxe.Complete()
	if op == testbed.Read {
		copy(theirs[guard:], ours[guard:][:length])
	} else {
		copy(ours[guard:], theirs[guard:][:length])
	}
	switch {
	case op == testbed.Write:
		testenv.Eventually(t, what, func() bool { return p.nic.Counters().RxWriteRequests == before+1 })
	case op == testbed.WriteImmediate:
		want.Kind = queue.KindReceiveWriteImm
	case p.transport == bth.UD:
		want.Flags, want.SourceQPN, want.OverIPv6 = want.Flags|queue.WithGRH, p.rxe.QPN, p.ipv6
	}
	if takesReceive(op) {
		equal(t, what+": the completion", p.nic.Complete(), want)
	}
	if p.transport == bth.UD {
		grh := p.nic.Memory[guard-rdma.GRHSize : guard]
		addresses := slices.Concat(p.B.IP(p.ipv6).AsSlice(), p.A.IP(p.ipv6).AsSlice())
		testenv.SameBytes(t, what+": the GRH's addresses", grh[rdma.GRHSize-len(addresses):], addresses)
		copy(ours[guard-rdma.GRHSize:], grh)
	}
	p.expectMemory(what, ours, theirs)
}

// atomics has each side add and swap in the other's memory, so that a double execution would show.
func (p *pair) atomics() {
	t, native := p.t, binary.NativeEndian
	t.Helper()
	ours, theirs := p.prepare(16)
	word, result := guard, guard+8
	for i := range 60 {
		operand, swaps, misses := uint64(i)<<40+0x0102, i%3 > 0, i%3 == 2
		apply := func(target, fetched []byte) (compare uint64) {
			old := native.Uint64(target[word:])
			native.PutUint64(fetched[result:], old)
			switch {
			case misses:
				return old + 1
			case swaps:
				native.PutUint64(target[word:], operand)
			default:
				native.PutUint64(target[word:], old+operand)
			}
			return old
		}
		ourOp, theirOp := queue.OpFetchAdd, testbed.FetchAdd
		if swaps {
			ourOp, theirOp = queue.OpCompareSwap, testbed.CompareSwap
		}
		must(t, p.qp.PostSend(&queue.Send{
			Op: ourOp, RemoteAddr: p.rxe.Address + guard, RKey: p.rxe.RKey, SwapOrAdd: operand, Compare: apply(theirs, ours),
		}, p.nic.Region.Segment(result, 8)))
		p.nic.Complete()
		p.rxe.Post(testbed.Request{
			Operation: theirOp, Offset: result, Address: p.nic.Region.Addr + guard, RKey: p.nic.Region.Key,
			Add: operand, Swap: operand, Compare: apply(ours, theirs),
		})
		p.rxe.Complete()
		p.expectMemory(fmt.Sprint("atomic ", i), ours, theirs)
	}
}

func (p *pair) everyOperation() {
	p.t.Helper()
	mtu := int(p.nic.MTU())
	lengths := []int{0, 1, 2, 3, mtu - 1, mtu, mtu + 1, 1 << 20}
	operations := []testbed.Operation{testbed.Send, testbed.SendImmediate, testbed.Write, testbed.WriteImmediate, testbed.Read, testbed.SendInvalidate}
	switch p.transport {
	case bth.UD:
		lengths, operations = lengths[:6], operations[:2]
	case bth.UC:
		operations = operations[:4]
	default:
		p.atomics()
	}
	for _, length := range lengths {
		for _, op := range operations {
			p.request(op, length)
			p.serve(op, length)
		}
	}
	equal(p.t, "the ICRC errors", p.nic.Counters().ICRCErrors+p.rxe.Close().ICRCErrors, 0)
}

func TestEveryRCOperationAgreesWithSoftRoCE(t *testing.T) {
	for i, backend := range backends {
		for j, loss := range []float64{0, 1, 10} {
			ipv6, mtu := (i+j)%2 == 1, []int{1024, 4096}[i]
			t.Run(fmt.Sprintf("%s MTU %d IPv6 %v loss %v%%", backend, mtu, ipv6, loss), func(t *testing.T) {
				t.Parallel()
				p := connect(t, testbed.New(t, testbed.Options{MTU: linkMTUs[mtu]}), device.Config{Backend: backend}, bth.RC, ipv6)
				if loss > 0 {
					p.B.Lose(testbed.Arriving, loss)
					p.B.Lose(testbed.Leaving, loss)
				}
				p.everyOperation()
				if c := p.nic.Counters(); loss > 0 && (c.RetransmittedPackets == 0 || c.OutOfSequence == 0) {
					t.Errorf("the loss did not show: %+v", c)
				}
			})
		}
	}
}

func TestEveryUnreliableOperationAgreesWithSoftRoCE(t *testing.T) {
	for i, backend := range backends {
		for _, transport := range []bth.Transport{bth.UC, bth.UD} {
			t.Run(fmt.Sprint(transport, " ", backend), func(t *testing.T) {
				config := device.Config{Backend: backend, RateLimit: 200e6} // nothing else holds the sender back
				connect(t, testbed.New(t, testbed.Options{MTU: 4200, Lossless: true}), config, transport, i == 1).everyOperation()
			})
		}
	}
}

// Each operation in turn is the first, so that each crosses the wrap.
func TestEachOperationCrossesThePSNWrap(t *testing.T) {
	for op := range ourOps {
		t.Run(string(op), func(t *testing.T) {
			t.Parallel()
			p := connect(t, testbed.New(t, testbed.Options{}), device.Config{}, bth.RC, false)
			for _, length := range []int{0, 3000, 1} {
				p.request(op, length)
				p.serve(op, length)
			}
			state, c := p.rxe.State(), p.nic.Counters()
			equal(t, "the next PSNs", fmt.Sprint(state.SendPSN, state.ReceivePSN), "3 3")
			equal(t, "the NAKs", c.OutOfSequence+c.PacketSeqErr, 0)
		})
	}
}

func TestALostUCPacketCostsItsMessageAlone(t *testing.T) {
	p := connect(t, testbed.New(t, testbed.Options{}), device.Config{}, bth.UC, false)
	p.B.LoseOne(testbed.Leaving, 2)
	p.rxe.Post(testbed.Request{Operation: testbed.Write, Length: 3000, Address: p.nic.Region.Addr + regionSize/2, RKey: p.nic.Region.Key})
	p.rxe.Complete()
	p.serve(testbed.Send, 3000)
	equal(t, "the abandoned packets", p.nic.Counters().AbandonedMessagePackets, 1)
}

func TestEachSideWaitsForALateReceive(t *testing.T) {
	p := connect(t, testbed.New(t, testbed.Options{}), device.Config{}, bth.RC, false)
	ours, theirs := p.prepare(2 * guard)
	must(t, p.qp.PostSend(&queue.Send{Op: queue.OpSend}, p.nic.Region.Segment(0, 3000)))
	p.rxe.Post(testbed.Request{Operation: testbed.Send, Length: 3000})
	testenv.Eventually(t, "RNR NAKs both ways", func() bool { c := p.nic.Counters(); return c.RNRNakRetryErr > 10 && c.OutOfBuffer > 10 })
	must(t, p.qp.PostRecv(0, p.nic.Region.Segment(guard, 3000)))
	p.rxe.PostReceive(0, guard, 3000)
	for range 2 {
		p.nic.Complete()
		p.rxe.Complete()
	}
	copy(ours[guard:], theirs[:3000])
	copy(theirs[guard:], ours[:3000])
	p.expectMemory("after the wait", ours, theirs)
}

func TestEachSideReportsTheOthersRefusal(t *testing.T) {
	for name, c := range map[string]struct {
		op     testbed.Operation
		offset uint64
		key    uint32
		want   queue.Status
		habit  queue.Status // what rxe answers instead
	}{
		"wrong key":           {op: testbed.Write, key: 1, want: queue.RemoteAccessError},
		"past the region":     {op: testbed.Read, offset: regionSize - 99, want: queue.RemoteAccessError},
		"too small a receive": {op: testbed.Send, want: queue.RemoteInvalidRequest, habit: queue.RemoteOperationError},
	} {
		t.Run(name, func(t *testing.T) {
			p := connect(t, testbed.New(t, testbed.Options{}), device.Config{}, bth.RC, false)
			p.rxe.PostReceive(0, 0, 99)
			must(t, p.qp.PostSend(&queue.Send{Op: ourOps[c.op], RemoteAddr: p.rxe.Address + c.offset, RKey: p.rxe.RKey ^ c.key}, p.nic.Region.Segment(0, 100)))
			equal(t, "roced's status", p.nic.Next().Status, cmp.Or(c.habit, c.want))

			p = connect(t, testbed.New(t, testbed.Options{}), device.Config{}, bth.RC, false)
			ours, theirs := p.prepare(0)
			must(t, p.qp.PostRecv(0, p.nic.Region.Segment(0, 99)))
			p.rxe.Post(testbed.Request{Operation: c.op, Length: 100, Address: p.nic.Region.Addr + c.offset, RKey: p.nic.Region.Key ^ c.key})
			completion, _ := p.rxe.Poll(testbed.Deadline)
			equal(t, "rxe's status", queue.Status(completion.Status), c.want)
			p.expectMemory("after the refusal", ours, theirs)
		})
	}
}

func TestAPeerBehindARouterWithASmallerMTU(t *testing.T) {
	n := testbed.New(t, testbed.Options{MTU: 4200, Routed: true})
	n.Router.Run("ip", "link", "set", "toB", "mtu", "1500")
	n.B.Run("ip", "link", "set", testbed.Interface, "mtu", "1500")
	p := connect(t, n, device.Config{MTU: 1024}, bth.RC, false)
	p.request(testbed.Write, 1<<20)
	p.serve(testbed.Read, 1<<20)
	hop, err := p.nic.Resolve(t.Context(), rdma.Address{Destination: n.B.IPv4})
	must(t, err)
	gateway, err := n.Router.Netlink().LinkByName("toA")
	must(t, err)
	testenv.SameBytes(t, "the next hop", hop.NextMAC[:], gateway.Attrs().HardwareAddr)
	equal(t, "the source", hop.Source, netip.MustParseAddr("192.0.2.1"))
}
