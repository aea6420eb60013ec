package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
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

func checkAddress(address rdma.Address) error {
	if address.Tag != 0 || address.Port != 0 && address.Port != bth.Port {
		return errors.New("a client of the daemon chooses neither the VLAN tag nor the UDP port")
	}
	return nil
}

// Resolve finds the way to an address. The session's other calls go on meanwhile.
func (d *Device) Resolve(ctx context.Context, address rdma.Address) (route.Hop, error) {
	if err := checkAddress(address); err != nil {
		return route.Hop{}, err
	}
	files, err := d.CallWithFiles(protocol.CallResolve, protocol.AddressOf(address), nil, 1)
	if err != nil {
		return route.Hop{}, err
	}
	conn, err := protocol.ConnOf(files[0])
	if err != nil {
		return route.Hop{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	var hop protocol.Hop
	if _, err := readReply(conn, &hop, 0); err != nil {
		return route.Hop{}, cmp.Or(context.Cause(ctx), err)
	}
	return route.Hop{
		Source: hop.Source.Addr(), Destination: hop.Destination.Addr(), SourceMAC: hop.SourceMAC, NextMAC: hop.NextMAC,
		MTU: int(hop.MTU), VLAN: hop.VLAN, Local: hop.Local,
	}, nil
}

// callTowards makes a call that needs a neighbour's address, and waits for that if the daemon lacks it.
func (o *object) callTowards(ctx context.Context, address rdma.Address, call protocol.Call, request, reply any) error {
	if err := checkAddress(address); err != nil {
		return err
	}
	for {
		if err := o.call(call, request, reply); !errors.Is(err, unix.EINPROGRESS) {
			return err
		}
		if _, err := o.device.Resolve(ctx, address); err != nil {
			return err
		}
	}
}

// Status returns the device's state and counters, and this session's queue pairs.
func (d *Device) Status() (status rdma.Status, err error) {
	err = d.Call(protocol.CallStatus, nil, protocol.JSON{Into: &status})
	return status, err
}
