package link

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/clock"
)

const (
	etherTypeOffset = 12
	ethernetHeader  = 14
	tagSize         = 4
)

// xdpLink is a Link over AF_XDP. It has no trains.
type xdpLink struct {
	*base
	device *afxdp.Device
}

func openXDP(base *base, wire netInterface, mode afxdp.Mode, busyPoll bool) (Link, error) {
	device, err := afxdp.Open(afxdp.Config{
		Index: wire.index, MTU: wire.mtu, Queues: wire.queues, Mode: mode, Port: rocePort, MaxFrame: MaxFrame,
		BusyPoll: busyPoll,
	})
	if err != nil {
		return nil, err
	}
	base.info.MaxFrame = device.MaxFrame()
	base.poller.watch(device.Descriptors()...)
	return &xdpLink{base, device}, nil
}

func (l *xdpLink) Reserve(size int) []byte { return l.device.Reserve(size) }

func (l *xdpLink) Commit(size, _, _ int) { l.device.Commit(size) }

func (l *xdpLink) Flush() bool { return l.device.Flush() }

func (l *xdpLink) Receive(frames []Frame) int {
	if !l.device.Release() {
		return 0
	}
	for n := range frames {
		data := l.device.Next()
		if data == nil {
			return n
		}
		frames[n] = untag(data)
	}
	return len(frames)
}

// untag moves a tag out of the frame, as the kernel does for the packet backend. The XDP program has
// checked the length.
func untag(data []byte) Frame {
	if binary.BigEndian.Uint16(data[etherTypeOffset:]) != unix.ETH_P_8021Q {
		return Frame{Data: data}
	}
	tag := binary.BigEndian.Uint16(data[ethernetHeader:])
	copy(data[tagSize:], data[:etherTypeOffset])
	return Frame{Data: data[tagSize:], Tag: tag}
}

func (l *xdpLink) Wait(deadline clock.Instant) {
	if !l.device.Release() {
		l.poller.wait(deadline)
	}
}

func (l *xdpLink) Claim(addresses []netip.Addr) error {
	if l.closed {
		return errClosed
	}
	if err := l.device.Claim(addresses); err != nil {
		return err
	}
	return l.base.Claim(addresses)
}

func (l *xdpLink) Drops() Drops { return Drops(l.device.Stats()) }

func (l *xdpLink) Close() error {
	if l.closed {
		return nil
	}
	defer l.close()
	return l.device.Close()
}
