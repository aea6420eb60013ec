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
	Roced            string         `default:"bin/roced" help:"The binary to measure."`
	Rounds           int            `default:"5" help:"How often each figure is taken."`
	Seconds          int            `default:"1" help:"Length of one run."`
	Only             *regexp.Regexp `placeholder:"REGEXP" help:"Measure only the rows whose work matches."`
	Against          string         `placeholder:"REV" help:"Compare each row with this git revision's build, or a built tree's, instead of with its baseline."`
	LinkMTU          []int          `default:"1500,9000" help:"Link MTUs that unmodified programs and TCP try on two hosts. The best counts."`
	Serve            []string       `placeholder:"FLAG" help:"Further flags for the daemons of the path rows, such as --serve=--backend=xdp."`
	AckSamples       int            `default:"100000" help:"ACKs timed for each ACK delay, over all rounds."`
	LargeRegion      int            `default:"1" placeholder:"GIB" help:"GiB that one program registers while the pauses of another are timed."`
	UnitCapabilities bool           `help:"Open interfaces with only the systemd unit's four capabilities."`
	Plot             string         `placeholder:"FILE" help:"Instead, draw rate against message size as SVG."`
	Profile          string         `placeholder:"FILE" help:"Write a CPU profile of the measurements that run in this process."`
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
	if r.Rounds < 1 || r.Seconds < 1 || r.AckSamples < 1 || r.LargeRegion < 1 {
		return errors.New("--rounds, --seconds, --ack-samples and --large-region must be at least 1")
	}
	if len(r.LinkMTU) == 0 {
		return errors.New("--link-mtu needs at least one MTU, such as 1500")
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
	if r.Against != "" {
		return r.compare()
	}
	rows, err := r.chosenRows()
	if err != nil {
		return err
	}
	samples, err := r.sample(rows)
	if err != nil {
		return err
	}
	printTable(rows, samples)
	return nil
}

// noRowMatches is what --against looks for in any revision's rig, so it must not change.
const noRowMatches = "no row matches"

func (r *rig) chosenRows() ([]row, error) {
	rows := slices.DeleteFunc(r.rows(), func(row row) bool { return r.Only != nil && !r.Only.MatchString(row.work.name) })
	if len(rows) == 0 {
		return nil, fmt.Errorf("%s %q", noRowMatches, r.Only)
	}
	return rows, nil
}
