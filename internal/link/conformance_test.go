package link_test

import (
	"bytes"
	"net/netip"
	"testing"
	"time"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/netlab"
)

// The rules run in turn over one pair, and each leaves it idle.
var rules = []struct {
	name  string
	check func(t *testing.T, from, to link.Link)
}{
	{"every size arrives intact", everySizeArrives},
	{"order holds round the rings", orderHolds},
	{"a reservation lapses", reservationLapses},
	{"a full link recovers", fullLinkRecovers},
	{"trains arrive whole", trainsArriveWhole},
	{"Wait ends for each reason", waitEnds},
	{"nothing allocates", nothingAllocates},
	{"nothing was lost or echoed", nothingLost},
}

func conform(t *testing.T, from, to link.Link) {
	for _, rule := range rules {
		if !t.Run(rule.name, func(t *testing.T) { rule.check(t, from, to) }) {
			return
		}
	}
}

func TestConformance(t *testing.T) {
	t.Run("memory", func(t *testing.T) {
		from, to := link.NewMemoryPair(1 << 20)
		conform(t, from, to)
	})
	for _, kind := range backends {
		t.Run(kind.name, func(t *testing.T) {
			a, b := newLab(t, netlab.Wire{MTU: 9000})
			conform(t, kind.on(t, a), kind.on(t, b))
		})
	}
}

// longest is a full packet at path MTU 4096, or as much of one as the link carries.
func longest(l link.Link) int { return min(4112, l.Info().MaxFrame-datagram{}.header()) }

func everySizeArrives(t *testing.T, from, to link.Link) {
	for _, address := range []netip.Addr{b4, b6} {
		for _, size := range []int{80, 81, 1514, 3839, 3840, 3841, 4095, 4096, 4097, 4154, link.MaxFrame} {
			d := datagram{to: address}
			d.payload = noise(min(size, from.Info().MaxFrame) - d.header())
			send(t, from, d.frame())
			expect(t, to, d.received())
		}
	}
}

// The batches mix frames of one and two chunks, so that some frame straddles the end of each ring.
func orderHolds(t *testing.T, from, to link.Link) {
	var batch []link.Frame
	for i := range 33 {
		batch = append(batch, datagram{id: uint16(i), payload: noise(longest(from) - i/32*3700)}.received())
	}
	for range 300 {
		for _, frame := range batch {
			queue(t, from, frame.Data, 0, 0)
		}
		flush(t, from)
		expect(t, to, batch...)
	}
}

func reservationLapses(t *testing.T, from, to link.Link) {
	d := datagram{payload: noise(100)}
	copy(from.Reserve(200), datagram{payload: noise(158)}.frame())
	flush(t, from)
	from.Reserve(300)
	from.Commit(copy(from.Reserve(from.Info().MaxFrame), d.frame()), 0, 0)
	flush(t, from)
	expect(t, to, d.received())
	if from.Reserve(max(from.Info().MaxFrame, from.Info().MaxTrain)+1) != nil {
		t.Error("Reserve grants more than Info allows")
	}
}

func fullLinkRecovers(t *testing.T, from, to link.Link) {
	frame := datagram{payload: noise(1040)}.received()
	for range 2 {
		var want []link.Frame
		for from.Reserve(len(frame.Data)) != nil {
			queue(t, from, frame.Data, 0, 0)
			want = append(want, frame)
		}
		// With nothing inbound and no timer, Flush alone must send them all and get the buffers back.
		if from.Info().Backend == "xdp" && len(want) != 2048 || len(want) == 0 {
			t.Fatalf("the link took %d frames", len(want))
		}
		flush(t, from)
		expect(t, to, want...)
		to.Receive(nil)
	}
}

func trainsArriveWhole(t *testing.T, from, to link.Link) {
	info := from.Info()
	if info.MaxTrain == 0 {
		if info.MaxTrainPackets != 0 {
			t.Errorf("a link without trains has %+v", info)
		}
		return
	}
	single := datagram{payload: noise(64)}
	for _, address := range []netip.Addr{b4, b6} {
		d := datagram{to: address}
		for _, shape := range []struct{ size, stride, want int }{
			{1040, 1040, 0}, {1041, 1040, 1040}, {272 * info.MaxTrainPackets, 272, 272}, {14 * 4112, 4112, 4112},
			{info.MaxTrain - d.header(), 4112, 4112},
		} {
			d.payload = noise(shape.size)
			queue(t, from, d.frame(), d.header(), shape.stride)
			send(t, from, single.frame())
			got := collect(t, to, 2)
			clear(got[0].Data[d.header()-2 : d.header()])
			if got[0].Stride != shape.want || !bytes.Equal(got[0].Data, d.frame()) || !bytes.Equal(got[1].Data, single.frame()) {
				t.Errorf("%+v to %s came as %d bytes with stride %d", shape, address, len(got[0].Data), got[0].Stride)
			}
		}
	}
}

func waitEnds(t *testing.T, from, to link.Link) {
	d := datagram{payload: noise(64)}
	for name, cause := range map[string]func(){
		"an earlier Wake": to.Wake,
		"a later Wake":    func() { time.AfterFunc(5*time.Millisecond, to.Wake) },
	} {
		if !sleeps(to) {
			t.Fatal("an idle link does not sleep")
		}
		cause()
		deadline := clock.Now().Add(patience)
		if to.Wait(deadline); clock.Now() >= deadline {
			t.Errorf("Wait slept through %s", name)
		}
	}
	to.Wait(0)
	sent := make(chan bool)
	time.AfterFunc(5*time.Millisecond, func() {
		defer close(sent)
		send(t, from, d.frame())
	})
	start := time.Now()
	expect(t, to, d.received())
	if <-sent; time.Since(start) >= patience {
		t.Error("Wait slept through a frame")
	}
}

func nothingAllocates(t *testing.T, from, to link.Link) {
	single, train := datagram{payload: noise(longest(from))}.frame(), datagram{payload: noise(10400)}.frame()
	frames := make([]link.Frame, 8)
	allocations := testing.AllocsPerRun(50, func() {
		left := 1
		if from.Info().MaxTrain > 0 {
			queue(t, from, train, 42, 1040)
			left++
		}
		send(t, from, single)
		for deadline := clock.Now().Add(patience); left > 0 && clock.Now() < deadline; {
			to.Wait(deadline)
			left -= to.Receive(frames)
		}
		to.Wait(clock.Now())
		to.Wake()
	})
	if allocations != 0 {
		t.Errorf("%v allocations a round", allocations)
	}
}

func nothingLost(t *testing.T, from, to link.Link) {
	for _, l := range []link.Link{from, to} {
		if n := l.Receive(make([]link.Frame, 1)); n != 0 || l.Drops() != (drop.Link{}) {
			t.Errorf("%d stray frames, drops %+v", n, l.Drops())
		}
	}
}
