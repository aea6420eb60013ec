//go:build soak

// Package soak_test runs one daemon for a long time under loss, with queue pairs coming and going.
package soak_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/test/testbed"
)

var length = flag.Duration("length", 30*time.Minute, "how long to run; usage is compared with that after a sixth of it")

const (
	// roundInterval keeps the run to a small part of one core.
	roundInterval = 500 * time.Millisecond
	samples       = 30
	tolerance     = 0.10
)

func TestMain(m *testing.M) { testbed.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// usage is a daemon's between two rounds.
type usage struct{ residentKiB, descriptors float64 }

func usageOf(t *testing.T, daemon *testbed.Daemon) usage {
	daemon.Await("the clients' leaving", func() bool { s := daemon.Status(); return s.Perftest.Clients+s.Regions == 0 })
	time.Sleep(roundInterval) // for their connections to close
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.PID()))
	must(t, err)
	resident, err := strconv.ParseFloat(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	must(t, err)
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", daemon.PID()))
	must(t, err)
	return usage{resident, float64(len(descriptors))}
}

func TestSoak(t *testing.T) {
	n := testbed.New(t, testbed.Options{})
	daemon := n.A.StartDaemon("--backend", "xdp", "--perftest")
	daemon.Command("fault", "add", "drop", "--direction", "both", "--probability", "0.01")
	w := newWorkload(t, n, daemon, n.B.OpenNIC(device.Config{}, maxMessage))

	var baseline usage
	began, pace := time.Now(), time.Tick(roundInterval)
	for sample := 1; sample <= samples; sample++ {
		for ; time.Since(began) < *length*time.Duration(sample)/samples; <-pace {
			w.round()
		}
		now := usageOf(t, daemon)
		t.Logf("%v: %d queue pairs, %d MiB checked; %.0f KiB resident, %.0f descriptors",
			time.Since(began).Round(time.Second), w.queuePairs, w.checked>>20, now.residentKiB, now.descriptors)
		if sample <= samples/6 {
			baseline = now
		} else if math.Abs(now.residentKiB/baseline.residentKiB-1) > tolerance || math.Abs(now.descriptors/baseline.descriptors-1) > tolerance {
			t.Errorf("that is more than 10%% from %+v", baseline)
		}
	}
	counters := daemon.Status().Counters
	t.Logf("%d packets in, %d out, %d retransmitted\n%s", counters.RxPackets, counters.TxPackets, counters.RetransmittedPackets, daemon.Command("fault", "list"))
	if counters.RetransmittedPackets == 0 || counters.OutOfSequence == 0 {
		t.Error("no packet was lost")
	}
}
