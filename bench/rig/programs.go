package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/roced/roced/internal/netlab"
)

const programSources, programBinaries = "bench/programs", "build/bench"

// program builds one of the C programs, and returns the words that run it.
func program(name string, arguments ...any) ([]string, error) {
	if out, err := exec.Command("make", "-C", programSources, name).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build %s, which needs libibverbs-dev or libopenmpi-dev: %w: %s", name, err, out)
	}
	path, err := filepath.Abs(filepath.Join(programBinaries, name))
	words := []string{path}
	for _, argument := range arguments {
		words = append(words, fmt.Sprint(argument))
	}
	return words, err
}

// briefly is the seconds that a program runs if that is ample for a mean.
func (r *rig) briefly() float64 { return float64(r.Seconds) / 2 }

// programRows show how programs and the daemon share few cores, and what registration costs.
func (r *rig) programRows() []row {
	const pairs, size = 50, 16 << 10
	rows := []row{{
		work:     r.alone("100 polling processes", gigabits, "streams", "poll", pairs, size, r.Seconds),
		baseline: r.alone("100 processes on events", gigabits, "streams", "events", pairs, size, r.Seconds),
	}, {
		work:     r.alone("a sweep of 64 empty CQs", microseconds, "sweep", 64, r.briefly()),
		baseline: r.alone("a sweep of one empty CQ", microseconds, "sweep", 1, r.briefly()),
	}}
	for i, name := range []string{"4 KiB", "1 MiB", "1 GiB"} {
		size := []int{4 << 10, 1 << 20, 1 << 30}[i]
		rows = append(rows, row{work: r.alone("register, send once and deregister "+name, microseconds, "register", "send", size, r.briefly())})
	}
	pause := row{
		work:     r.alone(fmt.Sprintf("longest pause while another registers %d GiB", r.LargeRegion), microseconds, "pause", "register", r.LargeRegion<<30),
		baseline: r.alone("longest pause while another idles", microseconds, "pause", "idle", 8),
	}
	return append(rows, pause, row{work: r.registerOnOneCore(true), baseline: r.registerOnOneCore(false)})
}

// withPrivateDaemon runs f on a new host.
func (r *rig) withPrivateDaemon(prefix []string, f func(*netlab.Host, daemon) (float64, error)) (float64, error) {
	return onWire(r.LinkMTU[0], func(hosts [2]*netlab.Host) (float64, error) {
		d, err := r.holdPrivateDaemon(hosts[0], prefix...)
		if err != nil {
			return 0, err
		}
		defer d.process.end()
		return f(hosts[0], d)
	})
}

// figureOf runs a command whose output begins with its figure.
func figureOf(host *netlab.Host, command []string) (float64, error) {
	out, err := run(host, command...)
	if err != nil {
		return 0, err
	}
	return findFigure(`^([0-9.]+) `, out)
}

// alone measures a program that has a private daemon to itself.
func (r *rig) alone(what, unit, name string, arguments ...any) measure {
	return measure{"programs, " + what, unit, func() (float64, error) {
		command, err := program(name, arguments...)
		if err != nil {
			return 0, err
		}
		return r.withPrivateDaemon(nil, func(host *netlab.Host, d daemon) (float64, error) {
			return figureOf(host, r.under(d, command...))
		})
	}}
}

func (r *rig) registerOnOneCore(besideStream bool) measure {
	name := "programs, register and deregister on one core, idle"
	if besideStream {
		name = "programs, register and deregister on one core, beside a stream"
	}
	confined := []string{"taskset", "--cpu-list", strconv.Itoa(senderCPU)}
	return measure{name, microseconds, func() (float64, error) {
		register, errRegister := program("register", "bare", 4<<10, r.briefly())
		streams, errStreams := program("streams", "events", 1, 4<<20, patience.Seconds()+r.briefly())
		if err := errors.Join(errRegister, errStreams); err != nil {
			return 0, err
		}
		return r.withPrivateDaemon(confined, func(host *netlab.Host, d daemon) (float64, error) {
			register := slices.Concat(confined, r.under(d, register...))
			if !besideStream {
				return figureOf(host, register)
			}
			stream, err := start(host, slices.Concat(confined, r.under(d, streams...))...)
			if err != nil {
				return 0, err
			}
			defer stream.end()
			if err := d.awaitTraffic(); err != nil {
				return 0, err
			}
			took, err := figureOf(host, register)
			return took, errors.Join(err, d.awaitTraffic())
		})
	}}
}

// awaitTraffic returns once the daemon has received more packets.
func (d daemon) awaitTraffic() error {
	before, err := d.status()
	if err != nil {
		return err
	}
	return await("the stream's packets", func() bool {
		now, err := d.status()
		return err == nil && now.Counters.RxPackets > before.Counters.RxPackets
	})
}
