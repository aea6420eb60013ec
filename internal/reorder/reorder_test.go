package reorder

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/clock"
)

func packetAt(psn bth.PSN, payload []byte) *bth.Packet {
	fields := bth.Fields{Opcode: bth.ReadResponseMiddle, PSN: psn}
	return &bth.Packet{Header: fields.Append(nil), Payload: payload}
}

// model is a Buffer as a map, by sequence numbers that do not wrap.
type model struct {
	Buffer
	store   Store
	held    map[int][]byte
	awaited int
}

func psnOf(sequence int) bth.PSN { return bth.PSN(sequence) & bth.MaxPSN }

// FuzzBuffer plays any operations, each a pair of bytes, across the wrap of the PSN.
func FuzzBuffer(f *testing.F) {
	for seed := range byte(50) {
		script := make([]byte, 2000)
		_, _ = rand.NewChaCha8([32]byte{seed}).Read(script)
		f.Add(script)
	}
	f.Fuzz(func(t *testing.T, script []byte) {
		m := &model{held: map[int][]byte{}, awaited: int(bth.MaxPSN) - 100}
		for ; len(script) >= 2; script = script[2:] {
			m.play(t, script[0], int(script[1]))
			m.check(t, m.awaited+int(script[1]%8), int(script[0]))
		}
	})
}

func (m *model) play(t *testing.T, operation byte, amount int) {
	sequence := m.awaited + 1 + amount%32
	switch {
	case operation < 170:
		if operation < 10 {
			sequence += Reach - 16
		}
		payload := bytes.Repeat([]byte{operation}, 1+amount)
		want := m.held[sequence] == nil && sequence-m.awaited <= Reach
		if m.Keep(&m.store, packetAt(psnOf(sequence), payload), psnOf(m.awaited), 0) != want {
			t.Fatalf("keeping %d ahead: want %v", sequence-m.awaited, want)
		}
		if want {
			m.held[sequence] = bytes.Clone(payload)
		}
		clear(payload) // the link takes its frame back
	case operation < 245:
		m.store.Recycle()
		m.awaited += 1 + amount%3
		p, want := m.Take(&m.store, psnOf(m.awaited)), m.held[m.awaited]
		if (p != nil) != (want != nil) || p != nil && (p.PSN() != psnOf(m.awaited) || !bytes.Equal(p.Payload, want)) {
			t.Fatalf("it took %v, want %v", p, want)
		}
		maps.DeleteFunc(m.held, func(s int, _ []byte) bool { return s <= m.awaited })
	case operation < 254:
		before := len(m.held)
		maps.DeleteFunc(m.held, func(s int, _ []byte) bool { return s >= sequence })
		if m.DropFrom(&m.store, psnOf(sequence)) != (len(m.held) < before) {
			t.Fatalf("DropFrom misreports %d packets", before-len(m.held))
		}
	default:
		m.Clear(&m.store)
		clear(m.held)
	}
}

func (m *model) check(t *testing.T, from, length int) {
	held := slices.Sorted(maps.Keys(m.held))
	if m.Len() != len(held) || m.store.kept != len(held) || len(held) > 0 && m.First().PSN() != psnOf(held[0]) {
		t.Fatalf("it has %d packets and the store %d, want %v", m.Len(), m.store.kept, held)
	}
	unbroken := 0
	for unbroken < length && m.held[from+unbroken] != nil {
		unbroken++
	}
	between := len(slices.DeleteFunc(held, func(s int) bool { return s < from || s >= from+length }))
	if got := [2]int{m.Unbroken(psnOf(from), length), m.Between(psnOf(from), psnOf(from+length))}; got != [2]int{unbroken, between} {
		t.Fatalf("unbroken and between are %v, want %d and %d", got, unbroken, between)
	}
}

func TestBuffersShareTheCapacity(t *testing.T) {
	var store Store
	buffers, kept := make([]Buffer, Capacity/Reach+1), 0
	for i := range buffers {
		for psn := range bth.PSN(Reach) {
			if buffers[i].Keep(&store, packetAt(psn+1, nil), 0, 0) {
				kept++
			}
		}
	}
	if kept != Capacity || store.HasRoom(1, 0) {
		t.Errorf("%d packets are kept; room for more: %v", kept, store.HasRoom(1, 0))
	}
	if buffers[0].Take(&store, 1); !store.HasRoom(1, 0) {
		t.Error("a packet that was taken left no room")
	}
}

func TestToleranceLearnsReorderingAndForgetsIt(t *testing.T) {
	const opened, many = clock.Instant(time.Second), 1000
	for _, late := range []time.Duration{0, time.Microsecond, longestWait / 10, longestWait / 2, time.Hour} {
		var tolerance Tolerance
		if tolerance.LostAt(opened, many) != opened || tolerance.LostAt(opened, 1) <= opened {
			t.Fatal("on a path that keeps order, many early packets must prove a loss, and one must not")
		}
		for range many {
			tolerance.Reordered(late)
		}
		if wait := tolerance.LostAt(opened, many).Sub(opened); wait > longestWait || wait <= late && wait != longestWait {
			t.Errorf("packets that are %v late get %v", late, wait)
		}
		for range many {
			tolerance.Lost()
		}
		if tolerance != (Tolerance{}) {
			t.Errorf("after many losses it is %+v", tolerance)
		}
	}
}
