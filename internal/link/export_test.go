package link

import "github.com/roced/roced/internal/afxdp"

// OpenGeneric opens the mode that Open never comes to on veth.
func OpenGeneric(name string) (Link, error) {
	return openFirst(Config{Interface: name}, []choice{{"xdp", afxdp.Generic}})
}

// OpenPacketUnprivileged opens a packet link with the socket buffer that a stock net.core.rmem_max allows.
func OpenPacketUnprivileged(name string) (Link, error) {
	wire, err := findInterface(name)
	if err != nil {
		return nil, err
	}
	base, err := openBase(wire)
	if err != nil {
		return nil, err
	}
	base.info.Queues = wire.queues
	return openPacket(base, wire, 212992)
}
