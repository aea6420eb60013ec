package main

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestQuantilesArePooledOverRoundsOfOneRunEach(t *testing.T) {
	const perRound = 50000
	runs := 0
	rows := quantileRows("delay", func() (samples []float64, _ error) {
		for i := range perRound {
			samples = append(samples, float64(runs*perRound+perRound-i))
		}
		runs++
		return samples, nil
	})
	samples, err := (&rig{Rounds: 2}).sample(rows)
	if err != nil || runs != 2 {
		t.Fatal(runs, err)
	}
	for i, want := range []string{"50000 µs (25000–75000)", "99990 µs (49995–99995)", "100000 µs (50000–100000)"} {
		if got := rows[i].spread(samples[rows[i].work.name]); got != want {
			t.Errorf("%s is %s, want %s", rows[i].work.name, got, want)
		}
	}
}

func TestBuildsTakeTurnsAtGoingFirst(t *testing.T) {
	var order string
	var c comparison
	for side, value := range []float64{3, 2} {
		c.rows[side].work = measure{"work", gigabits, func() (float64, error) { order += fmt.Sprint(side); return value, nil }}
	}
	for round := range 3 {
		if err := c.sample(round, [2]string{}); err != nil {
			t.Fatal(err)
		}
	}
	if want := "| work | 3 Gbit/s (3–3) | 2 Gbit/s (2–2) | 1.50 (1.50–1.50) |"; order != "011001" || c.String() != want {
		t.Errorf("the order is %s and the row is %v", order, &c)
	}
}

func TestTheCapabilitiesAreTheUnits(t *testing.T) {
	unit, err := os.ReadFile("../../deploy/roced@.service")
	if err != nil {
		t.Fatal(err)
	}
	names := strings.ReplaceAll(strings.TrimPrefix(unitCapabilityNames, "-all"), ",+", " cap_")
	if line := "AmbientCapabilities=" + strings.ToUpper(names[1:]) + "\n"; !strings.Contains(string(unit), line) {
		t.Errorf("the unit lacks %q", line)
	}
}
