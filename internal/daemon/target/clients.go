package target

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/perftest"
)

// Bounds on a Target.
const (
	// MaxClients is how many connections it holds.
	MaxClients = 256
	// MinCharge is the least that a queue pair counts against the memory limit, which so bounds them too.
	MinCharge = 1 << 20
	// EvictableAfter is how long a client keeps memory that another needs, without a message or a packet.
	EvictableAfter = 2 * perftest.ProgressInterval
)

var (
	errFull       = fmt.Errorf("the target holds its limit of %d clients", MaxClients)
	errEvicted    = errors.New("it was idle, and another client needed its place")
	errNotAllowed = errors.New("it is not allowed: without --allow only the interface's subnets are, and with it only those listed")
)

// client is one connection to a Target.
type client struct {
	target        *Target
	remote, local netip.Addr
	ctx           context.Context
	end           context.CancelCauseFunc

	// Under the target's mutex.
	memory   uint64
	activeAt time.Time
}

// add returns nil, having counted and logged why, for a client that is turned away.
func (t *Target) add(remote, local netip.Addr) *client {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.counters.Connections++
	refusal, counter := errNotAllowed, &t.counters.NotAllowed
	if t.admits(remote, local) {
		if len(t.clients) < MaxClients || t.evictOne() {
			c := &client{target: t, remote: remote, local: local, activeAt: time.Now()}
			c.ctx, c.end = context.WithCancelCause(context.Background())
			t.clients[c] = true
			return c
		}
		refusal, counter = errFull, &t.counters.Failed
	}
	*counter++
	t.log.Warn("perftest client refused", zap.Stringer("client", remote), zap.Error(refusal))
	return nil
}

// evictOne picks on the host with the most waiting connections, since ib_write_bw itself says nothing
// for its first second.
func (t *Target) evictOne() bool {
	waiting := map[netip.Addr]int{}
	var victim *client
	for c := range t.clients {
		if c.memory == 0 || c.idle() {
			waiting[c.remote]++
		}
	}
	for c := range t.clients {
		if c.memory != 0 && !c.idle() {
			continue
		}
		if victim == nil || waiting[c.remote] > waiting[victim.remote] ||
			waiting[c.remote] == waiting[victim.remote] && c.activeAt.Before(victim.activeAt) {
			victim = c
		}
	}
	if victim != nil {
		victim.end(errEvicted)
		delete(t.clients, victim)
	}
	return victim != nil
}

func (t *Target) remove(c *client, outcome error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	c.end(nil)
	delete(t.clients, c)
	t.memory -= c.memory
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

func (c *client) idle() bool { return time.Since(c.activeAt) > EvictableAfter }

// MarkActive puts eviction off.
func (c *client) MarkActive() {
	c.target.mutex.Lock()
	defer c.target.mutex.Unlock()
	c.activeAt = time.Now()
}

// CheckGID refuses a queue pair on a host that may not use the target.
func (c *client) CheckGID(gid, local netip.Addr) error {
	c.target.mutex.Lock()
	defer c.target.mutex.Unlock()
	if gid != c.remote && !c.target.admits(gid, local) {
		return fmt.Errorf("its GID is %v, and %w", gid, errNotAllowed)
	}
	return nil
}

// Reserve takes memory from the limit. It waits for long enough that any client who is idle now gives way.
func (c *client) Reserve(size uint64) error {
	size = max(size, MinCharge)
	for deadline := time.Now().Add(EvictableAfter + time.Second); ; {
		hopeless, err := c.tryReserve(size)
		if err == nil || hopeless || time.Now().After(deadline) {
			return err
		}
		select {
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (c *client) tryReserve(size uint64) (hopeless bool, err error) {
	t := c.target
	t.mutex.Lock()
	defer t.mutex.Unlock()
	c.activeAt = time.Now()
	limit := t.config.Memory
	if t.memory+size <= limit {
		t.memory, c.memory = t.memory+size, c.memory+size
		return false, nil
	}
	if c.memory+size > limit {
		return true, fmt.Errorf("its buffers need more than the limit of %d MiB: lower its -q or -c, or raise --perftest-memory", limit>>20)
	}
	for other := range t.clients {
		if other.memory > 0 && other.idle() {
			other.end(errEvicted)
			break
		}
	}
	return false, fmt.Errorf("other clients are using the limit of %d MiB: try again later, or raise --perftest-memory", limit>>20)
}
