package client

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// Port returns the interface's state. With the daemon gone it is down and has no addresses.
func (d *Device) Port() route.Port {
	var reply protocol.Port
	_ = d.Call(protocol.CallPort, nil, &reply)
	port := route.Port{Name: unix.ByteSliceToString(reply.Name[:]), MAC: reply.MAC, MTU: int(reply.LinkMTU), Up: reply.Up}
	for i, gid := range reply.GIDs {
		if address := gid.Addr(); address.IsValid() {
			port.Addresses = append(port.Addresses, netip.PrefixFrom(address, int(reply.PrefixBits[i])))
		}
	}
	return port
}

// MTU returns the largest path MTU that a queue pair may use now, or zero with the daemon gone.
func (d *Device) MTU() bth.MTU {
	var reply protocol.Port
	_ = d.Call(protocol.CallPort, nil, &reply)
	return bth.MTU(reply.PathMTU)
}

// RandomPSN returns a first PSN that nobody can guess.
func (*Device) RandomPSN() bth.PSN {
	var b [4]byte
	_, _ = rand.Read(b[:]) // never fails
	return bth.PSN(binary.NativeEndian.Uint32(b[:])) & bth.MaxPSN
}

// Resolve finds the way to an address. If ctx ends first, the session's next call waits for the lookup.
func (d *Device) Resolve(ctx context.Context, address rdma.Address) (route.Hop, error) {
	if address.Tag != 0 || address.Port != 0 && address.Port != bth.Port {
		return route.Hop{}, errors.New("a client of the daemon chooses neither the VLAN tag nor the UDP port")
	}
	var hop protocol.Hop
	result := make(chan error, 1)
	go func() { result <- d.Call(protocol.CallResolve, protocol.AddressOf(address), &hop) }()
	select {
	case err := <-result:
		return hop.Unpack(), err
	case <-ctx.Done():
		return route.Hop{}, context.Cause(ctx)
	}
}

// Status returns the device's state and counters, and this session's queue pairs.
func (d *Device) Status() (status rdma.Status, err error) {
	var text []byte
	if err = d.Call(protocol.CallStatus, nil, &text); err == nil {
		err = json.Unmarshal(text, &status)
	}
	return status, err
}
