package link

import (
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/frame"
	"github.com/roced/roced/internal/link/mode"
)

// packetSender's frames go through the qdisc, which shapes them and cuts up the trains that the NIC cannot.
type packetSender struct {
	sendQueue
	affinity sendAffinity
}

func (s *packetSender) open(iface mode.Interface, longest int) error {
	fd, err := openPacketSocket(func(fd int) error {
		if err := growBuffer(fd, unix.SO_SNDBUFFORCE, unix.SO_SNDBUF, sendBuffer); err != nil {
			return err
		}
		return unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: iface.Index})
	})
	s.sendQueue.open(fd, longest)
	s.affinity = sendAffinity{socket: s.sendFD, needed: mayPickQueueByCPU(iface)}
	return err
}

func (s *packetSender) Commit(size, header, stride int) {
	record := s.record(size)
	if stride > 0 && size-header > stride {
		offloadHeader(record).describeTrain(size, header, stride)
		frame.Headers(record[offloadHeaderSize:][:header]).Network().SeedUDPChecksum()
	} else {
		offloadHeader(record).describeSingle(size)
	}
	s.enqueue(record, record)
}

func (s *packetSender) Flush() bool {
	if s.sent < s.queued && s.affinity.needed && !s.affinity.hold() {
		return true
	}
	return s.sendQueue.Flush()
}
