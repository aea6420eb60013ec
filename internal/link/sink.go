package link

import (
	"net/netip"
	"slices"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/bth"
)

// openSink follows the opening of the packet backend, which works without one: the port lock then drops the frames.
func (l *interfaceLink) openSink() {
	sink, err := afxdp.OpenSink(l.iface.Index, bth.Port)
	l.steering.Lock()
	defer l.steering.Unlock()
	if err == nil {
		l.sink, err = sink, sink.Claim(l.unicast)
	}
	if err != nil {
		l.config.Log.Info("RoCE frames also go through the host's IP stack, which costs some speed", zap.Error(err),
			zap.String("remedy", "Linux 6.6, and CAP_BPF and CAP_NET_ADMIN outside any user namespace"))
	}
}

// claimForSink needs the steering mutex. A group's frames go on, since a macvlan on the interface may have joined it too.
func (l *interfaceLink) claimForSink(addresses []netip.Addr) error {
	l.unicast = slices.DeleteFunc(slices.Clone(addresses), netip.Addr.IsMulticast)
	if l.sink == nil {
		return nil
	}
	// The sink may miss frames, but must take none for an address that has gone.
	return l.sink.Claim(l.unicast[:min(len(l.unicast), afxdp.MaxAddresses)])
}
