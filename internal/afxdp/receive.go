package afxdp

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// spareFrames is how many frames in scattered chunks one batch can hold.
const spareFrames = 32

// queue is the reader's place in one socket's rings.
type queue struct {
	*socket
	released, next, arrived uint32 // receive ring indices: released <= next <= arrived
}

// receiver reads the queues in turn.
type receiver struct {
	queues   []queue
	current  int
	unread   int // queues that this batch has not emptied
	longest  int
	spare    []byte // its length is what this batch has used
	oversize atomic.Uint64
}

func (r *receiver) init(sockets []*socket, longest int) {
	for _, s := range sockets {
		r.queues = append(r.queues, queue{socket: s})
	}
	r.longest, r.spare = longest, make([]byte, 0, spareFrames*longest)
}

// Release takes back every frame that Next has lent, and starts a new batch. It reports whether
// frames are waiting.
func (r *receiver) Release() (waiting bool) {
	for i := range r.queues {
		q := &r.queues[i]
		q.refill()
		q.arrived = q.rx.producer.Load()
		if q.arrived != q.next {
			waiting = true
		} else if q.busyPoll || q.fill.needsWakeup() {
			_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(q.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
		}
	}
	// Moving on keeps a busy queue from starving the others.
	r.advance()
	r.unread, r.spare = len(r.queues), r.spare[:0]
	return waiting
}

func (r *receiver) advance() {
	if r.current++; r.current == len(r.queues) {
		r.current = 0
	}
}

func (q *queue) refill() {
	if q.released == q.next {
		return
	}
	// The fill ring started full, so its producer runs exactly one lap ahead of the receive ring's consumer.
	for ; q.released != q.next; q.released++ {
		*q.fill.at(q.released) = q.rx.at(q.released).Addr &^ (chunkSize - 1)
	}
	q.rx.consumer.Store(q.released)
	q.fill.producer.Store(q.released + uint32(q.chunks))
}

// Next lends the batch's next frame, in one piece, or returns nil at the end of the batch.
func (r *receiver) Next() []byte {
	for r.unread > 0 && len(r.spare)+r.longest <= cap(r.spare) {
		q := &r.queues[r.current]
		parts, size := q.measure()
		if parts == 0 {
			r.unread--
			r.advance()
			continue
		}
		first := q.next
		q.next += parts
		if size <= r.longest {
			return r.join(q, first, size)
		}
		r.oversize.Add(1)
	}
	return nil
}

// measure returns the chunks and bytes of the next frame, or zeros if it has not all arrived.
func (q *queue) measure() (parts uint32, size int) {
	for index := q.next; index != q.arrived; index++ {
		part := q.rx.at(index)
		size += int(part.Len)
		if part.Options&unix.XDP_PKT_CONTD == 0 {
			return index - q.next + 1, size
		}
	}
	return 0, 0
}

// join makes one piece of the frame in the descriptors from first to q.next. Chunks are refilled in
// order, so a frame nearly always goes on in the next chunk, and only its short tail has to move back.
func (r *receiver) join(q *queue, first uint32, size int) []byte {
	head := q.rx.at(first)
	adjacent := true
	for index := first + 1; index != q.next; index++ {
		adjacent = adjacent && q.rx.at(index).Addr/chunkSize == head.Addr/chunkSize+uint64(index-first)
	}
	var frame []byte
	if adjacent {
		frame = q.umem[head.Addr:][:head.Len:size]
		first++
	} else {
		used := len(r.spare)
		r.spare = r.spare[:used+size]
		frame = r.spare[used : used : used+size]
	}
	for index := first; index != q.next; index++ {
		part := q.rx.at(index)
		frame = append(frame, q.umem[part.Addr:][:part.Len]...)
	}
	return frame
}
