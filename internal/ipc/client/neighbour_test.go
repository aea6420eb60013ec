package client_test

import (
	"context"
	"testing"

	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/test/testbed/silent"
)

func TestASilentNeighbourHoldsUpNoOtherVerb(t *testing.T) {
	daemon := silent.Start(t)
	d := must(client.Dial(t.Context(), daemon.Socket))
	defer d.Close()
	pd := must(d.NewDomain())
	q := must(pd.CreateQP(rdma.QPConfig{SendCQ: must(d.CreateCQ(1))}))
	a := rdma.Defaults()
	a.Address.Destination, a.RemoteQPN = silent.Neighbour, 2
	impatient, giveUp := context.WithCancel(t.Context())
	results := make(chan error)
	for _, verb := range []func() error{
		func() error { return q.Connect(t.Context(), a) },
		func() error { _, err := pd.CreateAddressHandle(t.Context(), a.Address); return err },
		func() error { _, err := d.Resolve(impatient, a.Address); return err },
	} {
		go func() { results <- verb() }()
		<-daemon.Awaited
	}
	check(must(d.NewDomain()).Close())
	giveUp()
	wantIs(t, <-results, context.Canceled)
	daemon.Answer()
	check(<-results)
	check(<-results)
	if got := must(q.Query()).Address.Destination; got != silent.Neighbour {
		t.Errorf("the queue pair is connected to %v", got)
	}
}
