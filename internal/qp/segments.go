package qp

import (
	"errors"

	"github.com/roced/roced/internal/bth"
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

// scatter checks every key first, and then places the arrival.
func (q *QP) scatter(user mr.User, segments []queue.Segment, offset uint32, a *Arrival, last *lastWrite) error {
	if last.begun() {
		_, err := last.result()
		return err
	}
	spans, err := q.engine.resolve(user, segments, offset, a.length(), mr.LocalWrite)
	if err != nil {
		return err
	}
	return last.note(q.place(spans, a))
}

// place writes an arrival to the start of spans. If a run's later packet finds them not ready, the run ends before it.
func (q *QP) place(spans []mr.Span, a *Arrival) error {
	ends, at := a.Traits.Any(bth.Ends), 0
	for index := range a.Count {
		for payload := a.payload(index); len(payload) > 0; {
			if at == int(spans[0].Length) {
				spans, at = spans[1:], 0
			}
			size := min(len(payload), int(spans[0].Length)-at)
			err := q.engine.Keys.Write(&spans[0], at, payload[:size], uint32(q.Number), ends && size == len(payload))
			if err != nil && index > 0 && errors.Is(err, mr.ErrNotReady) {
				a.Count = index
				return nil
			} else if err != nil {
				return err
			}
			payload, at = payload[size:], at+size
		}
	}
	return nil
}
