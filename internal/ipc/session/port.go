package session

import (
	"encoding/json"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/route"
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

func (v *Service) portFile(path string) ([]byte, error) {
	s, err := v.device.Overview()
	if err != nil {
		return nil, err
	}
	text, ok := protocol.PortFiles(s.Up, &s.Counters)[path]
	if !ok {
		return nil, Refuse(unix.ENOENT, "the port has no file %q", path)
	}
	return []byte(text + "\n"), nil
}

// resolve answers at once with a socket, on which the lookup's own reply follows. No other call
// waits for a neighbour: it fails with EINPROGRESS, and the client comes here.
func (s *Session) resolve(r protocol.Address) (None, error) {
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	if err != nil {
		return None{}, err
	}
	s.attached = append(s.attached, theirs)
	s.lookups.Go(func() error { // waits if maxLookups are under way
		defer ours.Close()
		hop, err := s.service.device.Resolve(s.ctx, r.Unpack())
		return answer(ours, protocol.Encode(protocol.Hop{
			Source: protocol.GIDOf(hop.Source), Destination: protocol.GIDOf(hop.Destination), SourceMAC: hop.SourceMAC, NextMAC: hop.NextMAC,
			MTU: uint32(hop.MTU), VLAN: hop.VLAN, Local: hop.Local,
		}), err)
	})
	return None{}, nil
}

func (s *Session) status(None) ([]byte, error) { return inJSON(s.tenant.Status()) }

func inJSON(status any, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return json.Marshal(status)
}

func (s *Session) createHandle(r protocol.CreateHandle) (reply protocol.Object, err error) {
	pd, err := s.domainWithRoom(r.Domain, protocol.KindHandle)
	if err != nil {
		return reply, err
	}
	h, err := pd.CreateAddressHandle(route.NoWait, r.Address.Unpack())
	if err != nil {
		return reply, err
	}
	return s.keep(protocol.KindHandle, h.Number, h), nil
}
