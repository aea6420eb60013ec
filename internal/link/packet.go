package link

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/link/mode"
)

// packetBackend is AF_PACKET, with a socket each way. The kernel's own stack sees every frame too, and drops
// ours at the port lock.
type packetBackend struct {
	packetSender
	packetReceiver
}

func openPacket(iface mode.Interface, lock *portLock, receiveBuffer int) (*packetBackend, error) {
	b := &packetBackend{}
	longest := MaxFrame
	if iface.Kernel.SendsTrains() {
		longest = maxTrain
	}
	if err := b.packetSender.open(iface, longest); err != nil {
		return nil, err
	}
	if err := b.packetReceiver.open(iface.Index, lock, receiveBuffer); err != nil {
		unix.Close(b.sendFD)
		return nil, err
	}
	return b, nil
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

func (b *packetBackend) describe(info *Info) {
	info.MaxFrame = MaxFrame
	if b.longest > MaxFrame {
		info.MaxTrain, info.MaxTrainPackets = maxTrain, maxTrainPackets
	}
}

func (b *packetBackend) prepareToSleep(watched []unix.PollFd) (_ []unix.PollFd, idle bool) {
	b.release()
	b.recycler.sweep()
	b.affinity.releaseIfDrained()
	return append(watched, unix.PollFd{Fd: int32(b.receiveFD), Events: unix.POLLIN}), true
}

func (b *packetBackend) drops() drop.Link {
	// Reading resets the kernel's count.
	if stats, err := unix.GetsockoptTpacketStats(b.receiveFD, unix.SOL_PACKET, unix.PACKET_STATISTICS); err == nil {
		b.overflow.Add(uint64(stats.Drops))
	}
	return drop.Link{RxOverflow: b.overflow.Load(), RxOversize: b.oversize.Load(), TxRefused: b.refused.Load()}
}

func (b *packetBackend) close() error {
	return errors.Join(unix.Close(b.sendFD), unix.Munmap(b.ring), unix.Close(b.receiveFD))
}
