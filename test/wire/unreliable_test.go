package wire_test

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

func onUC(packets []packet) []packet {
	for i := range packets {
		packets[i].op |= uc
	}
	return packets
}

func datagram(payload []byte) packet {
	return packet{op: ud | sendOnly, qkey: qkey, source: peerQPN, payload: payload}
}

func TestUCCompletesOnSendingAndNeverAnswers(t *testing.T) {
	p := newPeer(t, overUC)
	p.expect(p.post(queue.Send{Op: queue.OpSend}, 0, 2*mtu), onUC(message(0, p.memory[:2*mtu]))...)
	p.expectCompletions(queue.Success)
	p.expect(p.send(onUC(p.write(0, 0, []byte{1}))...))
	p.expectMemory(0, []byte{1})
}

func TestUCDropsABrokenMessageAndReusesItsReceive(t *testing.T) {
	p, data := newPeer(t, overUC), noise(1, 3*mtu)
	p.postReceive(0, len(data))
	bad := onUC(p.write(3, 0, []byte{1}))[0]
	bad.rkey++
	p.send(append(slices.Delete(onUC(message(0, noise(2, 3*mtu))), 1, 2), bad)...)
	p.expectCompletions()
	p.send(onUC(message(0x123456, data))...)
	p.expectCompletions(queue.Success)
	p.expectMemory(0, data)
}

func TestASendErrorLeavesUCReceivingUntilItIsResumed(t *testing.T) {
	p := newPeer(t, overUC)
	p.enqueue(queue.Send{Op: queue.OpRead}, 0, 1)
	p.expect(p.post(queue.Send{Op: queue.OpSend}, 0, 1))
	p.expectState(queue.SendError)
	p.postReceive(0, 0)
	p.send(onUC(message(0, nil))...)
	p.expectCompletions(queue.LocalOperationError, queue.Flushed, queue.Success)
	p.must(p.move(queue.ReadyToSend))
	p.expect(p.post(queue.Send{Op: queue.OpSend}, 0, 0), onUC(message(0, nil))...)
}

func TestADatagramLandsAfterItsNetworkHeader(t *testing.T) {
	for i, family := range []func(*setup){overUD, overIPv6} {
		p := newPeer(t, overUD, family)
		k := datagram(noise(1, 99))
		k.op, k.imm, k.id, k.psn = ud|sendOnlyImm, 7, 1, 0x4242
		p.postReceive(0, rdma.GRHSize+99)
		p.expect(p.send(k))
		equal(t, "the completion", p.expectCompletions(queue.Success)[0], queue.Completion{
			Kind: queue.KindReceive, Flags: queue.WithGRH | queue.WithImmediate, Length: rdma.GRHSize + 99, Immediate: 7, QPN: deviceQPN, SourceQPN: peerQPN,
			OverIPv6: i == 1,
		})
		header := p.address(k).network(len(k.transport()) + 4)
		header = header[:len(header)-8]
		p.expectMemory(0, slices.Concat(make([]byte, rdma.GRHSize-len(header)), header, k.payload))
	}
}

func TestADatagramThatCannotLandIsCounted(t *testing.T) {
	wrongKey := datagram(nil)
	wrongKey.qkey++
	for counter, k := range map[string]packet{"wrong_qkey": wrongKey, "resp_local_length_error": datagram([]byte{1}), "out_of_buffer": datagram(nil)} {
		p := newPeer(t, overUD)
		if counter != "out_of_buffer" {
			p.postReceive(0, rdma.GRHSize)
		}
		p.expect(p.send(k))
		p.expectOnlyCount(counter)
		p.expectState(queue.ReadyToSend)
		p.expectMemory(0, nil)
	}
}

func (p *peer) handle(address rdma.Address) *rdma.AddressHandle {
	p.t.Helper()
	handle, err := p.domain.CreateAddressHandle(p.t.Context(), address)
	p.must(err)
	return handle
}

func TestADatagramCarriesItsQKeyUnlessThatIsControlled(t *testing.T) {
	p := newPeer(t, overUD)
	handle := p.handle(p.setup.Address)
	request := queue.Send{Op: queue.OpSend, AddressHandle: handle.Number, RemoteQPN: peerQPN}
	for asked, want := range map[uint32]uint32{5: 5, 0x80000005: qkey} {
		request.QKey = asked
		k := p.post(request, 0, 4096)[0]
		equal(t, "the DETH", fmt.Sprint(k.qkey, k.source), fmt.Sprint(want, deviceQPN))
	}
	p.expect(p.post(request, 0, 4097))
	p.must(p.move(queue.ReadyToSend))
	p.must(handle.Close())
	p.expect(p.post(request, 0, 1))
	p.expectCompletions(queue.Success, queue.Success, queue.LocalLengthError, queue.LocalOperationError)
}

func TestEachMemberOfAGroupGetsItsDatagrams(t *testing.T) {
	p, group := newPeer(t, overUD), netip.MustParseAddr("239.1.2.3")
	second := p.another(rdma.QPConfig{Transport: bth.UD}, p.setup.Attributes)
	k := datagram(nil)
	k.to, k.qpn = group, psnMask
	for _, q := range []*rdma.QP{p.qp, second} {
		p.must(q.Join(group))
		for range 2 {
			p.must(q.PostRecv(0, p.region.Segment(0, rdma.GRHSize)))
		}
	}
	p.send(k)
	p.expectCompletions(queue.Success, queue.Success)
	p.must(p.qp.Leave(group))
	p.send(k)
	equal(t, "the member", p.expectCompletions(queue.Success)[0].QPN, uint32(second.Number()))
	p.must(second.Close())
	p.send(k)
	p.expectOnlyCount("foreign_address")
}
