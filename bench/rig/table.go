package main

import (
	"fmt"
	"os"
	"slices"
)

// measure takes one figure. Measures with one name are the same, and run once in a round.
type measure struct {
	name string
	unit string
	run  func() (float64, error)
}

// row compares work with a baseline. Without a baseline, the target is for the figure itself.
type row struct {
	work     measure
	baseline measure
	atLeast  float64
	atMost   float64
}

// sample takes each figure next to its baseline, round after round, so that noise hits both alike.
func (r *rig) sample(rows []row) (map[string][]float64, error) {
	samples := map[string][]float64{}
	for round := range r.Rounds {
		for _, row := range rows {
			for _, m := range []measure{row.baseline, row.work} {
				if m.run == nil || len(samples[m.name]) > round {
					continue
				}
				value, err := m.run()
				if err != nil {
					return nil, fmt.Errorf("%s: %w", m.name, err)
				}
				samples[m.name] = append(samples[m.name], value)
				fmt.Fprintf(os.Stderr, "round %d: %s: %.3g %s\n", round+1, m.name, value, m.unit)
			}
		}
	}
	return samples, nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func figure(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func spread(values []float64, unit string) string {
	return fmt.Sprintf("%s %s (%s–%s)", figure(median(values)), unit, figure(slices.Min(values)), figure(slices.Max(values)))
}

func printTable(rows []row, samples map[string][]float64) {
	fmt.Println("| Work | Median (range) | Baseline | Median (range) | Ratio | Target |\n|---|---|---|---|---|---|")
	for _, row := range rows {
		work := samples[row.work.name]
		judged, baseline, ratio := median(work), "", ""
		if row.baseline.run != nil {
			base := samples[row.baseline.name]
			ratios := make([]float64, len(work))
			for i := range work {
				ratios[i] = work[i] / base[i]
			}
			judged, baseline = median(ratios), spread(base, row.baseline.unit)
			ratio = fmt.Sprintf("%.2f", judged)
		}
		fmt.Printf("| %s | %s | %s | %s | %s | %s |\n",
			row.work.name, spread(work, row.work.unit), row.baseline.name, baseline, ratio, row.verdict(judged))
	}
}

func (r row) verdict(judged float64) string {
	var target string
	switch {
	case r.atLeast != 0:
		target = fmt.Sprintf("≥ %g", r.atLeast)
	case r.atMost != 0:
		target = fmt.Sprintf("≤ %g", r.atMost)
	}
	if judged < r.atLeast || r.atMost != 0 && judged > r.atMost {
		target += ", **missed**"
	}
	return target
}
