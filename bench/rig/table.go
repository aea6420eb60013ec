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

// row compares work with a baseline, if it has one.
type row struct {
	work     measure
	baseline measure
	// linked is set if the work runs code that is compiled into the rig, and not only the roced binary.
	linked bool
	// pooled, if set, is the figure over all rounds, in place of the rounds' median.
	pooled func() float64
}

// take runs the measure and reports progress. --against reads that line from any revision's rig.
func (m measure) take(round int) (float64, error) {
	value, err := m.run()
	if err != nil {
		return 0, fmt.Errorf("%s: %w", m.name, err)
	}
	progress("round %d: %s: %.3g %s", round+1, m.name, value, m.unit)
	return value, nil
}

func progress(format string, arguments ...any) { fmt.Fprintf(os.Stderr, format+"\n", arguments...) }

// sharedRun is a run that gives several figures. It is repeated when one of them is wanted again.
type sharedRun[T any] struct {
	run    func() (T, error)
	result T
	runs   int
}

func share[T any](run func() (T, error)) *sharedRun[T] { return &sharedRun[T]{run: run} }

func (s *sharedRun[T]) figure(of func(T) float64) func() (float64, error) {
	taken := 0
	return func() (_ float64, err error) {
		if taken == s.runs {
			if s.result, err = s.run(); err != nil {
				return 0, err
			}
			s.runs++
		}
		taken = s.runs
		return of(s.result), nil
	}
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
				value, err := m.take(round)
				if err != nil {
					return nil, err
				}
				samples[m.name] = append(samples[m.name], value)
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

func spread(middle float64, values []float64, unit string) string {
	return fmt.Sprintf("%s %s (%s–%s)", figure(middle), unit, figure(slices.Min(values)), figure(slices.Max(values)))
}

func (r row) spread(rounds []float64) string {
	if r.pooled != nil {
		return spread(r.pooled(), rounds, r.work.unit)
	}
	return spread(median(rounds), rounds, r.work.unit)
}

func ratios(work, base []float64) []float64 {
	each := make([]float64, len(work))
	for i := range work {
		each[i] = work[i] / base[i]
	}
	return each
}

func printTable(rows []row, samples map[string][]float64) {
	fmt.Println("| Work | Median (range) | Baseline | Median (range) | Ratio |\n|---|---|---|---|---|")
	for _, row := range rows {
		work := samples[row.work.name]
		baseline, ratio := "", ""
		if row.baseline.run != nil {
			base := samples[row.baseline.name]
			baseline = spread(median(base), base, row.baseline.unit)
			ratio = fmt.Sprintf("%.2f", median(ratios(work, base)))
		}
		fmt.Printf("| %s | %s | %s | %s | %s |\n", row.work.name, row.spread(work), row.baseline.name, baseline, ratio)
	}
}
