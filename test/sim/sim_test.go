package sim

import (
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/icrc"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/testenv"
)

// seedsForCoverage is enough for every outcome to occur.
const seedsForCoverage = 5000

var (
	firstSeed = flag.Uint64("first", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 10000, "how many seeds to run")
	trace     = flag.Bool("show", false, "print each plan, packet, fault and completion")
)

// simulate runs one seed. If meddle is not nil, it runs the world instead.
func simulate(seed uint64, b *buffers, tally map[string]int, meddle func(*world)) (digest uint64, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	w := newWorld(seed, b, tally)
	defer w.close()
	if meddle == nil {
		meddle = (*world).run
	}
	meddle(w)
	w.judge()
	return w.digest, errors.Join(w.problems...)
}

func outcomes() []string {
	names := []string{
		"IPv4", "IPv6", "path MTU 256", "path MTU 512", "path MTU 1024", "path MTU 2048", "path MTU 4096", "PSN wrap",
		"wire: lost", "wire: duplicated", "wire: reordered", "wire: delayed", "wire: corrupted", "wire: marked",
		"wire: full", "wire: dead", "wire: whole train", "wire: segmented train", "wire: RNR NAK", "wire: CNP",
		"long path", "bottleneck", "wire: buffer full", "hundreds of queue pairs", "hundreds of queue pairs at a bottleneck",
		"jitter", "wire: reordered by jitter", "strict hosts: 0", "strict hosts: 1", "strict hosts: 2",
		"backing: gathered", "backing: read ahead", "backing: parked until a doorbell", "backing: not ready for an arrival",
		"inline", "scatter-gather", "fenced", "unsignalled", "through a window or fast region",
		"long message", "into a shared receive queue", "drained and resumed",
		"compare and swap that swaps", "READ that sees a later change", "READ that ends between its parts",
		"received on UC", "received on UD", "dropped for want of a receive",
		"ended by the peer's bad request", "flushed before a NAK", "retries exceeded: dead link",
		"retries exceeded: the peer failed first", "retries exceeded: fatal NAK lost",
	}
	for _, op := range operations {
		names = append(names, op.name)
	}
	for _, flaw := range flaws {
		names = append(names, "flaw: "+flaw.name)
	}
	return names
}

func TestSeedsAgreeWithTheModel(t *testing.T) {
	b, tally, failures := newBuffers(), map[string]int{}, 0
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		if _, err := simulate(seed, b, tally, nil); err != nil {
			t.Errorf("seed %d (see it with -run Seeds -first %[1]d -seeds 1 -show):\n%v", seed, err)
			if failures++; failures == 10 {
				t.FailNow()
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(tally)) {
		t.Logf("%10d  %s", tally[name], name)
	}
	t.Logf("%d seeds from %d, %d failed", *seeds, *firstSeed, failures)
	for _, name := range outcomes() {
		if *seeds >= seedsForCoverage && tally[name] == 0 {
			t.Errorf("no seed had this: %s", name)
		}
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	const count = 200
	b, digests := newBuffers(), map[uint64]uint64{}
	for seed := range uint64(count) {
		digests[seed] = testenv.Must(simulate(seed, b, map[string]int{}, nil))
	}
	// In another order, so that the reused buffers hold other leftovers.
	for seed := uint64(count - 1); seed < count; seed-- {
		if again := testenv.Must(simulate(seed, b, map[string]int{}, nil)); again != digests[seed] {
			t.Errorf("seed %d gave digest %#x, then %#x", seed, digests[seed], again)
		}
	}
	if distinct := len(slices.Compact(slices.Sorted(maps.Values(digests)))); distinct < count*9/10 {
		t.Errorf("%d seeds gave only %d different runs", count, distinct)
	}
}

// replayAsNew has the wire deliver a finished flow's specimen once more, under the next PSN.
func (w *world) replayAsNew() bool {
	for _, f := range w.flows {
		data, header := f.specimen.Data, f.specimen.header
		if data == nil || f.qp.State() != queue.ReadyToSend || f.back.qp.State() != queue.ReadyToSend || f.staleView != nil {
			continue
		}
		binary.BigEndian.PutUint32(data[header+8:], uint32(f.firstPSN.Add(uint32(f.packets))))
		end := len(data) - bth.ICRCSize
		binary.LittleEndian.PutUint32(data[end:], icrc.Begin(data[ipAt:header], data[header:end]).Sum())
		f.to.writeStall = stall{} // nobody would send the specimen again
		f.to.port.enqueue(f.specimen)
		w.run()
		return true
	}
	return false
}

func TestAPlantedDoubleExecutionIsCaught(t *testing.T) {
	// The responder's PSN gives the plant away too; the model must see the effect itself.
	for opcode, symptom := range map[bth.Opcode]string{bth.FetchAdd: "memory of host", bth.SendOnly: "extra receive completion"} {
		b, plants := newBuffers(), 0
		for seed := range uint64(300) {
			planted := false
			_, err := simulate(seed, b, map[string]int{}, func(w *world) {
				w.plant = opcode
				w.run()
				planted = w.replayAsNew()
			})
			if !planted {
				continue
			}
			if plants++; err == nil || !strings.Contains(err.Error(), symptom) {
				t.Errorf("seed %d: a second %v gave %v, want %q", seed, opcode, err, symptom)
			}
		}
		if plants < 30 {
			t.Errorf("%v was planted only %d times", opcode, plants)
		}
	}
}
