package qp

import (
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

func totalLength(segments []queue.Segment) (length uint64) {
	for i := range segments {
		length += uint64(segments[i].Length)
	}
	return length
}

// resolve checks length bytes of a scatter-gather list from an offset. It runs for every packet, because
// a region can be released, and a ring rewritten, in mid-message. The spans last until the next call.
func (e *Engine) resolve(user mr.User, segments []queue.Segment, offset, length uint32, need mr.Access) ([]mr.Span, error) {
	n := 0
	for i := 0; length > 0; i++ {
		if i == len(segments) {
			return nil, errShortList
		}
		s := segments[i]
		if offset >= s.Length {
			offset -= s.Length
			continue
		}
		part := min(s.Length-offset, length)
		addr := s.Addr + uint64(offset)
		if addr < s.Addr {
			return nil, mr.ErrBounds
		}
		if err := e.Keys.Resolve(user, s.Key, addr, uint64(part), need, &e.spans[n]); err != nil {
			return nil, err
		}
		n, offset, length = n+1, 0, length-part
	}
	return e.spans[:n], nil
}

// scatter checks every key first, and then places the payload.
func (e *Engine) scatter(user mr.User, segments []queue.Segment, offset uint32, payload []byte, endsMessage bool) error {
	spans, err := e.resolve(user, segments, offset, uint32(len(payload)), mr.LocalWrite)
	for i := 0; err == nil && i < len(spans); i++ {
		err = spans[i].Write(payload[:spans[i].Length], endsMessage && i == len(spans)-1)
		payload = payload[spans[i].Length:]
	}
	return err
}
