package verbs

import (
	"context"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/rdma"
)

// HeaderRoom is the bytes that a UD receive gives to the IP header, ahead of the data.
const HeaderRoom = rdma.GRHSize

// MulticastQP is the queue pair number of every multicast group.
const MulticastQP = uint32(bth.MulticastQPN)

// Sender returns the source address in the buffer of a UD receive that has completed.
func Sender(buffer []byte) netip.Addr {
	if len(buffer) < HeaderRoom {
		return netip.Addr{}
	}
	if buffer[0]>>4 == 6 {
		return netip.AddrFrom16([16]byte(buffer[8:]))
	}
	return netip.AddrFrom4([4]byte(buffer[32:])) // an IPv4 header takes the second half
}

// Destination is where a UD request goes.
type Destination struct {
	Host *AddressHandle
	QP   uint32
	// QKey is the receiver's. Zero is DefaultQKey.
	QKey uint32
}

// AddressHandle is the way to a host or a multicast group.
type AddressHandle struct{ handle *rdma.AddressHandle }

// NewAddressHandle finds the way, which may mean waiting a few seconds for the neighbour.
func (pd *Domain) NewAddressHandle(ctx context.Context, to netip.Addr) (*AddressHandle, error) {
	handle, err := pd.domain.CreateAddressHandle(ctx, rdma.Address{Destination: to})
	if err != nil {
		return nil, err
	}
	return &AddressHandle{handle}, nil
}

// Close ends the handle. A request that still names it fails.
func (h *AddressHandle) Close() error { return h.handle.Close() }

// Join has a UD queue pair receive a multicast group's datagrams.
func (q *QP) Join(group netip.Addr) error { return q.qp.Join(group) }

// Leave undoes Join.
func (q *QP) Leave(group netip.Addr) error { return q.qp.Leave(group) }
