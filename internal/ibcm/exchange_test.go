package ibcm_test

import (
	"errors"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
)

const (
	code20 = 4096 << 20 * time.Nanosecond
	code16 = code20 / 16
)

func TestEachAttributeComesFromTheRightMessage(t *testing.T) {
	w := newWorld(t)
	w.b.listen(bth.RC, 0)
	active := w.a.newID(bth.RC)
	check(t, active.Configure(ibcm.Settings{TrafficClass: 106}))
	check(t, active.Resolve(t.Context(), netip.AddrPortFrom(w.a.address, 40000), netip.AddrPortFrom(w.b.address, port)))
	check(t, active.Connect(ibcm.Params{QPN: 0xA, MaxRdAtomic: 8, MaxDestRdAtomic: 4, Retry: 5, RNRRetry: 1}))
	req := w.wire[0].Message().(*mad.REQ)
	w.flush()
	request := w.b.expect(ibcm.Requested)
	if p := request.Params; p.QPN != 0xA || p.MaxRdAtomic != 4 || p.MaxDestRdAtomic != 8 || p.Retry != 5 || p.RNRRetry != 1 {
		t.Errorf("the request: %+v", p)
	}
	check(t, request.ID.Accept(ibcm.Params{QPN: 0xB, MaxRdAtomic: 0, MaxDestRdAtomic: 2, RNRRetry: 6}))
	rep := w.wire[0].Message().(*mad.REP)
	w.flush()
	for id, want := range map[*ibcm.ID]rdma.Attributes{
		active: {
			Access: mr.RemoteWrite, MTU: 1024, RemoteQPN: 0xB, SendPSN: bth.PSN(rep.StartingPSN), ReceivePSN: bth.PSN(req.StartingPSN),
			Timeout: 17, Retry: 5, RNRRetry: 6, MaxRdAtomic: 2,
		},
		request.ID: {
			Access: mr.RemoteWrite | mr.RemoteRead | mr.RemoteAtomic, MTU: 1024, RemoteQPN: 0xA, SendPSN: bth.PSN(req.StartingPSN),
			ReceivePSN: bth.PSN(rep.StartingPSN), Timeout: 17, Retry: 5, RNRRetry: 1, MaxDestRdAtomic: 2,
		},
	} {
		got := must(id.Describe()).Attributes
		want.Address = got.Address
		if got != want || got.Address.TrafficClass != 106 || got.Address.FlowLabel != (40000*31+port)&0xFFFFF {
			t.Errorf("got\n%+v, want\n%+v", got, want)
		}
	}
}

func TestSilenceGetsFifteenRetries(t *testing.T) {
	for _, c := range []struct {
		kind     mad.Kind
		interval time.Duration
		event    ibcm.EventKind
		farewell []mad.Kind
		start    func(w *world) *host
	}{
		{mad.KindREQ, code20 + 2*code16, ibcm.Unreachable, []mad.Kind{mad.KindREJ}, func(w *world) *host { w.a.dial(w.b, bth.RC, ibcm.Params{}); return w.a }},
		{mad.KindSIDRREQ, code20, ibcm.Unreachable, nil, func(w *world) *host { w.a.dial(w.b, bth.UD, ibcm.Params{}); return w.a }},
		{mad.KindREP, code20, ibcm.Unreachable, []mad.Kind{mad.KindREJ}, func(w *world) *host {
			_, passive, _ := w.request()
			w.a.mute = true
			check(t, passive.Accept(ibcm.Params{}))
			return w.b
		}},
		{mad.KindDREQ, code20, ibcm.Disconnected, nil, func(w *world) *host {
			active, passive, _ := w.request()
			w.establish(active, passive)
			check(t, passive.Disconnect())
			return w.b
		}},
	} {
		t.Run(c.kind.String(), func(t *testing.T) {
			w := newWorld(t)
			h := c.start(w)
			w.pass(16*c.interval - 1)
			for i, l := range w.wire {
				if l.Datagram != w.wire[0].Datagram || l.sent.Sub(0) != time.Duration(i)*c.interval {
					t.Fatalf("try %d left at %v", i, l.sent.Sub(0))
				}
			}
			w.take(slices.Repeat([]mad.Kind{c.kind}, 16)...)
			h.expect()
			w.pass(1)
			if e := h.expect(c.event); e.Status != -int32(syscall.ETIMEDOUT) {
				t.Errorf("status %d", e.Status)
			}
			w.take(c.farewell...)
			w.wantEmpty()
		})
	}
}

func TestDuplicates(t *testing.T) {
	w := newWorld(t)
	active, passive, req := w.request()
	w.deliver(req)
	mra := w.take(mad.KindMRA)

	// Only the first MRA lengthens the wait.
	w.deliver(mra)
	w.pass(time.Minute)
	w.deliver(mra)
	w.take()
	w.pass(10 * time.Second)
	w.take(mad.KindREQ)

	check(t, passive.Accept(ibcm.Params{QPN: 0xB}))
	w.deliver(req)
	rep := w.take(mad.KindREP, mad.KindREP)
	w.deliver(rep)
	w.deliver(rep)
	w.take(mad.KindMRA)
	check(t, active.Establish())
	w.deliver(rep)
	rtu := w.take(mad.KindRTU, mad.KindRTU)
	for _, l := range []letter{rtu, rtu, req} {
		w.deliver(l)
	}

	check(t, active.Disconnect())
	dreq := w.take(mad.KindDREQ)
	w.deliver(dreq)
	w.deliver(dreq)
	w.take() // until the program has stopped its queue pair
	check(t, passive.Disconnect())
	w.deliver(dreq)
	drep := w.take(mad.KindDREP, mad.KindDREP)
	for _, l := range []letter{drep, drep, req, rep} {
		w.deliver(l)
	}
	w.take()
	for _, l := range []letter{mra, rep, rtu} {
		if l.Transaction() != req.Transaction() || drep.Transaction() != dreq.Transaction() {
			t.Errorf("the %v or the DREP has another transaction ID", l.Kind())
		}
	}
	w.pass(2*code16 - 1)
	w.a.expect(ibcm.Responded, ibcm.Disconnected)
	w.b.expect(ibcm.Established, ibcm.Disconnected)
	w.pass(1)
	w.a.expect(ibcm.TimeWaitOver)
	w.b.expect(ibcm.TimeWaitOver)

	w.deliver(dreq)
	if again := w.take(mad.KindDREP); again.Datagram != drep.Datagram {
		t.Error("a forgotten connection gives another DREP")
	}
	w.wantEmpty()
}

func TestALostAnswerIsGivenAgain(t *testing.T) {
	for transport, kinds := range map[bth.Transport][2]mad.Kind{bth.RC: {mad.KindREQ, mad.KindREJ}, bth.UD: {mad.KindSIDRREQ, mad.KindSIDRREP}} {
		w := newWorld(t)
		w.b.listen(transport, 0)
		w.a.dial(w.b, transport, ibcm.Params{})
		w.flush()
		passive := w.b.expect(ibcm.Requested).ID
		check(t, errors.Join(passive.Reject([]byte("no")), passive.Close()))
		lost := w.take(kinds[1])
		w.pass(5 * time.Second)
		w.deliver(w.take(kinds[0]))
		if w.b.expect(); w.take(kinds[1]).Datagram != lost.Datagram {
			t.Errorf("%v: the second answer differs", transport)
		}
	}
}

func TestDataStandsForALostRTU(t *testing.T) {
	w := newWorld(t)
	w.b.received = 7 // from an earlier connection
	_, passive, _ := w.request()
	check(t, passive.Accept(ibcm.Params{}))
	w.pass(20 * time.Millisecond)
	w.b.expect()
	w.b.received++
	w.pass(20 * time.Millisecond)
	w.b.expect(ibcm.Established)
	if err := passive.Notify(); !errors.Is(err, syscall.EISCONN) {
		t.Error(err)
	}
}

func TestBothEndsDisconnectAtOnce(t *testing.T) {
	w := newWorld(t)
	active, passive, _ := w.request()
	w.establish(active, passive)
	check(t, errors.Join(active.Disconnect(), passive.Disconnect()))
	w.flush()
	w.pass(time.Minute)
	w.take()
	w.a.expect(ibcm.Disconnected, ibcm.TimeWaitOver)
	w.b.expect(ibcm.Disconnected, ibcm.TimeWaitOver)
}

func TestAQueuePairOfferedTwiceEndsTheOlderConnection(t *testing.T) {
	w := newWorld(t)
	active, passive, _ := w.request()
	w.establish(active, passive)
	w.pass(time.Second)
	w.a = w.newHost(1) // a restart
	w.a.dial(w.b, bth.RC, ibcm.Params{QPN: 0xA})
	w.flush()
	if e := w.a.expect(ibcm.Rejected); e.Status != int32(mad.Stale) {
		t.Fatalf("reason %d", e.Status)
	}
	w.b.expect(ibcm.Disconnected)
	w.establish(w.a.dial(w.b, bth.RC, ibcm.Params{QPN: 0xA}), func() *ibcm.ID { w.flush(); return w.b.expect(ibcm.Requested).ID }())

	// The same in a REP.
	w.pass(time.Second)
	w.b = w.newHost(2)
	w.b.listen(bth.RC, 0)
	w.a.dial(w.b, bth.RC, ibcm.Params{QPN: 0xC})
	w.flush()
	check(t, w.b.expect(ibcm.Requested).ID.Accept(ibcm.Params{QPN: 0xB}))
	w.flush()
	w.a.expect(ibcm.Rejected, ibcm.Disconnected)
	if e := w.b.expect(ibcm.Rejected); e.Status != int32(mad.Stale) {
		t.Fatalf("reason %d", e.Status)
	}
}

func TestOnlyThePeerCanEndAConnection(t *testing.T) {
	w := newWorld(t)
	active, passive, req := w.request()
	rep := w.establish(active, passive).Message().(*mad.REP)
	stranger := netip.MustParseAddr("192.0.2.66")
	send := func(from netip.Addr, m mad.Message) {
		l := letter{from: from, to: w.b.address}
		l.Write(1, m)
		w.deliver(l)
	}
	send(stranger, &mad.DREQ{LocalID: rep.RemoteID, RemoteID: rep.LocalID, RemoteQPN: 0xB})
	send(stranger, &mad.REJ{LocalID: rep.RemoteID, RemoteID: rep.LocalID})
	send(stranger, changed(req, func(r *mad.REQ) { r.LocalID++ }).Message())
	send(w.a.address, &mad.DREQ{LocalID: rep.RemoteID, RemoteID: rep.LocalID, RemoteQPN: 0xC})
	send(w.a.address, &mad.DREQ{LocalID: rep.RemoteID + 1, RemoteID: rep.LocalID, RemoteQPN: 0xB})
	send(w.a.address, &mad.REJ{LocalID: rep.RemoteID + 1, RemoteID: rep.LocalID})
	send(w.a.address, &mad.SIDRREP{RequestID: rep.LocalID})
	w.b.expect()
	send(w.a.address, &mad.REJ{LocalID: rep.RemoteID, RemoteID: rep.LocalID})
	w.b.expect(ibcm.Rejected)
}

func TestBadRequestsAreRejectedByName(t *testing.T) {
	other := netip.MustParseAddr("192.0.2.66")
	for name, c := range map[string]struct {
		change func(*mad.REQ)
		want   mad.Reason
	}{
		"another port":       {func(r *mad.REQ) { r.ServiceID++ }, mad.BadService},
		"another space":      {func(r *mad.REQ) { r.ServiceID = mad.IB.Service(port) }, mad.BadService},
		"partition":          {func(r *mad.REQ) { r.PKey = 0x8001 }, mad.BadGID},
		"a third host":       {func(r *mad.REQ) { r.LocalGID = other }, mad.BadGID},
		"for another host":   {func(r *mad.REQ) { r.RemoteGID = other }, mad.BadGID},
		"alternate path":     {func(r *mad.REQ) { r.AlternatePath[1] = 1 }, mad.BadAlternatePath},
		"UC":                 {func(r *mad.REQ) { r.Transport = 1 }, mad.BadTransport},
		"XRC":                {func(r *mad.REQ) { r.Transport, r.ExtendedTransport = 3, 1 }, mad.BadTransport},
		"no MTU":             {func(r *mad.REQ) { r.MTU = 0 }, mad.BadMTU},
		"a large MTU":        {func(r *mad.REQ) { r.MTU = 4 }, mad.BadMTU},
		"header version":     {func(r *mad.REQ) { r.Private[0] = 1 }, mad.ByConsumer},
		"IP version":         {func(r *mad.REQ) { r.Private[1] = 0x50 }, mad.ByConsumer},
		"header source":      {func(r *mad.REQ) { r.Private[19] = 66 }, mad.ByConsumer},
		"header destination": {func(r *mad.REQ) { r.Private[35] = 66 }, mad.ByConsumer},
	} {
		w := newWorld(t)
		w.b.listen(bth.RC, 0)
		w.a.dial(w.b, bth.RC, ibcm.Params{})
		req := changed(w.take(mad.KindREQ), c.change)
		w.deliver(req)
		l := w.take(mad.KindREJ)
		rej, n := l.Message().(*mad.REJ), w.b.counters()
		if mad.Reason(rej.Reason) != c.want || rej.RemoteID != req.Message().(*mad.REQ).LocalID || n.NoListener+n.BadRequest+n.BadMTU != 1 {
			t.Errorf("%s: %v, %+v", name, mad.Reason(rej.Reason), n)
		}
		w.b.expect()
	}
}

func TestAFullLinkCostsNoRetry(t *testing.T) {
	w := newWorld(t)
	active, passive, _ := w.request()
	check(t, passive.Accept(ibcm.Params{}))
	w.flush()
	w.a.full = true
	check(t, active.Establish())
	w.pass(10 * time.Millisecond)
	w.a.full = false
	w.pass(time.Millisecond)
	w.take(mad.KindRTU)
}

func TestClosingInEachStateTellsThePeer(t *testing.T) {
	for name, c := range map[string]struct {
		steps  int
		active bool
		want   ibcm.EventKind
		reason mad.Reason
	}{
		"connecting": {0, true, ibcm.Rejected, mad.Timeout}, "requested": {0, false, ibcm.Rejected, mad.ByConsumer},
		"responded": {1, true, ibcm.Rejected, mad.ByConsumer}, "accepted": {1, false, ibcm.Rejected, mad.ByConsumer},
		"active": {2, true, ibcm.Disconnected, 0}, "passive": {2, false, ibcm.Disconnected, 0},
	} {
		w := newWorld(t)
		active, passive, _ := w.request()
		switch c.steps {
		case 1:
			check(t, passive.Accept(ibcm.Params{}))
			w.flush()
			w.a.expect(ibcm.Responded)
		case 2:
			w.establish(active, passive)
		}
		killed, peer := w.b, w.a
		if c.active {
			killed, peer = peer, killed
		}
		killed.client.Close()
		w.flush()
		if e := peer.expect(c.want); e.Status != int32(c.reason) {
			t.Errorf("%s: status %d", name, e.Status)
		}
		w.wantEmpty()
	}
}

func TestTheREQsAckTimeoutCoversOurOwnDelay(t *testing.T) {
	for option, want := range map[uint8]uint8{0: 17, 1: 15, 8: 15, 13: 15, 14: 16, 15: 16, 16: 17, 17: 17, 20: 20, 31: 31} {
		w := newWorld(t)
		id := w.a.newID(bth.RC)
		check(t, id.Configure(ibcm.Settings{AckTimeout: option, HasAckTimeout: true}))
		check(t, id.Resolve(t.Context(), netip.AddrPort{}, netip.AddrPortFrom(w.b.address, port)))
		check(t, id.Connect(ibcm.Params{}))
		sent, ours := w.take(mad.KindREQ).Message().(*mad.REQ).AckTimeout, must(id.Describe()).Attributes.Timeout
		if sent != want || ours != option {
			t.Errorf("with option %d the REQ has %d and our queue pair %d, want %d and %[1]d", option, sent, ours, want)
		}
	}
}
