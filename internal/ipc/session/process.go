package session

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/roced/roced/internal/blocking"
	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/mr"
)

const (
	// stageSize is about the most that one call moves to or from a client's memory.
	stageSize = 64 << 10
	maxPacket = 4096

	// What a call takes beyond promptCall is the client's debt to the others, of which it pays one part in
	// debtShare of the time that passes. While it owes maxDebt, the loop does not wait for its calls at all.
	promptCall = 100 * time.Microsecond
	debtShare  = 16
	maxDebt    = blocking.Patience - 2*time.Millisecond

	// A late read is kept for its sender to fetch, but not until its message's name could come round again.
	maxLateReads = 64
	lateReadLife = 100 * time.Millisecond
)

var errUnmapped = errors.New("the client's memory is no longer mapped, or not writable")

// engineLoop is what a process needs of its device.Tenant.
type engineLoop interface {
	Try(call, late func()) (ended bool)
	Resume(ready func())
}

// process is a client's memory, where every access is a system call that the client can make last for ever. So it
// gathers a message's packets into few writes, reads ahead of the packet being sent, and is not ready while a call
// that the loop gave up on is under way. The loop owns it, but for await.
type process struct {
	space addressSpace
	loop  engineLoop
	now   func() clock.Instant

	gathered, ahead staged
	lateReads       []lateRead
	debt            time.Duration
	debtAt          clock.Instant

	access        access
	perform, late func() // made once, since a call must not allocate
	// underWay is closed when the late call has ended. It is nil while there is none.
	underWay atomic.Pointer[chan struct{}]
	// generation changes when a queue pair may have begun its messages' names again.
	generation atomic.Uint32
}

// staged is a copy of the bytes at an address.
type staged struct {
	address uint64
	bytes   []byte
	of      mr.MessageName
}

func (s *staged) end() uint64 { return s.address + uint64(len(s.bytes)) }

// find returns the bytes that a message wants, or nil.
func (s *staged) find(of mr.MessageName, address uint64, length int) []byte {
	if of != s.of || address < s.address || address+uint64(length) > s.end() {
		return nil
	}
	return s.bytes[address-s.address:][:length]
}

type lateRead struct {
	staged
	err        error // if it ended at a hole
	generation uint32
	at         clock.Instant
}

// access is one call. While it is under way, it and its bytes belong to the goroutine that makes it.
type access struct {
	staged
	writes     bool
	lastWord   int                 // bytes of a write that land after the others
	change     func(uint64) uint64 // makes the write an atomic
	generation uint32
	onDemand   bool
	needed     int // bytes of a read that are not read ahead

	moved   int
	old     uint64
	err     error
	landing *mr.Landing // the loop's
}

func newProcess(space addressSpace, loop engineLoop) *process {
	p := &process{space: space, loop: loop, now: clock.Now}
	p.perform = func() { p.access.perform(space) }
	p.late = func() { loop.Resume(p.endLateCall) }
	return p
}

// pageError is the failure of an access that met no usable page.
func pageError(onDemand bool) error {
	if onDemand {
		return mr.ErrPageFault
	}
	return errUnmapped
}

// readable returns the part of the bytes to read. An on-demand region may span reserved addresses and guard pages,
// which the memory file would read through.
func (a *access) readable(space addressSpace) []byte {
	file, forces := space.(*procMemory)
	switch {
	case !a.onDemand || !forces || file.allows(readRight, a.address, a.end()):
		return a.bytes
	case file.allows(readRight, a.address, a.address+uint64(a.needed)):
		return a.bytes[:a.needed]
	}
	return nil
}

func (a *access) perform(space addressSpace) {
	if !a.writes || a.change != nil {
		if bytes := a.readable(space); len(bytes) > 0 {
			a.moved, _ = space.ReadAt(bytes, int64(a.address))
		}
		if a.moved < len(a.bytes) {
			a.err = pageError(a.onDemand)
		}
	}
	if !a.writes || a.err != nil {
		return
	}
	if a.change != nil {
		a.old = binary.NativeEndian.Uint64(a.bytes)
		changed := a.change(a.old)
		if changed == a.old { // writing it back could undo a store of the program's
			return
		}
		binary.NativeEndian.PutUint64(a.bytes, changed)
	}
	if space.Write(a.bytes, a.address, a.lastWord) != nil {
		a.err = pageError(a.onDemand)
	}
}

func (p *process) busy() bool { return p.underWay.Load() != nil }

// call makes an access, and reports whether it has ended.
func (p *process) call(a access) (ended bool) {
	p.access = a
	start := p.now()
	p.debt, p.debtAt = max(0, p.debt-start.Sub(p.debtAt)/debtShare), start
	if p.debt < maxDebt {
		ended = p.loop.Try(p.perform, p.late)
		// No call holds the loop beyond its patience: any more is time in which the daemon did not run.
		p.debt += max(0, min(p.now().Sub(start), blocking.Patience)-promptCall)
	} else {
		go func() { p.perform(); p.late() }()
	}
	if !ended {
		p.underWay.Store(new(make(chan struct{})))
	}
	return ended
}

func (p *process) endLateCall() {
	a := &p.access
	if a.writes {
		a.landing.Ended, a.landing.Old, a.landing.Err = true, a.old, a.err
	} else {
		read := lateRead{staged{a.address, slices.Clone(a.bytes[:a.moved]), a.of}, a.err, a.generation, p.now()}
		p.lateReads = append(p.lateReads[max(0, len(p.lateReads)+1-maxLateReads):], read)
	}
	close(*p.underWay.Swap(nil))
}

// await returns once no access that has begun can touch the client's memory any more, or when told to give up.
func (p *process) await(giveUp <-chan struct{}) {
	p.generation.Add(1)
	underWay := p.underWay.Load()
	if underWay == nil {
		return
	}
	select {
	case <-*underWay:
		p.loop.Resume(func() {}) // behind the completions that were held back
	case <-giveUp:
	}
}

// write returns a *mr.Landing if the access is late.
func (p *process) write(a access) error {
	a.writes = true
	if p.call(a) {
		return p.access.err
	}
	p.access.landing = &mr.Landing{}
	return p.access.landing
}

// processRange is the mr.ProcessBacking of one region.
type processRange struct {
	*process
	start, end uint64
	onDemand   bool
}

func (p *process) rangeAt(address, length uint64) *processRange {
	if p.gathered.bytes == nil {
		p.gathered.bytes, p.ahead.bytes = make([]byte, 0, stageSize+maxPacket), make([]byte, 0, stageSize)
	}
	return &processRange{process: p, start: address, end: address + length}
}

func (r *processRange) Address(offset uint64) uint64 { return r.start + offset }

func (r *processRange) OnDemand() bool { return r.onDemand }

func (r *processRange) Read(scratch []byte, offset uint64, of mr.Message) ([]byte, error) {
	address, ahead := r.start+offset, &r.ahead
	if found := ahead.find(of.Name, address, len(scratch)); found != nil && of.Offset != 0 {
		return found, nil
	}
	if found, err := r.readLate(of.Name, address, len(scratch)); found != nil || err != nil {
		return found, err
	}
	if r.busy() {
		return nil, mr.ErrNotReady
	}
	size := max(min(uint64(of.Length-of.Offset), r.end-address, stageSize), uint64(len(scratch)))
	*ahead = staged{address, ahead.bytes[:0], of.Name}
	read := access{staged: staged{address, ahead.bytes[:size], of.Name}, generation: r.generation.Load(), onDemand: r.onDemand, needed: len(scratch)}
	if !r.call(read) {
		return nil, mr.ErrNotReady
	}
	if r.access.moved < len(scratch) {
		return nil, pageError(r.onDemand)
	}
	ahead.bytes = ahead.bytes[:r.access.moved]
	return ahead.bytes[:len(scratch)], nil
}

// readLate returns what a late read has found for a message, if anything.
func (p *process) readLate(of mr.MessageName, address uint64, length int) ([]byte, error) {
	p.lateReads = slices.DeleteFunc(p.lateReads, func(read lateRead) bool {
		return read.generation != p.generation.Load() || p.now().Sub(read.at) > lateReadLife
	})
	for i := range p.lateReads {
		read := &p.lateReads[i]
		if found := read.find(of, address, length); found != nil {
			return found, nil
		}
		if read.err != nil && read.of == of && read.address == address {
			return nil, read.err
		}
	}
	return nil, nil
}

func (r *processRange) Write(src []byte, offset uint64, endsMessage bool) error {
	if r.busy() {
		return mr.ErrNotReady
	}
	address, gathered := r.start+offset, &r.gathered
	if len(gathered.bytes) == 0 {
		gathered.address = address
	}
	gathered.bytes = append(gathered.bytes, src...)
	switch {
	case endsMessage:
		return r.flush(mr.LastWord(gathered.address, len(gathered.bytes)))
	case len(gathered.bytes) >= stageSize:
		return r.flush(0)
	}
	return nil
}

func (r *processRange) Flush() error { return r.flush(0) }

func (r *processRange) flush(lastWord int) error {
	gathered := r.gathered
	r.gathered.bytes = gathered.bytes[:0]
	switch {
	case len(gathered.bytes) == 0:
		return nil
	case r.busy():
		return mr.ErrNotReady
	}
	return r.write(access{staged: gathered, lastWord: lastWord, onDemand: r.onDemand})
}

func (r *processRange) Update(offset uint64, change func(uint64) uint64) (uint64, error) {
	if r.busy() {
		return 0, mr.ErrNotReady
	}
	word := staged{address: r.start + offset, bytes: r.gathered.bytes[:8]}
	if err := r.write(access{staged: word, change: change, onDemand: r.onDemand}); err != nil {
		return 0, err
	}
	return r.access.old, nil
}
