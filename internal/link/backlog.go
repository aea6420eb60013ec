package link

import (
	"sort"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

func (l *xdpLink) Backlog() (waiting, capacity int) { return l.device.Backlog() }

// Backlog searches for the first empty slot: the kernel fills them in order, and shows no index.
func (r *packetReceiver) Backlog() (waiting, capacity int) {
	capacity = len(r.slots)
	return sort.Search(capacity-r.lent, func(ahead int) bool {
		header := slotHeader(r.slots[(r.next+ahead)%capacity])
		return atomic.LoadUint32(&header.Status)&unix.TP_STATUS_USER == 0
	}), capacity
}
