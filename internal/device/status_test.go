package device

import (
	"context"
	"testing"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/nic"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

func TestAStatusLetsTheLoopStepBetweenPages(t *testing.T) {
	const qps = 4*page + 1
	d, err := OpenLocal(Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	pd, _ := d.NewDomain()
	cq, _ := d.CreateCQ(1)
	for range qps {
		if _, err := pd.CreateQP(rdma.QPConfig{SendCQ: cq}); err != nil {
			t.Fatal(err)
		}
	}

	var inStep, most int // the loop's
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	driving, started := context.WithCancel(ctx)
	go func() {
		_ = d.Drive(ctx, func(clock.Instant) (bool, error) { started(); inStep = 0; return false, nil })
	}()
	<-driving.Done()
	s, err := d.status(d.nic.Bells, func(s *rdma.Status, e *nic.Endpoint) {
		d.list(s, e)
		inStep++
		most = max(most, inStep)
	})
	if err != nil || len(s.QPs) != qps || most != page {
		t.Errorf("%d queue pairs, up to %d in a step: %v", len(s.QPs), most, err)
	}
	if s, err := d.Summary(); err != nil || len(s.QPs) != 0 || s.ByState[queue.Reset] != qps {
		t.Errorf("the summary lists %d and counts %v: %v", len(s.QPs), s.ByState, err)
	}
}
