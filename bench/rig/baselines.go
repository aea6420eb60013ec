package main

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/netlab"
)

const gigabits, microseconds = "Gbit/s", "µs"

func gigabitsOf(bytes uint64, took time.Duration) float64 { return float64(bytes) * 8 / float64(took) }

func barelink(mode, what string, payload int) measure {
	m := measure{name: fmt.Sprintf("`barelink %s`, %d", mode, payload), unit: gigabits}
	if what == "latency" {
		m.name, m.unit = fmt.Sprintf("`barelink %s` latency", mode), microseconds
	}
	m.run = func() (float64, error) {
		out, err := exec.Command("bench/barelink/run", mode, what, strconv.Itoa(payload)).CombinedOutput()
		if err != nil {
			return 0, fmt.Errorf("%w: %s", err, out)
		}
		return strconv.ParseFloat(strings.TrimSpace(string(out)), 64)
	}
	return m
}

func (r *rig) tcpStream() measure {
	return measure{"one TCP stream, link MTU 4200", gigabits, func() (float64, error) {
		return onVeth(bth.MaxMTU, func(hosts [2]*netlab.Host) (float64, error) {
			return r.iperf(hosts, "--affinity", fmt.Sprintf("%d,%d", senderCPU, receiverCPU))
		})
	}}
}

// iperf returns the rate of one TCP stream, as its receiver saw it.
func (r *rig) iperf(hosts [2]*netlab.Host, flags ...string) (float64, error) {
	out, err := serverAndClient(hosts, iperfPort, []string{"iperf3", "--server", "--one-off"},
		append([]string{"iperf3", "--json", "--client", addresses[1].String(), "--time", strconv.Itoa(r.Seconds)}, flags...))
	if err != nil {
		return 0, err
	}
	var report struct {
		End struct {
			Received struct {
				Rate float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	err = json.Unmarshal(out, &report)
	return report.End.Received.Rate / 1e9, err
}

// pinned runs f on a thread of its own on one core.
func pinned(group *sync.WaitGroup, cpu int, f func()) {
	group.Go(func() {
		runtime.LockOSThread() // for good: the thread ends with the goroutine
		var set unix.CPUSet
		set.Set(cpu)
		if err := unix.SchedSetaffinity(0, &set); err != nil {
			panic(fmt.Sprintf("the rig needs CPU %d: %v", cpu, err))
		}
		f()
	})
}

// ringCopy moves payloads from one buffer to another through a memory link, in trains of the engine's
// size, with no header, ICRC or ACK.
func (r *rig) ringCopy() measure {
	const headers, mtu, stride, packets = 42, int(bth.MaxMTU), int(bth.MaxMTU) + bth.Size + bth.ICRCSize, 15
	return measure{"two threads copying through the ring", gigabits, func() (float64, error) {
		out, in := link.NewMemoryPair(memoryRing)
		source, target := noise(messageSize), make([]byte, messageSize)
		var stop atomic.Bool
		var group sync.WaitGroup
		var moved int
		pinned(&group, senderCPU, func() {
			for at := 0; !stop.Load(); {
				room := out.Reserve(headers + packets*stride)
				if room == nil {
					continue
				}
				for packet := room[headers:]; len(packet) > 0; packet = packet[stride:] {
					at = (at + copy(packet[bth.Size:], source[at:at+mtu])) % messageSize
				}
				out.Commit(len(room), headers, stride)
				out.Flush()
			}
		})
		pinned(&group, receiverCPU, func() {
			frames, bytes := make([]link.Frame, 64), 0
			for !stop.Load() {
				for _, frame := range frames[:in.Receive(frames)] {
					for packet := frame.Data[headers:]; len(packet) > 0; packet = packet[stride:] {
						bytes += copy(target[bytes%messageSize:][:mtu], packet[bth.Size:])
					}
				}
			}
			moved = bytes
		})
		began := time.Now()
		time.Sleep(r.duration())
		stop.Store(true)
		group.Wait()
		return gigabitsOf(uint64(moved), time.Since(began)), same(source, target)
	}}
}
