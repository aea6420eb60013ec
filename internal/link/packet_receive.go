package link

import (
	"encoding/binary"
	"errors"
	"sort"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// packetReceiveBuffer is the socket buffer to ask for; trains wait there.
	packetReceiveBuffer = 16 << 20
	// usefulReceiveBuffer is the least that is worth leaving trains in.
	usefulReceiveBuffer = 4 << 20

	ringBlock = 1 << 20
	// slotOverhead is room for what the kernel puts before a frame in a ring slot.
	slotOverhead = 128
	// trainRoom holds the longest train that the kernel merges, with its headers.
	trainRoom = 1<<16 + 2*slotOverhead
	// trainsPerBatch keeps the trains of a batch in the cache until they are read.
	trainsPerBatch = 4
)

// packetReceiver reads a mapped ring, so that single packets and an idle wire cost no system call. A
// train is too long for a slot: the kernel marks its place in the ring and leaves it in the socket
// buffer, and we copy it from there on our own core.
type packetReceiver struct {
	receiveFD          int
	ring               []byte
	slots              [][]byte
	next, lent         int // the lent slots are those just before next
	trains             []byte
	recycler           recycler
	overflow, oversize atomic.Uint64
}

func (r *packetReceiver) open(index int, lock *portLock, buffer int) (err error) {
	r.trains = make([]byte, recordLead+trainsPerBatch*trainRoom)[recordLead:]
	r.receiveFD, err = openPacketSocket(func(fd int) error {
		err := errors.Join(
			attachFilter(fd, roceFilter()),
			growBuffer(fd, unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, buffer),
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V2),
			unix.SetsockoptInt(fd, unix.SOL_PACKET, unix.PACKET_COPY_THRESH, 1))
		if err != nil {
			return err
		}
		if err := r.mapRing(fd); err != nil {
			return err
		}
		// Only a socket for every protocol sees frames before the kernel forgets their VLAN tags.
		everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: index})
		if err == nil && len(r.slots[0]) < trainRoom {
			err = r.recycler.open(lock, buffer)
		}
		if err != nil {
			return errors.Join(err, unix.Munmap(r.ring))
		}
		return nil
	})
	return err
}

func (r *packetReceiver) mapRing(fd int) error {
	buffer, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
	if err != nil {
		return err
	}
	slotSize, blocks := slotOverhead+MaxFrame, 32
	if buffer < usefulReceiveBuffer {
		// net.core.rmem_max allows only a few trains. No limit applies to the ring, so they go there.
		slotSize, blocks = trainRoom, 64
	}
	perBlock := ringBlock / slotSize
	request := unix.TpacketReq{Block_size: ringBlock, Block_nr: uint32(blocks), Frame_size: uint32(slotSize), Frame_nr: uint32(blocks * perBlock)}
	if err := unix.SetsockoptTpacketReq(fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &request); err != nil {
		return err
	}
	if r.ring, err = unix.Mmap(fd, 0, blocks*ringBlock, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	r.slots = make([][]byte, request.Frame_nr)
	for i := range r.slots {
		r.slots[i] = r.ring[i/perBlock*ringBlock+i%perBlock*slotSize:][:slotSize]
	}
	return nil
}

func slotHeader(slot []byte) *unix.Tpacket2Hdr { return (*unix.Tpacket2Hdr)(unsafe.Pointer(&slot[0])) }

func (r *packetReceiver) release() {
	r.recycler.releaseRead()
	for ; r.lent > 0; r.lent-- {
		index := r.next - r.lent
		if index < 0 {
			index += len(r.slots)
		}
		atomic.StoreUint32(&slotHeader(r.slots[index]).Status, unix.TP_STATUS_KERNEL)
	}
}

func (r *packetReceiver) Receive(frames []Frame) (n int) {
	r.release()
	for trains := r.trains; n < len(frames) && len(trains) > 0 && r.lent < len(r.slots); {
		slot := r.slots[r.next]
		header := slotHeader(slot)
		status := atomic.LoadUint32(&header.Status)
		if status&unix.TP_STATUS_USER == 0 {
			break
		}
		r.lent++
		r.next++
		if r.next == len(r.slots) {
			r.next = 0
		}
		record := slot[header.Mac-offloadHeaderSize:][:offloadHeaderSize+header.Snaplen]
		stride, size := offloadHeader(record).stride(), int(header.Len)
		if status&unix.TP_STATUS_COPY != 0 {
			record, trains = r.readQueued(trains[:trainRoom]), trains[trainRoom:]
		}
		switch {
		case stride == 0 && size > MaxFrame, offloadHeaderSize+size > trainRoom:
			r.oversize.Add(1)
		case len(record) < offloadHeaderSize+size: // the socket buffer was full
			r.overflow.Add(1)
		default:
			frames[n] = Frame{Data: record[offloadHeaderSize:][:size:size], Stride: stride}
			if status&unix.TP_STATUS_VLAN_VALID != 0 {
				frames[n].Tag = header.Vlan_tci
			}
			n++
		}
	}
	return n
}

// Backlog searches for the first empty slot: the kernel fills them in order, and shows no index.
func (r *packetReceiver) Backlog() (waiting, capacity int) {
	capacity = len(r.slots)
	return sort.Search(capacity-r.lent, func(ahead int) bool {
		header := slotHeader(r.slots[(r.next+ahead)%capacity])
		return atomic.LoadUint32(&header.Status)&unix.TP_STATUS_USER == 0
	}), capacity
}

// readQueued takes the oldest frame from the socket buffer.
func (r *packetReceiver) readQueued(room []byte) []byte {
	for {
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(r.receiveFD), uintptr(unsafe.Pointer(&room[0])),
			uintptr(len(room)), unix.MSG_DONTWAIT, 0, 0)
		if errno == 0 {
			r.recycler.noteRead(room[offloadHeaderSize:])
			return room[:n]
		}
		if errno != unix.ENETDOWN { // that one is reported once, ahead of the frame
			return nil
		}
	}
}
