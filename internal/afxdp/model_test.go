package afxdp_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/afxdp/model"
	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/testenv"
)

var (
	errHang    = errors.New("frames are neither delivered nor counted")
	errDamaged = errors.New("a frame is damaged, repeated or out of order")

	filler = testenv.Noise(1, 1<<13)
)

// bench is a sender and a receiver on the model, and what has passed between them.
type bench struct {
	*model.World
	from, to *afxdp.Device

	sent, delivered int
	lent            [][]byte
	lastOfFlow      map[byte]int
	// inOrder is false once a queue has been added, which moves flows.
	inOrder bool
	err     error
}

func deviceConfig(world model.Config) afxdp.Config {
	config := afxdp.Config{MTU: 1500, MaxQueues: model.MaxQueues, Chunks: 2 * world.Driver.Ring, Mode: mode.Copy, MaxFrame: 4224, BusyPoll: world.BusyPoll}
	config.LateChunks = config.Chunks
	if world.Driver.ZeroCopy {
		config.Mode = mode.ZeroCopy
	}
	return config
}

func newBench(t testing.TB, config model.Config) *bench {
	t.Helper()
	world, err := model.New(config)
	must(t, err)
	open := func(port *model.Port) *afxdp.Device {
		device, err := afxdp.OpenOn(port, deviceConfig(config))
		must(t, err)
		must(t, device.Claim([]netip.Addr{netip.IPv6Loopback()}))
		port.SetCarrier(true)
		return device
	}
	b := &bench{World: world, from: open(world.A), to: open(world.B), lastOfFlow: map[byte]int{}, inOrder: true}
	b.Settle()
	return b
}

func (b *bench) close(t testing.TB) { must(t, errors.Join(b.from.Close(), b.to.Close())) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// numbered fills a frame whose content follows from its number and length.
func numbered(frame []byte, number int) []byte {
	copy(frame, filler[number%4000:])
	binary.BigEndian.PutUint32(frame, uint32(number))
	binary.BigEndian.PutUint32(frame[4:], uint32(len(frame)))
	frame[12], frame[35] = 8, byte(number%11)
	return frame
}

func (b *bench) send(size int) {
	if room := b.from.Reserve(size); room != nil {
		b.sent++
		numbered(room, b.sent)
		b.from.Commit(size)
	}
}

// receive checks frames only when it gives them back, since they must hold until then.
func (b *bench) receive(most int) {
	for _, frame := range b.lent {
		number, flow := int(binary.BigEndian.Uint32(frame)), frame[35]
		if !bytes.Equal(frame, numbered(make([]byte, len(frame)), number)) || b.inOrder && number <= b.lastOfFlow[flow] {
			b.err = errDamaged
		}
		b.lastOfFlow[flow] = number
		b.delivered++
	}
	b.lent = b.lent[:0]
	for b.to.Release(); len(b.lent) < most; {
		frame, _ := b.to.Next()
		if frame == nil {
			break
		}
		b.lent = append(b.lent, frame)
	}
}

// audit does what a link's watcher does.
func (b *bench) audit() afxdp.Audit {
	b.from.Audit()
	audit := b.to.Audit()
	if _, err := b.to.ServeQueues(); err != nil {
		b.err = err
	}
	return audit
}

func (b *bench) act(random *rand.Rand) {
	port := []*model.Port{b.A, b.B}[random.IntN(2)]
	switch action := random.IntN(1000); {
	case action < 200:
		for range 1 + random.IntN(1<<random.IntN(8)) {
			b.send(60 + random.IntN(b.from.MaxFrame()-59))
		}
		b.from.Flush()
	case action < 400:
		b.from.Flush()
	case action < 550:
		b.receive(1 + random.IntN(64))
	case action < 600:
		port.HostFrame()
	case action < 620:
		port.SetCarrier(action > 603)
	case action < 623:
		port.Reset()
	case action < 625:
		b.B.AddQueue()
		b.inOrder = false
	case action < 635:
		if b.audit().Vanished > 0 {
			b.err = errors.New("a working driver is thought to lose frames")
		}
	default:
		b.Step(1 << random.IntN(10))
	}
}

// drain gives everything time to arrive, and requires that what did not was counted.
func (b *bench) drain() error {
	b.A.SetCarrier(true)
	b.B.SetCarrier(true)
	for idle := 0; idle < 5 && b.Breach() == nil; idle++ {
		before := b.delivered + b.A.Counts().Lost + b.B.Counts().Lost + int(b.from.Stats().TxRefused)
		b.from.Flush()
		b.Settle()
		b.receive(64)
		b.audit()
		if b.delivered+b.A.Counts().Lost+b.B.Counts().Lost+int(b.from.Stats().TxRefused) > before {
			idle = 0
		}
	}
	counted := b.from.Stats().TxRefused + b.to.Stats().RxOverflow + b.audit().Unserved
	missing := b.sent - b.delivered - int(counted) - b.A.Counts().Lost - b.B.Counts().Lost
	if missing != 0 {
		return errors.Join(b.Breach(), b.err, fmt.Errorf("%w: %d of %d", errHang, missing, b.sent))
	}
	return errors.Join(b.Breach(), b.err)
}

// play runs a seeded history on a small ring, and returns what went wrong.
func play(t testing.TB, config model.Config) error {
	config.Driver, config.Queues = config.Driver.Shrunk(32), 1+int(config.Seed%3)
	b := newBench(t, config)
	defer b.close(t)
	random := rand.New(rand.NewPCG(config.Seed, 1))
	for i := 0; i < 1000 && b.Breach() == nil; i++ {
		b.act(random)
	}
	if err := b.drain(); err != nil {
		return err
	}
	// Nothing may have wedged.
	before := b.delivered
	for range 8 {
		b.send(100)
	}
	if err := b.drain(); err != nil || b.delivered == before+8 {
		return err
	}
	return fmt.Errorf("%w: %d of the last 8 arrived", errHang, b.delivered-before)
}

func FuzzRings(f *testing.F) {
	for row := range model.Working {
		for seed := range uint64(12) {
			f.Add(uint8(row), seed, seed%2 == 0, seed%4 > 1)
		}
	}
	f.Fuzz(func(t *testing.T, row uint8, seed uint64, lossless, busyPoll bool) {
		config := model.Config{Driver: model.Working[int(row)%len(model.Working)], Seed: seed, Lossless: lossless, BusyPoll: busyPoll}
		if err := play(t, config); err != nil {
			t.Fatalf("%+v: %v", config, err)
		}
	})
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	for fault, want := range map[model.Fault]error{
		model.LosesWakeUps: errHang, model.RepeatsChunk: model.ErrTwoOwners, model.FreesSlotEarly: model.ErrSlotReused,
	} {
		for _, driver := range []model.Driver{model.Mlx5, model.Ice, model.Ixgbe} {
			if err := play(t, model.Config{Driver: driver, Lossless: true, Fault: fault}); !errors.Is(err, want) {
				t.Errorf("fault %d on %s gave %v, want %v", fault, driver.Name, err, want)
			}
		}
	}
}

func TestAnIdleStepMakesNoSystemCall(t *testing.T) {
	for _, driver := range model.Working {
		for _, starved := range []bool{false, true} {
			config := model.Config{Driver: driver.Shrunk(32), Queues: 32}
			world, err := model.New(config)
			must(t, err)
			small := deviceConfig(config)
			if starved { // the driver can never fill its ring, and so asks for ever
				small.Chunks = 16
			}
			device, err := afxdp.OpenOn(world.A, small)
			must(t, err)
			step := func() int {
				world.Settle()
				device.Release()
				device.Flush()
				if !starved {
					device.Audit()
				}
				return world.A.Counts().SystemCalls
			}
			if first, second := step(), step(); first != second {
				t.Errorf("%s, starved %t: an idle step made %d calls", driver.Name, starved, second-first)
			}
			must(t, errors.Join(device.Close(), world.B.Close()))
		}
	}
}

// The receiver sleeps as soon as its ring is empty. A driver may only then say that it has run out of chunks.
func TestADriverThatAsksTooLateIsWokenByTheAudit(t *testing.T) {
	const frames = 2000
	audits := 0
	for seed := range uint64(20) {
		b := newBench(t, model.Config{Driver: model.Ixgbe.Shrunk(32), Lossless: true, Seed: seed})
		arrives := func() bool {
			for more := true; more && b.B.Steered(0).Redirected == uint64(b.delivered); {
				more = b.Step(1)
			}
			return b.B.Steered(0).Redirected > uint64(b.delivered)
		}
		for range frames {
			b.send(100)
		}
		for b.from.Flush() {
			b.Settle()
		}
		for random := rand.New(rand.NewPCG(seed, 2)); b.delivered < frames; {
			b.Step(random.IntN(4))
			if random.IntN(3) > 0 {
				continue
			}
			for b.receive(64); len(b.lent) > 0; {
				b.receive(64)
			}
			if b.delivered == frames || arrives() {
				continue
			}
			audits++
			b.to.Audit()
			if !arrives() {
				t.Fatalf("seed %d hangs after %d frames", seed, b.delivered)
			}
		}
		b.close(t)
	}
	if audits == 0 {
		t.Error("no seed needed the audit")
	}
}

func TestZeroCopyNeverChainsChunks(t *testing.T) {
	config := model.Config{Driver: model.Ice}
	world, err := model.New(config)
	must(t, err)
	jumbo := deviceConfig(config)
	jumbo.MTU = 4200
	if _, err := afxdp.OpenOn(world.A, jumbo); err == nil || !strings.Contains(err.Error(), "MTU 4200") {
		t.Errorf("a jumbo MTU: %v", err)
	}
	device, err := afxdp.OpenOn(world.B, deviceConfig(config))
	must(t, err)
	defer device.Close()
	if device.MaxFrame() != afxdp.ChunkRoom {
		t.Errorf("frames of %d bytes are allowed", device.MaxFrame())
	}
}

func TestQueuesThatAttachingAddsAreServed(t *testing.T) {
	b := newBench(t, model.Config{Driver: model.Virtio})
	defer b.close(t)
	for range 50 {
		b.send(100)
	}
	must(t, b.drain())
	if b.delivered != 50 || b.to.Queues() != 3 {
		t.Errorf("%d frames arrived on %d queues", b.delivered, b.to.Queues())
	}
}

func TestAnOverrunShowsInZeroCopy(t *testing.T) {
	b := newBench(t, model.Config{Driver: model.I40e.Shrunk(32)})
	defer b.close(t)
	for range 200 {
		b.send(100)
		b.from.Flush()
		b.Settle()
	}
	if stats := b.to.Stats(); stats.RxOverflow != 0 || stats.RxFillRingEmpty == 0 || b.B.Counts().Lost != 200-64 {
		t.Errorf("the NIC dropped %d, and the device says %+v", b.B.Counts().Lost, stats)
	}
}

func TestFramesThatABondLosesAreCounted(t *testing.T) {
	b := newBench(t, model.Config{Driver: model.Bond})
	defer b.close(t)
	for range 7 {
		b.send(100)
	}
	b.from.Flush()
	if first, second := b.audit(), b.audit(); first.Vanished != 0 || second.Vanished != 7 {
		t.Errorf("the audits found %+v and %+v", first, second)
	}
}
