package mr

import "errors"

// stageSize is the most that one call moves to or from another process.
const stageSize = 64 << 10

var errLostWrite = errors.New("a write to the process's memory failed: release the region that is no longer mapped")

// Process is another address space, where every access is a system call. The table therefore gathers a
// message's packets into few writes, and reads ahead of the packet being sent.
type Process struct {
	// Memory takes addresses as offsets.
	Memory Backing
	// broken counts regions that have lost gathered bytes. Nobody knows whose message those were, so all
	// writes fail meanwhile: no message may complete with a hole in it.
	broken int
}

// distant backs one region of a Process.
type distant struct {
	process *Process
	stage   *stage
	end     uint64
	broken  bool
}

// Message names a message being sent.
type Message struct {
	QPN    uint32
	Answer bool // a READ's response
	First  uint64
}

// run is contiguous bytes of one distant region.
type run struct {
	region *distant
	at     uint64
	bytes  []byte
}

type stage struct {
	gathered run
	ahead    run
	aheadOf  Message
}

// Distant returns the span of a range in another process.
func (t *Table) Distant(process *Process, address, length uint64) Span {
	if t.gathered.bytes == nil {
		t.gathered.bytes, t.ahead.bytes = make([]byte, 0, stageSize), make([]byte, 0, stageSize)
	}
	return Span{Backing: &distant{process: process, stage: &t.stage, end: address + length}, Offset: address, Length: length}
}

func (d *distant) ReadAt(dst []byte, address int64) (int, error) {
	d.stage.Settle()
	return d.process.Memory.ReadAt(dst, address)
}

func (d *distant) WriteAt(src []byte, address int64) (int, error) {
	d.stage.Settle()
	return d.process.Memory.WriteAt(src, address)
}

func (d *distant) gather(src []byte, address uint64, endsMessage bool) error {
	g := &d.stage.gathered
	if g.region != d || address != g.at+uint64(len(g.bytes)) || len(src) > cap(g.bytes)-len(g.bytes) {
		d.stage.Settle()
		g.region, g.at = d, address
	}
	if d.process.broken > 0 {
		g.region = nil
		return errLostWrite
	}
	if g.bytes = append(g.bytes, src...); !endsMessage || len(g.bytes) == 0 {
		return nil
	}
	// One copy does not promise ascending stores, and programs poll the last byte.
	all, last := g.bytes, len(g.bytes)-1
	if g.bytes = all[:last]; d.stage.write() == nil {
		g.region, g.at = d, g.at+uint64(last)
		g.bytes = append(g.bytes, all[last])
		_ = d.stage.write()
	}
	if d.broken {
		return errLostWrite
	}
	return nil
}

// Settle places the bytes gathered for other processes. It must run before any completion or ACK.
func (s *stage) Settle() {
	if s.gathered.region != nil {
		_ = s.write() // the message's next packet meets the failure
	}
}

func (s *stage) write() (err error) {
	g := &s.gathered
	if d := g.region; len(g.bytes) > 0 {
		if _, err = d.process.Memory.WriteAt(g.bytes, int64(g.at)); err != nil && !d.broken {
			d.broken = true
			d.process.broken++
		}
	}
	g.region, g.bytes = nil, g.bytes[:0]
	return err
}

func (d *distant) release() {
	d.stage.Settle()
	if d.broken {
		d.process.broken--
	}
}

// ReadAhead turns a packet's payload in another process into memory, reading up to rest bytes of its
// message at once. Only that message is served from them: a later one may have been written since.
func (s *stage) ReadAhead(payload []Span, message Message, starts bool, rest uint32) {
	a := &s.ahead
	if starts {
		a.region = nil
	}
	if len(payload) != 1 || payload[0].Backing == nil {
		return
	}
	span := &payload[0]
	d, ok := span.Backing.(*distant)
	if !ok {
		return
	}
	if a.region != d || s.aheadOf != message || span.Offset < a.at || span.Offset+span.Length > a.at+uint64(len(a.bytes)) {
		size := min(uint64(rest), d.end-span.Offset, stageSize)
		if size <= span.Length {
			return
		}
		n, _ := d.ReadAt(a.bytes[:size], int64(span.Offset))
		if a.region, a.at, a.bytes, s.aheadOf = d, span.Offset, a.bytes[:n], message; uint64(n) < span.Length {
			return // the packet's own read reports it
		}
	}
	*span = SpanOf(a.bytes[span.Offset-a.at:][:span.Length])
}
