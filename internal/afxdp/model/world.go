// Package model is the kernel's side of the four AF_XDP rings, for tests: two ports on a cable, each with the
// habits of one driver. It moves only in Step, in an order drawn from a seed, and a driver polls only after an
// interrupt or a kick, so a missed wake-up shows as frames that never move.
//
// It checks that each chunk has one owner, and that a frame is unchanged until it completes.
package model

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
)

// Breaches of the rings' rules.
var (
	ErrTwoOwners  = errors.New("a chunk has two owners")
	ErrSlotReused = errors.New("a slot changed before it completed")
	ErrBadRing    = errors.New("a ring was misused")
)

// Fault is a planted mistake, for showing that the checks can fail.
type Fault int

// The faults.
const (
	NoFault Fault = iota
	// LosesWakeUps swallows every call that should have the driver look at the fill ring.
	LosesWakeUps
	// RepeatsChunk puts a chunk on the fill ring twice.
	RepeatsChunk
	// FreesSlotEarly tells of a completion while the NIC has yet to read the frame.
	FreesSlotEarly
)

// Config describes both ports.
type Config struct {
	Driver Driver
	Seed   uint64
	// Queues is the number in use at first.
	Queues int
	// Lossless holds frames on the cable, as pause frames do, while the NIC has no chunk for them.
	Lossless bool
	// BusyPoll has a kick poll the queue at once, and do nothing after the driver has been reset.
	BusyPoll bool
	Fault    Fault
}

// World is the two ports. It is safe for concurrent use.
type World struct {
	A, B *Port

	mutex  sync.Mutex
	config Config
	random *rand.Rand
	spare  [][]byte // for frames on the cable
	ready  []move
	breach error
}

// move is one thing that the kernel or the NIC can do next.
type move struct {
	do     func(*socket)
	socket *socket
}

// New makes two ports with a carrier.
func New(config Config) (*World, error) {
	w := &World{config: config, random: rand.New(rand.NewPCG(config.Seed, 0))}
	var errA, errB error
	w.A, errA = newPort(w)
	w.B, errB = newPort(w)
	w.A.peer, w.B.peer = w.B, w.A
	return w, errors.Join(errA, errB)
}

func (w *World) lock() { w.mutex.Lock() }

func (w *World) unlock() {
	busy := len(w.moves()) > 0
	w.A.signal(busy)
	w.B.signal(busy)
	w.mutex.Unlock()
}

// Step makes up to most moves, and reports whether more are possible.
func (w *World) Step(most int) (more bool) {
	w.lock()
	defer w.unlock()
	for ; most > 0 && len(w.moves()) > 0; most-- {
		next := w.ready[w.random.IntN(len(w.ready))]
		next.do(next.socket)
	}
	return len(w.moves()) > 0
}

// Settle moves until nothing can.
func (w *World) Settle() {
	for w.Step(1024) {
	}
}

func (w *World) moves() []move {
	w.ready = w.B.appendMoves(w.A.appendMoves(w.ready[:0]))
	return w.ready
}

// Breach returns the first breach of the rules.
func (w *World) Breach() error {
	w.lock()
	defer w.unlock()
	return w.breach
}

func (w *World) report(kind error, format string, arguments ...any) {
	if w.breach == nil {
		w.breach = fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, arguments...))
	}
}

func (w *World) newFrame() []byte {
	if len(w.spare) == 0 {
		return make([]byte, 0, 2*4096)
	}
	frame := w.spare[len(w.spare)-1]
	w.spare = w.spare[:len(w.spare)-1]
	return frame[:0]
}

// fifo is a queue that stops allocating once it has grown.
type fifo[T any] struct {
	items []T
	head  int
}

func (f *fifo[T]) len() int { return len(f.items) - f.head }

func (f *fifo[T]) push(item T) {
	if f.head > f.len() {
		f.items, f.head = f.items[:copy(f.items, f.items[f.head:])], 0
	}
	f.items = append(f.items, item)
}

func (f *fifo[T]) pop() T {
	f.head++
	return f.items[f.head-1]
}
