package device_test

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"testing"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

func TestRunningDevicesMoveData(t *testing.T) {
	la, lb := link.NewMemoryPair(1 << 20)
	type side struct {
		addr   netip.Addr
		memory []byte
		region *rdma.Region
		cq     rdma.CQ
		qp     *rdma.QP
	}
	var sides [2]side
	for i, l := range []link.Link{la, lb} {
		s := &sides[i]
		s.addr = netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})
		port := route.Port{Name: "mem", MAC: route.StaticMAC(s.addr), MTU: 4200, Up: true, Addresses: []netip.Prefix{netip.PrefixFrom(s.addr, 24)}}
		d := testenv.Must(device.New(l, route.Static(port), device.Config{}))
		t.Cleanup(func() { _ = d.Close() })
		pd := testenv.Must(d.NewDomain())
		s.memory = make([]byte, 8<<20)
		s.region = testenv.Must(pd.Register(s.memory, mr.LocalWrite|mr.Remote))
		s.cq = testenv.Must(d.CreateCQ(16))
		s.qp = testenv.Must(pd.CreateQP(rdma.QPConfig{SendCQ: s.cq, SendDepth: 8, SignalAll: true}))
	}
	for i := range sides {
		a := rdma.Defaults()
		a.Address.Destination, a.RemoteQPN = sides[1-i].addr, sides[1-i].qp.Number()
		if err := sides[i].qp.Connect(t.Context(), a); err != nil {
			t.Fatal(err)
		}
	}
	a, b := &sides[0], &sides[1]
	const size = 4<<20 - 3
	_, _ = rand.NewChaCha8([32]byte{}).Read(a.memory[:size])
	for i, op := range []queue.Op{queue.OpWrite, queue.OpRead} {
		if err := a.qp.PostSend(&queue.Send{Op: op, RemoteAddr: b.region.Addr, RKey: b.region.Key}, a.region.Segment(i*size, size)); err != nil {
			t.Fatal(err)
		}
		var c [1]queue.Completion
		if testenv.Must(a.cq.Wait(t.Context(), c[:])); c[0].Status != queue.Success {
			t.Fatalf("operation %d: %v", op, a.qp.Err())
		}
	}
	if !bytes.Equal(a.memory[:size], a.memory[size:2*size]) {
		t.Error("the READ did not return what the WRITE sent")
	}
}
