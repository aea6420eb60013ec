package link

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
)

// packetLink is a Link over AF_PACKET, with a socket each way. The kernel's own stack sees every frame
// too, and drops ours at the port lock.
type packetLink struct {
	*base
	packetSender
	packetReceiver
}

func openPacket(base *base, wire netInterface, receiveBuffer int) (Link, error) {
	l := &packetLink{base: base}
	base.info.MaxFrame = MaxFrame
	if kernelHasTrains() {
		base.info.MaxTrain, base.info.MaxTrainPackets = maxTrain, maxTrainPackets
	}
	if err := l.packetSender.open(wire, max(MaxFrame, base.info.MaxTrain)); err != nil {
		return nil, err
	}
	if err := l.packetReceiver.open(wire, base.lock, receiveBuffer); err != nil {
		unix.Close(l.packetSender.fd)
		return nil, err
	}
	base.poller.watch(l.packetReceiver.fd)
	return l, nil
}

// openPacketSocket returns a socket that hears nothing until it is bound, once setUp has succeeded on it.
func openPacketSocket(setUp func(fd int) error) (int, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EPERM) {
		return -1, fmt.Errorf("open a packet socket: %w (grant CAP_NET_RAW)", err)
	} else if err != nil {
		return -1, fmt.Errorf("open a packet socket: %w", err)
	}
	if err = unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VNET_HDR, 1); err == nil {
		err = setUp(fd)
	}
	if err != nil {
		unix.Close(fd)
		return -1, fmt.Errorf("set up a packet socket: %w", err)
	}
	return fd, nil
}

// growBuffer asks for a socket buffer past the system's limit, which takes CAP_NET_ADMIN, and else up to it.
func growBuffer(fd, forced, limited, size int) error {
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, forced, size) == nil {
		return nil
	}
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, limited, size)
}

func (l *packetLink) Wait(deadline clock.Instant) {
	l.release()
	l.recycler.sweep()
	l.poller.wait(deadline)
}

func (l *packetLink) Drops() Drops {
	if !l.closed {
		l.collectOverflow()
	}
	return Drops{RxOverflow: l.overflow.Load(), RxOversize: l.oversize.Load(), TxRefused: l.refused.Load()}
}

func (l *packetLink) Close() error {
	if l.closed {
		return nil
	}
	defer l.close()
	return errors.Join(unix.Close(l.packetSender.fd), unix.Munmap(l.ring), unix.Close(l.packetReceiver.fd))
}
