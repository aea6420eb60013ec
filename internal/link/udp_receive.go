package link

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/frame"
)

const (
	udpReceiveBatch = 64
	// headroom takes the headers that are made up, and starts the bytes after a BTH on a cache line.
	headroom = 2*cacheLine - bth.Size
	// datagramOverhead is about what the kernel charges a socket for a datagram, beside its bytes.
	datagramOverhead = 1024
)

// udpReceiver reads a batch with one call. Any datagram may be a train, so each has room for one.
type udpReceiver struct {
	receiveFD int
	rooms     []byte
	messages  [udpReceiveBatch]message
	vectors   [udpReceiveBatch]unix.Iovec
	envelopes [udpReceiveBatch]envelope
	// lastSize is that of the last datagram, and so likely that of the next.
	lastSize int

	dropped            uint32 // the kernel's count, which wraps
	overflow, oversize uint64
}

func (r *udpReceiver) open(fd int) {
	r.receiveFD, r.rooms = fd, make([]byte, udpReceiveBatch*trainRoom)
	for i := range r.messages {
		r.vectors[i].Base = &r.rooms[i*trainRoom+headroom]
		r.vectors[i].SetLen(trainRoom - headroom)
		e := &r.envelopes[i]
		r.messages[i].header = unix.Msghdr{Iov: &r.vectors[i], Iovlen: 1, Name: &e.name[0], Control: &e.controlBytes()[0]}
		r.rearm(i)
	}
}

// rearm undoes what the kernel has written over a message's limits.
func (r *udpReceiver) rearm(i int) {
	header, e := &r.messages[i].header, &r.envelopes[i]
	header.Namelen = uint32(len(e.name))
	header.SetControllen(len(e.controlBytes()))
}

func (r *udpReceiver) Receive(frames []Frame) (n int) {
	batch := min(len(frames), udpReceiveBatch, max(trainsPerBatch, trainsPerBatch*trainRoom/(r.lastSize+1)))
	count, _, errno := unix.RawSyscall6(unix.SYS_RECVMMSG, uintptr(r.receiveFD), uintptr(unsafe.Pointer(&r.messages[0])),
		uintptr(batch), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0
	}
	for i := range int(count) {
		if f, ok := r.frame(i); ok {
			frames[n] = f
			n++
		} else {
			r.oversize++
		}
		r.rearm(i)
	}
	return n
}

// frame puts headers before a datagram. The MAC addresses and the IPv4 ID are zero, and DF is set.
func (r *udpReceiver) frame(i int) (_ Frame, fits bool) {
	m, e := &r.messages[i], &r.envelopes[i]
	fields := frame.Fields{DestinationPort: bth.Port, SourcePort: binary.BigEndian.Uint16(e.name[2:])}
	if m.header.Namelen == unix.SizeofSockaddrInet4 {
		fields.Source = netip.AddrFrom4([4]byte(e.name[4:]))
	} else {
		fields.Source = netip.AddrFrom16([16]byte(e.name[8:])).Unmap()
	}
	stride := readControl(e.controlBytes()[:m.header.Controllen], &fields)
	var scratch [frame.MaxHeaders]byte
	headers, size := fields.Encode(&scratch), int(m.length)
	r.lastSize = size
	longest := size
	if stride > 0 {
		longest = stride
	}
	if len(headers)+longest > MaxFrame || m.header.Flags&unix.MSG_TRUNC != 0 {
		return Frame{}, false
	}
	headers.Network().Complete(size, 0)
	end := i*trainRoom + headroom + size
	data := r.rooms[end-size-len(headers) : end : end]
	copy(data, headers)
	return Frame{Data: data, Stride: stride}, true
}

// readControl fills in what the kernel's control messages tell, and returns a train's stride.
func readControl(control []byte, fields *frame.Fields) (stride int) {
	type kind struct{ level, name int32 }
	for len(control) >= unix.SizeofCmsghdr {
		header := (*unix.Cmsghdr)(unsafe.Pointer(&control[0]))
		value := control[unix.CmsgLen(0):header.Len]
		switch (kind{header.Level, header.Type}) {
		case kind{unix.IPPROTO_UDP, unix.UDP_GRO}:
			stride = int(binary.NativeEndian.Uint32(value))
		case kind{unix.IPPROTO_IP, unix.IP_PKTINFO}:
			fields.Destination = netip.AddrFrom4([4]byte(value[8:]))
		case kind{unix.IPPROTO_IPV6, unix.IPV6_2292PKTINFO}:
			fields.Destination = netip.AddrFrom16([16]byte(value))
		case kind{unix.IPPROTO_IP, unix.IP_TOS}:
			fields.TrafficClass = value[0]
		case kind{unix.IPPROTO_IPV6, ipv6FlowInfo}:
			word := binary.BigEndian.Uint32(value)
			fields.TrafficClass, fields.FlowLabel = uint8(word>>20), word&(1<<20-1)
		case kind{unix.IPPROTO_IP, unix.IP_TTL}, kind{unix.IPPROTO_IPV6, unix.IPV6_HOPLIMIT}:
			fields.HopLimit = uint8(binary.NativeEndian.Uint32(value))
		}
		control = control[min(unix.CmsgSpace(len(value)), len(control)):]
	}
	return stride
}

// Backlog turns the socket's bytes into datagrams like the last.
func (r *udpReceiver) Backlog() (waiting, capacity int) {
	memory, each := socketMemory(r.receiveFD), r.lastSize+datagramOverhead
	capacity = max(1, int(memory[unix.SK_MEMINFO_RCVBUF])/each)
	return min(int(memory[unix.SK_MEMINFO_RMEM_ALLOC])/each, capacity), capacity
}
