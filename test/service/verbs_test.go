package service_test

import (
	"net/netip"
	"testing"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
	"github.com/roced/roced/verbs"
)

func TestAnEmbeddedGoProgramDialsOneOnADaemon(t *testing.T) {
	const size = 4<<20 + 1
	n := testbed.New(t, testbed.Options{})
	var devices [2]*verbs.Device
	var err error
	devices[0], err = verbs.Open(t.Context(), n.A.StartDaemon().Socket)
	must(t, err)
	must(t, n.B.Do(func() (err error) {
		devices[1], err = verbs.Embed(verbs.Config{Interface: testbed.Interface})
		return err
	}))
	var cqs [2]*verbs.CQ
	var qps [2]*verbs.QP
	var regions [2]*verbs.Region
	for i, d := range devices {
		defer d.Close()
		domain, err := d.NewDomain()
		must(t, err)
		cqs[i], err = d.NewCQ(4)
		must(t, err)
		qps[i], err = domain.NewQP(verbs.QPConfig{CQ: cqs[i]})
		must(t, err)
		regions[i], err = domain.Alloc(size, verbs.LocalWrite)
		must(t, err)
		defer regions[i].Close()
	}
	copy(regions[1].Bytes, testenv.Noise(1, size))
	must(t, qps[0].PostRecv(0, regions[0].Segment(0, size)))

	listener, err := devices[0].Listen(verbs.RC, netip.AddrPortFrom(n.A.IPv4, 7471))
	must(t, err)
	accepted := make(chan error, 1)
	go func() {
		request, err := listener.Next(t.Context())
		if err == nil {
			_, err = request.Accept(t.Context(), qps[0], verbs.Options{})
		}
		accepted <- err
	}()
	_, err = qps[1].Dial(t.Context(), listener.Addr(), verbs.Options{})
	must(t, err)
	must(t, <-accepted)
	must(t, qps[1].PostSend(verbs.Send{Op: verbs.OpSend}, regions[1].Segment(0, size)))
	for _, cq := range cqs {
		_, err := cq.Next(t.Context())
		must(t, err)
	}
	testenv.SameBytes(t, "the message", regions[0].Bytes, regions[1].Bytes)
}
