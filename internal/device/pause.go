package device

import (
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// SetPaused keeps the engine from the memory of some of the tenant's domains, or lets it go on. Meanwhile their
// queue pairs wait as they do for mr.ErrNotReady.
func (t *Tenant) SetPaused(domains []*Domain, paused bool) error {
	return t.device.do(func() error {
		t.device.nic.Engine.Keys.Flush()
		for _, pd := range domains {
			pd.domain.Paused = paused
		}
		if !paused {
			t.bell.Visit(0, queue.Slots, t.device.nic.Review)
		}
		return nil
	})
}

// Rebase puts backings in the place of regions' mapped memory, which the engine then touches no more.
func (d *Device) Rebase(backings map[*rdma.Region]mr.Backing) error {
	inner := make(map[*mr.Region]mr.Backing, len(backings))
	for r, backing := range backings {
		inner[r.Closer.(region).Region] = backing
	}
	return d.do(func() error { d.nic.Engine.Keys.Rebase(inner); return nil })
}

// CountUnshared changes the status's count of regions that are reached by system calls.
func (d *Device) CountUnshared(change int) { d.unshared.Add(int64(change)) }
