package main

import (
	"bytes"
	"context"
	"fmt"
	"time"

	"github.com/roced/roced/verbs"
)

// load is the traffic of one client, which has a connection to the daemon at each end.
type load struct {
	op               verbs.Op // WRITE or READ
	size, qps, depth int
	// once posts each message once only, in place of keeping the queues full.
	once bool
	// dead destroys the responder's queue pairs before anything is sent.
	dead bool
}

// shifts is how many places in the source a message can start at. Each message of a slot takes the next.
const shifts = 509

// flow is a load that is connected. Each message in flight has a slot of the target to itself, and its request's ID
// is that slot's number. Both regions are mapped here, so a message is compared as soon as it completes.
type flow struct {
	load
	devices        []*verbs.Device
	source, target *verbs.Region
	cq             *verbs.CQ
	requesters     []*verbs.QP
	slots          []slot
}

type slot struct {
	shift  int
	posted time.Time // zero unless a message is in flight
}

// outcome is what a flow achieved.
type outcome struct {
	// placed is the bytes that are right in the target, with the beginnings of unfinished messages.
	placed     int
	took       time.Duration
	unfinished int
	failed     map[uint32]error // by QPN
	// latencies are each message's, in microseconds. One that is unfinished counts with its age.
	latencies []float64
}

func (o outcome) megabits() float64 { return 1000 * gigabitsOf(uint64(o.placed), o.took) }

// connect takes the requester's daemon first. Queue pairs have the defaults: time-out 14 and seven retries.
func (l load) connect(daemons [2]daemon) (*flow, error) {
	f := &flow{load: l, slots: make([]slot, l.qps*l.depth)}
	if err := f.setUp(daemons); err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *flow) setUp(daemons [2]daemon) error {
	var domains [2]*verbs.Domain
	var cqs [2]*verbs.CQ
	for side, d := range daemons {
		device, err := verbs.Open(context.Background(), d.socket)
		if err != nil {
			return err
		}
		f.devices = append(f.devices, device)
		if domains[side], err = device.NewDomain(); err != nil {
			return err
		}
		if cqs[side], err = device.NewCQ(len(f.slots)); err != nil {
			return err
		}
	}
	f.cq = cqs[0]
	from, to := domains[0], domains[1]
	if f.op == verbs.OpRead {
		from, to = to, from
	}
	if err := f.allocate(from, to); err != nil {
		return err
	}
	for range f.qps {
		if err := f.addPair(domains, cqs); err != nil {
			return err
		}
	}
	return nil
}

func (f *flow) allocate(from, to *verbs.Domain) (err error) {
	if f.source, err = from.Alloc(f.size+8*shifts, verbs.RemoteRead); err != nil {
		return err
	}
	if f.target, err = to.Alloc(f.size*len(f.slots), verbs.LocalWrite|verbs.RemoteWrite); err != nil {
		return err
	}
	copy(f.source.Bytes, noise(len(f.source.Bytes)))
	if !f.dead {
		clear(f.target.Bytes) // so that its pages exist
	}
	return nil
}

func (f *flow) addPair(domains [2]*verbs.Domain, cqs [2]*verbs.CQ) (err error) {
	var pair [2]*verbs.QP
	for side, pd := range domains {
		if pair[side], err = pd.NewQP(verbs.QPConfig{CQ: cqs[side], SendDepth: f.depth, ReceiveDepth: 1}); err != nil {
			return err
		}
	}
	f.requesters = append(f.requesters, pair[0])
	for side, q := range pair {
		peer := verbs.Peer{Addr: f.devices[1-side].Addresses()[0], QP: pair[1-side].Number()}
		if err := q.Connect(context.Background(), peer); err != nil {
			return err
		}
	}
	if f.dead {
		return pair[1].Close()
	}
	return nil
}

// close ends the client. It may be called again.
func (f *flow) close() {
	for _, device := range f.devices {
		device.Close()
	}
	for _, region := range []*verbs.Region{f.source, f.target} {
		if region != nil {
			region.Close()
		}
	}
	f.devices, f.source, f.target = nil, nil, nil
}

func (f *flow) post(n int) error {
	s := &f.slots[n]
	s.shift, s.posted = (s.shift+1)%shifts, time.Now()
	from, to := f.offsets(n)
	request := verbs.Send{ID: uint64(n), Op: f.op, Remote: f.target.Remote(to)}
	local := f.source.Segment(from, f.size)
	if f.op == verbs.OpRead {
		request.Remote, local = f.source.Remote(from), f.target.Segment(to, f.size)
	}
	return f.requesters[n%f.qps].PostSend(request, local)
}

// offsets returns where a slot's message is in each region. Slots differ, so that a misplaced message shows.
func (f *flow) offsets(n int) (source, target int) {
	return (f.slots[n].shift + n) % shifts * 8, n * f.size
}

// rightBytes returns how much of a slot's message is in place, in whole packets.
func (f *flow) rightBytes(n int) (right int) {
	const packet = 1024
	from, to := f.offsets(n)
	for right < f.size {
		end := min(right+packet, f.size)
		if !bytes.Equal(f.source.Bytes[from+right:from+end], f.target.Bytes[to+right:to+end]) {
			break
		}
		right = end
	}
	return right
}

// run sends until the limit, or until nothing is in flight. A failed queue pair is a result; wrong data is an error.
func (f *flow) run(limit time.Duration) (o outcome, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	began := time.Now()
	o.failed = map[uint32]error{}
	for n := range f.slots {
		if err := f.post(n); err != nil {
			return o, err
		}
		o.unfinished++
	}
	var completions [64]verbs.Completion
	for o.unfinished > 0 && ctx.Err() == nil {
		count, err := f.cq.Wait(ctx, completions[:])
		if err != nil && ctx.Err() == nil {
			return o, err
		}
		for _, c := range completions[:count] {
			if err := f.complete(c, &o); err != nil {
				return o, err
			}
		}
	}
	for n, s := range f.slots {
		if !s.posted.IsZero() {
			o.latencies = append(o.latencies, microsecondsSince(s.posted))
			o.placed += f.rightBytes(n)
		}
	}
	o.took = time.Since(began)
	return o, nil
}

func (f *flow) complete(c verbs.Completion, o *outcome) error {
	n := int(c.ID)
	o.latencies = append(o.latencies, microsecondsSince(f.slots[n].posted))
	o.unfinished--
	f.slots[n].posted = time.Time{}
	if c.Err != nil {
		if o.failed[c.QP] == nil {
			o.failed[c.QP] = c.Err
		}
		return nil
	}
	if right := f.rightBytes(n); right < f.size {
		return fmt.Errorf("a message of %d bytes completed with wrong data after byte %d", f.size, right)
	}
	o.placed += f.size
	if f.once {
		return nil
	}
	o.unfinished++
	return f.post(n)
}

func microsecondsSince(t time.Time) float64 {
	return float64(time.Since(t)) / float64(time.Microsecond)
}
