package policy

import (
	"flag"
	"net/netip"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/route"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // the command line is parsed later, and wins
		panic(err)
	}
	m.Run()
}

var (
	ip   = netip.MustParseAddr
	us   = ip("10.0.0.1")
	port = route.Port{Addresses: []netip.Prefix{netip.MustParsePrefix("10.0.0.1/16")}}
)

func host(i int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, 1, byte(i)}) }

func inform(qpn int) datagram.Datagram {
	return datagram.Datagram{QPValid: true, QP: datagram.QPInfo{LocalQPN: bth.QPN(qpn)}}
}

func starting(d datagram.Datagram) datagram.Datagram {
	d.TransferValid, d.Start = true, true
	return d
}

var bareStart = starting(datagram.Datagram{})

type bench struct {
	*Table
	t   *testing.T
	now clock.Instant
}

func newBench(t *testing.T) *bench { return &bench{Table: New(Rules{}, func(bth.QPN) {}), t: t} }

func (b *bench) expect(from netip.Addr, d datagram.Datagram, want Refusal) *Start {
	b.t.Helper()
	start, refusal := b.Admit(b.now, port, Arrival{from, us, d.Append(nil)})
	if refusal != want || (start != nil) != (want == "" && d.Start) {
		b.t.Fatalf("%v got start %v and refusal %q, want %q", from, start, refusal, want)
	}
	return start
}

func TestWhoMayAskAndWhereDataGoes(t *testing.T) {
	listed := []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24"), netip.MustParsePrefix("10.0.255.0/24"), netip.MustParsePrefix("224.0.0.0/3")}
	for _, c := range []struct {
		allow           []netip.Prefix
		from, to, asked string
		want            string
	}{
		{nil, "10.0.0.2", "10.0.0.1", "0.0.0.0", "10.0.0.2"},
		{nil, "10.0.0.2", "10.0.0.1", "10.0.0.1", "10.0.0.2"},
		{nil, "10.0.0.2", "10.0.0.1", "10.0.0.2", "10.0.0.2"},
		{nil, "10.0.0.2", "10.0.0.1", "10.0.0.3", "destination_not_allowed"},
		{nil, "192.0.2.2", "10.0.0.1", "0.0.0.0", "sender_not_allowed"},
		{nil, "10.0.0.2", "10.0.255.255", "0.0.0.0", "not_unicast"},
		{nil, "10.0.0.2", "224.0.0.1", "0.0.0.0", "not_unicast"},
		{nil, "10.0.255.255", "10.0.0.1", "0.0.0.0", "not_unicast"},
		{listed, "10.0.0.2", "10.0.0.1", "0.0.0.0", "sender_not_allowed"},
		{listed, "192.0.2.2", "10.0.0.1", "192.0.2.3", "192.0.2.3"},
		{listed, "192.0.2.2", "10.0.0.1", "10.0.0.3", "destination_not_allowed"},
		{listed, "192.0.2.2", "10.0.0.1", "10.0.255.255", "not_unicast"},
		{listed, "192.0.2.2", "10.0.0.1", "255.255.255.255", "not_unicast"},
		{listed, "192.0.2.2", "10.0.0.1", "239.0.0.1", "not_unicast"},
	} {
		d := starting(inform(2))
		d.Transfer.RemoteIP = ip(c.asked).As4()
		start, refusal := New(Rules{Allow: c.allow}, nil).Admit(0, port, Arrival{ip(c.from), ip(c.to), d.Append(nil)})
		got := string(refusal)
		if start != nil {
			got += start.Destination.String()
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestEachSenderHasItsRegistersAndEachStartItsCopy(t *testing.T) {
	b := newBench(t)
	b.expect(host(1), inform(2), "")
	b.expect(host(2), bareStart, NoQPInformation)
	b.expect(host(2), inform(3), "")
	first, second := b.expect(host(1), bareStart, ""), b.expect(host(1), bareStart, "")
	third := b.expect(host(1), starting(inform(4)), "")
	if first.QP.LocalQPN != 2 || third.QP.LocalQPN != 4 || first.Epoch != second.Epoch || third.Epoch == second.Epoch {
		t.Errorf("the starts are %+v, %+v and %+v", first, second, third)
	}
}

func TestAQPNIsItsOwnersUntilTheLeaseEnds(t *testing.T) {
	b := newBench(t)
	for _, reserved := range []int{0, 1, 0xFFFFFF} {
		b.expect(host(1), starting(inform(reserved)), ReservedQPN)
	}
	b.expect(host(1), starting(inform(2)), "")
	b.now = b.now.Add(time.Hour)
	b.expect(host(2), starting(inform(2)), QPNTaken)
	b.Finish(b.now, 2)
	b.now = b.now.Add(Lease - 1)
	b.expect(host(2), bareStart, QPNTaken)
	b.now++
	b.expect(host(2), bareStart, "")
	b.Finish(b.now, 2)
	b.now = b.now.Add(Lease)
	b.expect(host(1), bareStart, NoQPInformation) // its PSN went with the queue pair
}

func TestOneSenderTooMany(t *testing.T) {
	b := newBench(t)
	for i := range MaxSenders {
		b.expect(host(i), inform(2), "")
	}
	b.expect(host(MaxSenders), inform(2), TooManySenders)
	b.now = b.now.Add(Lease)
	b.expect(host(MaxSenders), inform(2), "")
}

func TestOneStartTooMany(t *testing.T) {
	b := newBench(t)
	for range MaxStartsPerQP {
		b.expect(host(1), starting(inform(2)), "")
	}
	b.expect(host(1), bareStart, QueueOverflow)
	b.Finish(b.now, 2)
	b.expect(host(1), bareStart, "")
}

func TestOneQPTooMany(t *testing.T) {
	b := newBench(t)
	for i := range MaxQPs {
		b.expect(host(i/MaxBusyQPsPerSender), starting(inform(2+i)), "")
		if i == MaxBusyQPsPerSender-1 {
			b.expect(host(0), starting(inform(9999)), TooManyQPs)
		}
	}
	b.expect(host(100), starting(inform(9999)), TooManyQPs)
	b.Finish(b.now, 2)
	b.expect(host(100), bareStart, "")
}

// neverSharesAQPN checks, for any history, that running starts on a loc_qpn have one sender and stay in bounds.
func neverSharesAQPN(t *rapid.T) {
	running, now := map[bth.QPN][]netip.Addr{}, clock.Instant(0)
	table := New(Rules{}, func(qpn bth.QPN) {
		if len(running[qpn]) > 0 {
			t.Fatalf("QP %d was released in use", qpn)
		}
	})
	qpns := rapid.IntRange(0, 5)
	t.Repeat(map[string]func(*rapid.T){
		"datagram": func(t *rapid.T) {
			d, from := inform(qpns.Draw(t, "qpn")), host(rapid.IntRange(0, 3).Draw(t, "host"))
			d.QPValid, d.TransferValid, d.Start = rapid.Bool().Draw(t, "info"), true, rapid.Bool().Draw(t, "start")
			if start, _ := table.Admit(now, port, Arrival{from, us, d.Append(nil)}); start != nil {
				qpn := start.QP.LocalQPN
				if running[qpn] = append(running[qpn], from); running[qpn][0] != from || qpn.Reserved() || start.Destination != from {
					t.Fatalf("%+v runs beside %v", start, running[qpn])
				}
			}
		},
		"finish": func(t *rapid.T) {
			if qpn := bth.QPN(qpns.Draw(t, "qpn")); len(running[qpn]) > 0 {
				running[qpn] = running[qpn][1:]
				table.Finish(now, qpn)
			}
		},
		"wait": func(*rapid.T) { now = now.Add(Lease / 2) },
	})
}

func TestNoHistorySharesAQPN(t *testing.T) { rapid.Check(t, neverSharesAQPN) }

func FuzzHistory(f *testing.F) { f.Fuzz(rapid.MakeFuzz(neverSharesAQPN)) }
