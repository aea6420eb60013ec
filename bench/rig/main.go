// Command rig measures roced beside its baselines, in turns and several times, and prints the medians and
// ratios as a Markdown table. It needs root and two otherwise idle cores.
package main

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/alecthomas/kong"
)

// The cores of the two ends, as in barelink.
const senderCPU, receiverCPU = 0, 1

// rig holds the options that every measurement shares.
type rig struct {
	Roced   string         `default:"bin/roced" help:"The binary to measure."`
	Rounds  int            `default:"5" help:"How often each figure is taken."`
	Seconds int            `default:"1" help:"Length of one run."`
	Only    *regexp.Regexp `placeholder:"REGEXP" help:"Measure only the rows whose work matches."`
	Plot    string         `placeholder:"FILE" help:"Instead, draw rate against message size as SVG."`
	Profile string         `placeholder:"FILE" help:"Write a CPU profile of the measurements that run in this process."`
}

func (r *rig) duration() time.Duration { return time.Duration(r.Seconds) * time.Second }

func main() {
	var r rig
	command := kong.Parse(&r, kong.Description("Measure roced beside its baselines."))
	runtime.GOMAXPROCS(4) // two loops spin, and the rig itself must still run
	command.FatalIfErrorf(r.run())
}

func (r *rig) run() error {
	if os.Geteuid() != 0 {
		return errors.New("the rig makes network namespaces: run it as root")
	}
	if r.Profile != "" {
		file, err := os.Create(r.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if r.Plot != "" {
		return r.plot()
	}
	rows := slices.DeleteFunc(r.rows(), func(row row) bool { return r.Only != nil && !r.Only.MatchString(row.work.name) })
	if len(rows) == 0 {
		return fmt.Errorf("no row matches %q", r.Only)
	}
	samples, err := r.sample(rows)
	if err != nil {
		return err
	}
	printTable(rows, samples)
	return nil
}
