package connmgr

import (
	"errors"
	"net/netip"

	"github.com/roced/roced/internal/bth"
)

const (
	// MaxRemembered is how many remote queue pairs a worker knows the acknowledged PSNs of.
	MaxRemembered = 64
	// duplicateRange is how far behind its expected PSN a responder takes packets for duplicates.
	duplicateRange = 1 << 23
)

var errReusedPSNs = errors.New("the start is possibly duplicate: the peer has acknowledged these PSNs before, and " +
	"discards them unless its QP was reset; send QP information with the PSN that it expects")

type remoteQP struct {
	address netip.Addr
	qpn     bth.QPN
}

// acknowledged is the latest run of PSNs that a remote queue pair has acknowledged.
type acknowledged struct {
	remote remoteQP
	end    bth.PSN // one past the last
	count  uint64
}

// history has the most recently used run last.
type history []*acknowledged

func (h *history) of(remote remoteQP) *acknowledged {
	found, kept := &acknowledged{remote: remote}, (*h)[:0]
	for _, a := range *h {
		if a.remote == remote {
			found = a
		} else {
			kept = append(kept, a)
		}
	}
	kept = append(kept, found)
	*h = kept[max(0, len(kept)-MaxRemembered):]
	return found
}

func (a *acknowledged) overlaps(first bth.PSN, packets uint64) bool {
	behind := uint64(a.end.Since(first))
	return a.count > 0 && behind > 0 && behind <= duplicateRange && behind < a.count+packets
}

func (a *acknowledged) add(first bth.PSN, packets uint64) {
	behind := uint64(a.end.Since(first))
	switch {
	case packets == 0:
	case behind > 0 && !a.overlaps(first, packets):
		a.end, a.count = first.Add(uint32(packets)), packets
	case packets > behind:
		a.end, a.count = first.Add(uint32(packets)), max(a.count, behind)+packets-behind
	default:
		a.count = max(a.count, behind)
	}
}
