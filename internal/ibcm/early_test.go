package ibcm_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
)

// betweenListeners leaves B with A's connection, whose ID it returns, and without a listener.
func (w *world) betweenListeners() *ibcm.ID {
	listener := w.b.listen(bth.RC, 0)
	active := w.a.dial(w.b, bth.RC, ibcm.Params{QPN: 0xA})
	w.flush()
	passive := w.b.expect(ibcm.Requested).ID
	w.establish(active, passive)
	check(w.t, listener.Close())
	return passive
}

func TestAnEarlyRequestWaitsForTheNextListener(t *testing.T) {
	for transport, other := range map[bth.Transport]bth.Transport{bth.RC: bth.UD, bth.UD: bth.RC} {
		w := newWorld(t)
		w.betweenListeners()
		w.a.dial(w.b, transport, ibcm.Params{QPN: 1, Private: []byte("first")})
		w.a.dial(w.b, transport, ibcm.Params{QPN: 2, Private: []byte("later")})
		w.flush()
		w.pass(2*time.Second - 1)
		w.b.listen(other, 0)
		w.b.expect()
		w.b.listen(transport, 0)
		if e := w.b.expect(ibcm.Requested, ibcm.Requested); string(e.Params.Private[:5]) != "later" {
			t.Errorf("the second request is %+v", e)
		}
		w.pass(time.Second)
		w.take()
		w.a.expect()
		w.wantEmpty()
	}
}

func TestARequestWaitsForABoundPortToListen(t *testing.T) {
	w := newWorld(t)
	id := w.b.newID(bth.RC)
	check(t, id.Bind(netip.AddrPortFrom(netip.Addr{}, port)))
	w.a.dial(w.b, bth.RC, ibcm.Params{QPN: 1})
	w.flush()
	w.a.expect()
	check(t, id.Listen(0))
	w.b.expect(ibcm.Requested)
}

func TestEachEarlyRequestIsRefusedInItsOwnTime(t *testing.T) {
	w := newWorld(t)
	w.betweenListeners()
	for qpn := range bth.QPN(2) {
		w.a.dial(w.b, bth.RC, ibcm.Params{QPN: qpn})
		w.flush()
		w.pass(time.Second - 1)
	}
	w.take()
	for range 2 {
		w.pass(time.Second / 2)
		w.deliver(w.take(mad.KindREJ))
		if e := w.a.expect(ibcm.Rejected); e.Status != int32(mad.BadService) {
			t.Errorf("%+v", e)
		}
		w.pass(time.Second / 4)
	}
	if c := w.b.counters(); c.NoListener != 2 {
		t.Errorf("%+v", c)
	}
	w.wantEmpty()
}

func TestOnlyAConnectedHostsRequestsWait(t *testing.T) {
	w := newWorld(t)
	flood := w.flooder()
	w.a.mute = false
	connection := w.betweenListeners()
	flood(port+1, 1)
	w.take(mad.KindREJ)
	w.b.dial(w.b, bth.RC, ibcm.Params{})
	w.flush()
	w.b.expect(ibcm.Rejected)

	flood(port, ibcm.MaxEarly+1)
	w.take(mad.KindREJ)
	if w.pass(2 * time.Second); len(w.wire) != ibcm.MaxEarly {
		t.Fatalf("%d were refused", len(w.wire))
	}
	check(t, connection.Close())
	w.wire = nil
	flood(port, 1)
	w.take(mad.KindREJ)
	w.wantEmpty()
}
