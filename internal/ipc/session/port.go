package session

import (
	"encoding/json"
	"net/netip"
	"slices"
	"sync"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
)

// gidTable gives each address an index that stays while the address does, since programs keep indexes.
type gidTable struct {
	mutex   sync.Mutex
	entries [protocol.MaxGIDs]netip.Prefix
}

// update puts new IPv4 addresses first and link-local ones last, so that index 0 is the likeliest to work.
func (t *gidTable) update(addresses []netip.Prefix) [protocol.MaxGIDs]netip.Prefix {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	for i, entry := range t.entries {
		if !slices.Contains(addresses, entry) {
			t.entries[i] = netip.Prefix{}
		}
	}
	rank := func(p netip.Prefix) int {
		if p.Addr().IsLinkLocalUnicast() {
			return 1000
		}
		return p.Addr().BitLen()
	}
	slices.SortStableFunc(addresses, func(a, b netip.Prefix) int { return rank(a) - rank(b) })
	for _, address := range addresses {
		if free := slices.Index(t.entries[:], netip.Prefix{}); free >= 0 && !slices.Contains(t.entries[:], address) {
			t.entries[free] = address
		}
	}
	return t.entries
}

// Port returns the interface's state as clients see it.
func (v *Service) Port() protocol.Port {
	port := v.device.Port()
	reply := protocol.Port{MAC: port.MAC, Up: port.Up, LinkMTU: uint32(port.MTU), PathMTU: uint32(v.device.MTU())}
	copy(reply.Name[:len(reply.Name)-1], port.Name)
	for i, entry := range v.gids.update(port.Addresses) {
		if entry.IsValid() {
			reply.GIDs[i], reply.PrefixBits[i] = protocol.GIDOf(entry.Addr()), uint8(entry.Bits())
		}
	}
	return reply
}

func (s *Session) port(None) (protocol.Port, error) { return s.service.Port(), nil }

func (s *Session) resolve(r protocol.Address) (protocol.Hop, error) {
	hop, err := s.service.device.Resolve(s.ctx, r.Unpack())
	return protocol.HopOf(hop), err
}

func (s *Session) status(None) ([]byte, error) {
	status, err := s.service.device.Status()
	if err != nil {
		return nil, err
	}
	status.QPs = slices.DeleteFunc(status.QPs, func(q rdma.QPStatus) bool {
		return s.byKind[protocol.KindQP][uint32(q.QPN)] == nil
	})
	return json.Marshal(status)
}

func (s *Session) createHandle(r protocol.CreateHandle) (reply protocol.Object, err error) {
	pd, err := s.domainWithRoom(r.Domain, protocol.KindHandle)
	if err != nil {
		return reply, err
	}
	h, err := pd.CreateAddressHandle(s.ctx, r.Address.Unpack())
	if err != nil {
		return reply, err
	}
	return s.keep(protocol.KindHandle, h.Number, h), nil
}
