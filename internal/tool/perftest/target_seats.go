package perftest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"
)

// Bounds on a Target.
const (
	// MaxTargetClients is how many connections it holds.
	MaxTargetClients = 256
	// TargetSpan backs each queue pair of a client that does not say its message size.
	TargetSpan = largestOfAllSizes
	// MinTargetCharge is the least that a queue pair counts against the memory limit, which so bounds them too.
	MinTargetCharge = 1 << 20
	// EvictableAfter is how long a client keeps memory that another needs, without a message or a packet.
	EvictableAfter = 2 * progressInterval
)

var (
	errNoSeat     = fmt.Errorf("the target holds its limit of %d clients", MaxTargetClients)
	errEvicted    = errors.New("it was idle, and another client needed its place")
	errNotAllowed = errors.New("it is not allowed: without --allow only the interface's subnets are, and with it only those listed")
)

// seat is a client's share of a Target.
type seat struct {
	target        *Target
	remote, local netip.Addr
	ctx           context.Context
	end           context.CancelCauseFunc

	// Under the target's mutex.
	memory   uint64
	activeAt time.Time
}

// seat returns nil, having counted and logged why, for a client that is turned away.
func (t *Target) seat(remote, local netip.Addr) *seat {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.counters.Connections++
	refusal, counter := errNotAllowed, &t.counters.NotAllowed
	if t.admits(remote, local) {
		if len(t.seats) < MaxTargetClients || t.evictForSeat() {
			s := &seat{target: t, remote: remote, local: local, activeAt: time.Now()}
			s.ctx, s.end = context.WithCancelCause(context.Background())
			t.seats[s] = true
			return s
		}
		refusal, counter = errNoSeat, &t.counters.Failed
	}
	*counter++
	t.log.Warn("perftest client refused", zap.Stringer("client", remote), zap.Error(refusal))
	return nil
}

// evictForSeat picks on the host with the most waiting connections, since ib_write_bw itself says nothing
// for its first second.
func (t *Target) evictForSeat() bool {
	waiting := map[netip.Addr]int{}
	var victim *seat
	for s := range t.seats {
		if s.memory == 0 || s.idle() {
			waiting[s.remote]++
		}
	}
	for s := range t.seats {
		if s.memory != 0 && !s.idle() {
			continue
		}
		if victim == nil || waiting[s.remote] > waiting[victim.remote] ||
			waiting[s.remote] == waiting[victim.remote] && s.activeAt.Before(victim.activeAt) {
			victim = s
		}
	}
	if victim != nil {
		victim.end(errEvicted)
		delete(t.seats, victim)
	}
	return victim != nil
}

func (t *Target) vacate(s *seat, outcome error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	s.end(nil)
	delete(t.seats, s)
	t.memory -= s.memory
	switch {
	case outcome == nil:
		t.counters.Served++
	case errors.Is(outcome, errEvicted):
		t.counters.Evicted++
	case errors.Is(outcome, errNotAllowed):
		t.counters.NotAllowed++
	default:
		t.counters.Failed++
	}
}

func (s *seat) idle() bool { return time.Since(s.activeAt) > EvictableAfter }

func (s *seat) touch() {
	s.target.mutex.Lock()
	defer s.target.mutex.Unlock()
	s.activeAt = time.Now()
}

func (s *seat) mayReach(remote, local netip.Addr) bool {
	s.target.mutex.Lock()
	defer s.target.mutex.Unlock()
	return remote == s.remote || s.target.admits(remote, local)
}

// reserve takes memory from the limit. It waits for long enough that any client who is idle now gives way.
func (s *seat) reserve(size uint64) error {
	for deadline := time.Now().Add(EvictableAfter + time.Second); ; {
		hopeless, err := s.tryReserve(size)
		if err == nil || hopeless || time.Now().After(deadline) {
			return err
		}
		select {
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (s *seat) tryReserve(size uint64) (hopeless bool, err error) {
	t := s.target
	t.mutex.Lock()
	defer t.mutex.Unlock()
	s.activeAt = time.Now()
	limit := t.config.Memory
	if t.memory+size <= limit {
		t.memory, s.memory = t.memory+size, s.memory+size
		return false, nil
	}
	if s.memory+size > limit {
		return true, fmt.Errorf("its buffers need more than the limit of %d MiB: lower its -q or -s, or raise --perftest-memory", limit>>20)
	}
	for other := range t.seats {
		if other.memory > 0 && other.idle() {
			other.end(errEvicted)
			break
		}
	}
	return false, fmt.Errorf("other clients are using the limit of %d MiB: try again later, or raise --perftest-memory", limit>>20)
}
