package afxdp

import (
	"encoding/binary"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/frame"
)

// spareFrames is how many frames in scattered chunks one batch can hold.
const spareFrames = 32

// queue is the reader's place in one socket's rings.
type queue struct {
	*Socket
	multiBuffer             bool
	released, next, arrived uint32 // receive ring indices: released <= next <= arrived
	filled                  uint32 // the fill ring's producer
	refilled                bool   // since the driver was last woken

	continued atomic.Uint64 // released descriptors that did not end a frame
	ledger    ledger
}

// newQueue gives the kernel every receive chunk.
func newQueue(socket *Socket) *queue {
	start := socket.RX.Consumer.Load()
	q := &queue{Socket: socket, released: start, next: start, arrived: start, filled: socket.Fill.Producer.Load(), refilled: true}
	q.ledger.producer = start
	for chunk := range q.Fill.Entries {
		*q.Fill.At(q.filled) = uint64(chunk * ChunkSize)
		q.filled++
	}
	q.Fill.Producer.Store(q.filled)
	return q
}

// receiver reads the queues in turn.
type receiver struct {
	served   atomic.Pointer[[]*queue] // replaced, never changed
	queues   []*queue                 // as of this batch
	current  int
	unread   int // queues that this batch has not emptied
	longest  int
	chunks   int
	busyPoll bool
	spare    []byte // its length is what this batch has used
	oversize atomic.Uint64
}

func (r *receiver) init(config Config) {
	r.longest, r.chunks, r.busyPoll = config.MaxFrame, config.Chunks, config.BusyPoll
	r.spare = make([]byte, 0, spareFrames*(r.longest+tagPrefix))
}

// Release takes back every frame that Next has lent, and starts a new batch. It reports whether
// frames are waiting.
func (r *receiver) Release() (waiting bool) {
	r.queues = *r.served.Load()
	for _, q := range r.queues {
		q.refill()
		q.arrived = q.RX.Producer.Load()
		empty := q.arrived == q.next
		waiting = waiting || !empty
		// A driver may ask for ever, but it has something to gain only after a refill.
		if empty && r.busyPoll || q.refilled && q.Fill.needsWakeup() {
			q.refilled = false
			q.KickReceive()
		}
	}
	// Moving on keeps a busy queue from starving the others.
	r.advance()
	r.unread, r.spare = len(r.queues), r.spare[:0]
	return waiting
}

// Backlog returns the frames that wait in the fullest receive ring, as of the last Release, and how many that ring
// holds. It takes them all to be as long as the first.
func (r *receiver) Backlog() (waiting, capacity int) {
	capacity = r.chunks
	for _, q := range r.queues {
		frames, room := int(q.arrived-q.next), len(q.RX.Entries)
		if frames > 0 && q.RX.At(q.next).Options&unix.XDP_PKT_CONTD != 0 {
			frames, room = frames/2, room/2
		}
		if frames*capacity > waiting*room {
			waiting, capacity = frames, room
		}
	}
	return waiting, capacity
}

func (r *receiver) advance() {
	r.current++
	if r.current == len(r.queues) {
		r.current = 0
	}
}

// refill cannot overrun the fill ring, which has a place for every chunk.
func (q *queue) refill() {
	if q.released == q.next {
		return
	}
	var continued uint64
	for ; q.released != q.next; q.released++ {
		part := q.RX.At(q.released)
		continued += uint64(part.Options & unix.XDP_PKT_CONTD)
		*q.Fill.At(q.filled) = part.Addr &^ (ChunkSize - 1)
		q.filled++
	}
	q.RX.Consumer.Store(q.released)
	q.Fill.Producer.Store(q.filled)
	q.refilled = true
	if continued > 0 {
		q.continued.Add(continued)
	}
}

// Next lends the batch's next frame, in one piece and with its 802.1Q tag taken out. It returns nil at the
// end of the batch.
func (r *receiver) Next() (data []byte, tag uint16) {
	for r.unread > 0 && len(r.spare)+r.longest+tagPrefix <= cap(r.spare) {
		q := r.queues[r.current]
		parts, size := q.measure()
		if parts == 0 {
			r.unread--
			r.advance()
			continue
		}
		first := q.next
		q.next += parts
		if size <= r.longest+tagPrefix {
			data, tag = untag(r.join(q, first, size))
			if len(data) <= r.longest {
				return data, tag
			}
		}
		r.oversize.Add(1)
	}
	return nil, 0
}

// untag takes out a tag that came in the frame, or the prefix in which the program put a stripped one. The
// program has checked the length.
func untag(data []byte) ([]byte, uint16) {
	tag, tagged := frame.Headers(data).Tag()
	if !tagged {
		return data, 0
	}
	if binary.BigEndian.Uint16(data[frame.EtherTypeAt+frame.TagSize:]) == unix.ETH_P_TEB {
		return data[tagPrefix:], tag
	}
	copy(data[frame.TagSize:], data[:frame.EtherTypeAt])
	return data[frame.TagSize:], tag
}

// measure returns the chunks and bytes of the next frame, or zeros if it has not all arrived.
func (q *queue) measure() (parts uint32, size int) {
	for index := q.next; index != q.arrived; index++ {
		part := q.RX.At(index)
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
	head := q.RX.At(first)
	adjacent := true
	for index := first + 1; index != q.next; index++ {
		adjacent = adjacent && q.RX.At(index).Addr/ChunkSize == head.Addr/ChunkSize+uint64(index-first)
	}
	var data []byte
	if adjacent {
		data = q.UMEM[head.Addr:][:head.Len:size]
		first++
	} else {
		used := len(r.spare)
		r.spare = r.spare[:used+size]
		data = r.spare[used : used : used+size]
	}
	for index := first; index != q.next; index++ {
		part := q.RX.At(index)
		data = append(data, q.UMEM[part.Addr:][:part.Len]...)
	}
	return data
}
