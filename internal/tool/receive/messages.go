package receive

import (
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/tool/starter"
)

// WordSize divides the length of every message in the 64-byte format: that FPGA sends no part of a word.
const WordSize = 4

// messages divides the transfer. In the 64-byte format all are of one length, so the last may end in bytes that
// are not kept.
func (c *Config) messages(format starter.Format) datagram.Messages {
	m := datagram.Messages{Write: !c.Send, WithImmediate: c.Immediate, Length: c.Size, Count: 1}
	if format == starter.Format44 || c.Size == 0 {
		return m
	}
	parts := func(whole, part uint32) uint32 { return (whole-1)/part + 1 }
	if m.Length = c.MessageSize; m.Length == 0 {
		m.Length = WordSize * parts(c.Size, WordSize*parts(c.Size, bth.MaxMessage))
	}
	m.Count = parts(c.Size, m.Length)
	return m
}

// sequence lays messages end to end in the order of their arrival, because the FPGA's addresses wrap.
type sequence struct {
	spool    *spool
	messages datagram.Messages
	position int64
}

// WriteAt takes a packet at the address that the FPGA gives it, or at the one that does not wrap.
func (s *sequence) WriteAt(payload []byte, offset int64) (int, error) {
	length := int64(s.messages.Length)
	index, within := s.position/length, s.position%length
	if index >= int64(s.messages.Count) { // a repeated start's
		return len(payload), nil
	}
	if wrapped := int64(s.messages.Offset(uint32(index))) + within; offset != s.position && offset != wrapped {
		return 0, fmt.Errorf("byte %d of message %d came for address %#x, where %#x was expected: check --message-size",
			within, index, baseAddress+offset, baseAddress+wrapped)
	}
	n, err := s.spool.WriteAt(payload, s.position)
	s.position += int64(n)
	return n, err
}
