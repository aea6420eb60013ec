package fault

import (
	"errors"
	"testing"

	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/nic"
)

// fakeDevice runs each WrapLinks when the test, which stands for the loop, lets it.
type fakeDevice struct {
	bare, used link.Link
	loop       nic.LoopWrapper
	turns      chan struct{}
	done       chan struct{}
	closed     error
}

func (d *fakeDevice) WrapLinks(wrap func(wire, loop link.Link) (link.Link, nic.LoopWrapper)) error {
	if d.closed != nil {
		return d.closed
	}
	<-d.turns
	d.used, d.loop = wrap(d.bare, link.NewMemoryLoop(0))
	d.done <- struct{}{}
	return nil
}

func (*fakeDevice) Connections() nic.Connections { return nil }

func (d *fakeDevice) run(call func()) {
	d.turns <- struct{}{}
	call()
	<-d.done
}

func TestTheWrapperIsThereOnlyWhileItIsNeeded(t *testing.T) {
	d := &fakeDevice{bare: link.NewMemoryLoop(0), turns: make(chan struct{}, 1), done: make(chan struct{}, 1)}
	in := NewInjector(d)
	expect := func(when string, wrapped bool) {
		t.Helper()
		if (d.used != d.bare) != wrapped {
			t.Fatalf("%s: the device uses %T", when, d.used)
		}
	}
	d.run(func() { _, _ = in.Add(Rule{}) })
	expect("after a bad rule", false)
	d.run(func() { _, _ = in.Add(Rule{Action: Delay, Direction: In, Probability: 1, Delay: MaxDelay}) })
	expect("with a rule", true)
	loopWithRule := d.loop

	var s shape
	frame, frames := s.frame(0, 2, s.packet(testQP, 0, testSize)), make([]link.Frame, 4)
	d.used.Commit(copy(d.used.Reserve(len(frame)), frame), s.headerSize(), 0)
	d.used.Flush()
	early := d.used.Receive(frames)
	d.run(func() { _, _ = in.Clear() })
	expect("with a packet to deliver", true)
	if loopWithRule == nil || d.loop != nil {
		t.Fatalf("the loopback had %T with a rule, and %T without", loopWithRule, d.loop)
	}
	if n := d.used.Receive(frames); early != 0 || n != 1 {
		t.Fatalf("%d packets came before Clear, and %d after", early, n)
	}
	d.run(func() {}) // the injector calls by itself
	expect("after the last packet", false)

	d.closed = errors.New("closed")
	if _, err := in.List(); !errors.Is(err, d.closed) {
		t.Errorf("List on a closed device: %v", err)
	}
}
