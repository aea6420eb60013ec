package fault

import "github.com/roced/roced/internal/link"

// showDrop lets a capture see a packet that neither the wire nor the engine will.
func (l *lane) showDrop(t *train, index int) {
	if l.tap == nil {
		return
	}
	s := link.Sighting{Header: t.header, Payload: t.Packets(index, index+1), Stride: t.Stride, First: int(t.IDOffset(index)), Tag: t.tag}
	s.Dropped = "fault_rule"
	switch l.direction {
	case Out:
		s.Way = link.Outbound
	case local:
		s.Way = link.Local
	}
	l.tap.See(s)
}
