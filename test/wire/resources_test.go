package wire_test

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

func (p *peer) move(state queue.State) error {
	return p.qp.Modify(p.t.Context(), rdma.Attributes{State: state}, rdma.SetState)
}

// another connects a second queue pair, on the same completion queue unless the configuration has one.
func (p *peer) another(config rdma.QPConfig, a rdma.Attributes) *rdma.QP {
	p.t.Helper()
	if config.SendDepth, config.ReceiveDepth = 8, 8; config.SendCQ == nil {
		config.SendCQ = p.cq
	}
	q, err := p.domain.CreateQP(config)
	p.must(err)
	p.must(q.Connect(p.t.Context(), a))
	return q
}

func to(q *rdma.QP, packets []packet) []packet {
	for i := range packets {
		packets[i].qpn = uint32(q.Number())
	}
	return packets
}

func TestEachStateTakesWhatItShould(t *testing.T) {
	p := newPeer(t, func(s *setup) { s.unconnected = true })
	a := p.setup.Attributes
	for a.State = queue.Reset; a.State <= queue.ReadyToSend; a.State++ {
		if a.State > queue.Reset {
			required := rdma.Required(bth.RC, a.State-1, a.State)
			equal(t, "a move without its attributes failing", p.move(a.State) != nil, true)
			equal(t, "a move with one too many failing", p.qp.Modify(t.Context(), a, required|rdma.SetQKey) != nil, true)
			p.expectState(a.State - 1)
			p.must(p.qp.Modify(t.Context(), a, required))
		}
		answers := p.send(p.write(0, 0, nil)...)
		receives, sends := p.qp.PostRecv(0) == nil, p.qp.PostSend(&queue.Send{Op: queue.OpSend}) == nil
		equal(t, fmt.Sprint("receive, answer and send in ", a.State), [3]bool{receives, len(answers) == 1, sends},
			[3]bool{a.State >= queue.Init, a.State >= queue.ReadyToReceive, a.State >= queue.ReadyToSend})
	}
	p.expectEvent(rdma.Established)
	equal(t, "going back to INIT failing", p.move(queue.Init) != nil, true)

	p.must(p.move(queue.Error))
	p.must(p.qp.PostRecv(0))
	p.expect(p.post(queue.Send{Op: queue.OpSend}, 0, 1))
	p.expect(p.send(p.write(1, 0, nil)...))
	p.expectCompletions(queue.Flushed, queue.Flushed, queue.Flushed, queue.Flushed, queue.Flushed, queue.Flushed)
	equal(t, "leaving ERR for RTS failing", p.move(queue.ReadyToSend) != nil, true)
}

func TestRESETEmptiesTheQueuesWithoutCompletions(t *testing.T) {
	p := newPeer(t)
	p.postReceive(0, 1)
	p.post(queue.Send{Op: queue.OpSend}, 0, 1)
	p.must(p.move(queue.Reset))
	p.must(p.qp.Connect(t.Context(), p.setup.Attributes))
	p.expect(p.wait(time.Second))
	p.expect(p.send(message(0, nil)...), reply(rnrNak|12, 0))
	p.expectCompletions()
}

func TestDrainingFinishesWhatHasStartedAndHoldsTheRest(t *testing.T) {
	p := newPeer(t)
	p.post(queue.Send{Op: queue.OpSend}, 0, 1)
	drain := rdma.Attributes{State: queue.SendDrained, NotifyDrain: true}
	p.must(p.qp.Modify(t.Context(), drain, rdma.SetState|rdma.SetNotifyDrain))
	p.expect(p.post(queue.Send{Op: queue.OpSend}, 0, 0))
	equal(t, "the early events", len(p.device.Events()), 0)
	p.expect(p.send(reply(ack, 0)))
	p.expectEvent(rdma.Drained)
	p.must(p.move(queue.ReadyToSend))
	p.expect(p.settle(), message(1, nil)...)
}

func TestNotificationAndModeration(t *testing.T) {
	p, psn := newPeer(t), uint32(0)
	notified := func() bool {
		select {
		case <-p.cq.Notified():
			return true
		default:
			return false
		}
	}
	receive := func(solicited bool) bool {
		p.postReceive(0, 0)
		p.send(packet{op: sendOnly, psn: psn, solicited: solicited})
		psn++
		return notified()
	}
	equal(t, "unarmed", receive(true), false)
	p.cq.Arm(queue.NextSolicited)
	equal(t, "solicited only, once", [3]bool{receive(false), receive(true), receive(true)}, [3]bool{false, true, false})
	p.must(p.cq.Moderate(3, time.Millisecond))
	p.cq.Arm(queue.NextCompletion)
	equal(t, "moderated by count", [3]bool{receive(false), receive(false), receive(false)}, [3]bool{false, false, true})
	p.cq.Arm(queue.NextCompletion)
	receive(false)
	p.wait(time.Millisecond - 1)
	early := notified()
	p.wait(1)
	equal(t, "moderated by time", [2]bool{early, notified()}, [2]bool{false, true})
}

func TestResizingKeepsCompletionsAndOverflowFailsTheQP(t *testing.T) {
	p := newPeer(t)
	for psn := range uint32(5) {
		if psn == 3 {
			equal(t, "shrinking below the contents failing", p.cq.Resize(2) != nil, true)
			p.must(p.cq.Resize(4))
		}
		p.postReceive(int(psn), 0)
		p.send(message(psn, nil)...)
	}
	p.expectEvent(rdma.CQError)
	p.expectEvent(rdma.Fatal)
	p.expectState(queue.Error)
	for i, c := range p.expectCompletions(queue.Success, queue.Success, queue.Success, queue.Success) {
		equal(t, "the ID", c.ID, uint64(i))
	}
}

func TestASharedReceiveQueueServesInOrderAndOutlivesAQP(t *testing.T) {
	p := newPeer(t)
	srq, err := p.domain.CreateSRQ(4, 1)
	p.must(err)
	a, b := p.another(rdma.QPConfig{SRQ: srq}, p.setup.Attributes), p.another(rdma.QPConfig{SRQ: srq}, p.setup.Attributes)
	for id := range uint64(3) {
		p.must(srq.PostRecv(id))
	}
	p.must(srq.SetLimit(2))
	p.send(to(b, message(0, nil))...)
	equal(t, "the events at the limit", len(p.device.Events()), 0)
	p.send(to(a, message(0, nil))...)
	equal(t, "the queue", p.expectEvent(rdma.SRQLimit).Number, srq.Number())
	p.qp = a
	p.must(p.move(queue.Error))
	p.expectEvent(rdma.LastReceive)
	p.send(to(b, message(1, nil))...)
	for i, c := range p.expectCompletions(queue.Success, queue.Success, queue.Success) {
		equal(t, "the ID and QPN", fmt.Sprint(c.ID, c.QPN), fmt.Sprint(i, []*rdma.QP{b, a, b}[i].Number()))
	}
}

func TestALentKeyWorksWithinItsRangeUntilItIsInvalidated(t *testing.T) {
	for kind, op := range map[mr.Kind]queue.Op{mr.Fast: queue.OpFastRegister, mr.Window2: queue.OpBindWindow} {
		for _, end := range []string{"bounds", "local", "remote"} {
			p := newPeer(t)
			loan, err := p.domain.Allocate(kind)
			p.must(err)
			key := mr.NextKey(loan.Key)
			p.post(queue.Send{Op: op, RKey: loan.Key, Immediate: key, RemoteAddr: base + 64, Access: uint32(mr.RemoteWrite)}, 64, 2)
			p.expectCompletions(queue.Success)
			equal(t, "closing the lender", errors.Is(p.region.Close(), mr.ErrHasWindows), true)
			write := packet{op: writeOnly, ask: true, addr: base + 64, rkey: key, length: 2, payload: []byte{1, 2}}
			p.expect(p.send(write), reply(ack, 0))
			write.psn, write.payload = 1, []byte{3, 4}
			switch end {
			case "bounds":
				write.addr++
			case "local":
				p.post(queue.Send{Op: queue.OpLocalInvalidate, Immediate: key}, 0, 0)
			default:
				p.postReceive(0, 0)
				p.send(packet{op: sendOnlyInvalidate, psn: 1, imm: key})
				write.psn++
			}
			p.expect(p.send(write), reply(nakAccess, write.psn))
			p.expectMemory(64, []byte{1, 2})
		}
	}
}

func TestQPsOfOneDeviceReachEachOtherWithoutTheWire(t *testing.T) {
	p := newPeer(t, func(s *setup) { s.Address.Destination = deviceIPv4 })
	a := p.setup.Attributes
	a.RemoteQPN = deviceQPN
	p.another(rdma.QPConfig{Number: peerQPN}, a)
	p.expect(p.post(queue.Send{Op: queue.OpWrite, RemoteAddr: base + 8*mtu, RKey: p.region.Key}, 0, 5000))
	p.expectCompletions(queue.Success)
	p.expectMemory(8*mtu, p.memory[:5000])
}

func TestWhatIsInUseCannotBeClosed(t *testing.T) {
	p := newPeer(t)
	equal(t, "closing the domain and the queue", [2]error{p.domain.Close(), p.cq.Close()}, [2]error{rdma.ErrInUse, rdma.ErrInUse})
	p.must(errors.Join(p.qp.Close(), p.region.Close(), p.cq.Close(), p.domain.Close()))
	equal(t, "closing twice", p.qp.Close(), rdma.ErrClosed)
}

func TestEachShapeAtAndPastItsLimit(t *testing.T) {
	p := newPeer(t)
	makeQP := func(config rdma.QPConfig) error {
		config.SendCQ = p.cq
		_, err := p.domain.CreateQP(config)
		return err
	}
	for _, c := range []struct {
		limit int
		try   func(n int) error
	}{
		{queue.MaxDepth, func(n int) error { return makeQP(rdma.QPConfig{SendDepth: n}) }},
		{queue.MaxDepth, func(n int) error { return makeQP(rdma.QPConfig{ReceiveDepth: n}) }},
		{queue.MaxSegments, func(n int) error { return makeQP(rdma.QPConfig{Segments: n}) }},
		{queue.MaxInline, func(n int) error { return makeQP(rdma.QPConfig{Inline: n}) }},
		{queue.MaxDepth, func(n int) error { _, err := p.domain.CreateSRQ(n, 1); return err }},
		{queue.MaxCompletions, func(n int) error { _, err := p.device.CreateCQ(n); return err }},
	} {
		p.must(c.try(c.limit))
		if err := c.try(c.limit + 1); err == nil || !strings.Contains(err.Error(), fmt.Sprint(c.limit)) {
			t.Errorf("one past %d: %v", c.limit, err)
		}
	}
	for range 128 {
		p.enqueue(queue.Send{Op: queue.OpSend}, 0, 0)
	}
	equal(t, "one past the depth", p.qp.PostSend(&queue.Send{}), queue.ErrFull)
}

func TestEachCountAtAndPastItsLimit(t *testing.T) {
	for _, c := range []struct {
		limit, taken int
		add          func(p *peer, i int) error
	}{
		{nic.MaxQPs, 1, func(p *peer, _ int) error { _, err := p.domain.CreateQP(rdma.QPConfig{SendCQ: p.cq}); return err }},
		{mr.MaxRegions, 1, func(p *peer, _ int) error { _, err := p.domain.Register(nil, 0); return err }},
		{nic.MaxHandles, 0, func(p *peer, _ int) error {
			_, err := p.domain.CreateAddressHandle(t.Context(), p.setup.Address)
			return err
		}},
		{nic.MaxGroups, 0, func(p *peer, i int) error { return p.qp.Join(netip.AddrFrom4([4]byte{239, 0, byte(i >> 8), byte(i)})) }},
	} {
		p := newPeer(t, overUD)
		for i := c.taken; i < c.limit; i++ {
			if err := c.add(p, i); err != nil {
				t.Fatal(err)
			}
		}
		if err := c.add(p, c.limit); err == nil || !strings.Contains(err.Error(), fmt.Sprint("limit of ", c.limit)) {
			t.Errorf("one past %d: %v", c.limit, err)
		}
	}
}

func TestOneEventTooManyIsCounted(t *testing.T) {
	p := newPeer(t)
	for range rdma.MaxEvents + 1 {
		p.send(to(p.another(rdma.QPConfig{}, p.setup.Attributes), []packet{p.add(0, 1, 0)})...)
	}
	status, err := p.device.Status()
	p.must(err)
	equal(t, "the events kept and lost", fmt.Sprint(len(p.device.Events()), status.LostEvents), fmt.Sprint(rdma.MaxEvents, 1))
}
