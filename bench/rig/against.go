package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// build is a source tree, with its roced and its rig.
type build struct{ tree, roced, rig string }

var errNoSuchRow = errors.New("its rig has no such row")

// buildRevision builds a revision of the working directory's repository in an empty directory, or takes a tree that
// is already built. roced run loads the C libraries that lie beside its own binary, and so the revision's.
func buildRevision(revision, directory string, needsRig bool) (build, error) {
	b := build{tree: directory, rig: filepath.Join(directory, "rig")}
	var commands [][]string
	if _, err := os.Stat(filepath.Join(revision, "bin", "roced")); err == nil {
		if b.tree, err = filepath.Abs(revision); err != nil {
			return b, err
		}
	} else {
		progress("building %s", revision)
		archive := filepath.Join(directory, "source.tar")
		commands = [][]string{
			{"git", "archive", "--output", archive, "--end-of-options", revision},
			{"tar", "--extract", "--file", archive, "--directory", directory},
			{"make", "-C", directory, "build"},
		}
	}
	b.roced = filepath.Join(b.tree, "bin", "roced")
	if needsRig {
		commands = append(commands, []string{"go", "build", "-C", b.tree, "-o", b.rig, "./bench/rig"})
	}
	for _, command := range commands {
		if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return b, fmt.Errorf("build %s: %s: %w: %s", revision, strings.Join(command, " "), err, out)
		}
	}
	return b, nil
}

// takeWithRig has the build's own rig take a figure, and reads it from the rig's progress.
func (b build) takeWithRig(name string, seconds int) (float64, error) {
	quoted := regexp.QuoteMeta(name)
	cmd := exec.Command(b.rig, "--roced", b.roced, "--rounds", "1", "--seconds", strconv.Itoa(seconds), "--only", "^"+quoted+"$")
	cmd.Dir = b.tree
	out, err := cmd.CombinedOutput()
	switch {
	case strings.Contains(string(out), noRowMatches):
		return 0, errNoSuchRow
	case err != nil:
		return 0, fmt.Errorf("%w: %s", err, out)
	}
	return findFigure(`(?m)^round 1: `+quoted+`: (\S+)`, out)
}

// comparison is one row in two builds: ours, then theirs.
type comparison struct {
	rows    [2]row
	samples [2][]float64
	// skipped says why there are no figures.
	skipped error
}

// compare runs the chosen rows with this build and with another revision's. This rig drives both binaries
// where it can. A row whose engine is linked into the rig is run by each build's own rig.
func (r *rig) compare() error {
	ourRows, err := r.chosenRows()
	if err != nil {
		return err
	}
	directory, err := os.MkdirTemp("", "rig")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	builds := [2]build{{tree: ".", roced: r.Roced}}
	if builds[0].rig, err = os.Executable(); err != nil {
		return err
	}
	needsRig := slices.ContainsFunc(ourRows, func(row row) bool { return row.linked })
	if builds[1], err = buildRevision(r.Against, directory, needsRig); err != nil {
		return err
	}
	theirs := *r
	theirs.Roced = builds[1].roced
	theirRows, err := theirs.chosenRows()
	if err != nil {
		return err
	}

	var comparisons []*comparison
	for i, ours := range ourRows {
		if slices.ContainsFunc(ourRows[:i], func(earlier row) bool { return earlier.work.name == ours.work.name }) {
			continue
		}
		c := &comparison{rows: [2]row{ours, theirRows[i]}}
		if ours.linked {
			for side, b := range builds {
				c.rows[side].work.run = func() (float64, error) { return b.takeWithRig(ours.work.name, r.Seconds) }
			}
			if r.UnitCapabilities {
				c.skipped = errors.New("its rig may lack --unit-capabilities")
			}
		}
		comparisons = append(comparisons, c)
	}
	labels := [2]string{"this build", r.Against}
	for round := range r.Rounds {
		for _, c := range comparisons {
			if err := c.sample(round, labels); err != nil {
				return err
			}
		}
	}
	fmt.Printf("| Work | This build: median (range) | %s: median (range) | Ratio (range) |\n|---|---|---|---|\n", r.Against)
	for _, c := range comparisons {
		fmt.Println(c)
	}
	return nil
}

// sample lets the builds take turns at going first.
func (c *comparison) sample(round int, labels [2]string) error {
	for turn := 0; turn < 2 && c.skipped == nil; turn++ {
		side := (round + turn) % 2
		m := c.rows[side].work
		m.name += ", " + labels[side]
		switch value, err := m.take(round); {
		case errors.Is(err, errNoSuchRow):
			c.skipped = errNoSuchRow
		case err != nil:
			return err
		default:
			c.samples[side] = append(c.samples[side], value)
		}
	}
	return nil
}

func (c *comparison) String() string {
	ours, theirs := c.rows[0], c.rows[1]
	if c.skipped != nil {
		return fmt.Sprintf("| %s | | not run: %v | |", ours.work.name, c.skipped)
	}
	ratio := ""
	if !slices.Contains(c.samples[1], 0) {
		each := ratios(c.samples[0], c.samples[1])
		overall := median(each)
		if ours.pooled != nil {
			overall = ours.pooled() / theirs.pooled()
		}
		ratio = fmt.Sprintf("%.2f (%.2f–%.2f)", overall, slices.Min(each), slices.Max(each))
	}
	return fmt.Sprintf("| %s | %s | %s | %s |", ours.work.name, ours.spread(c.samples[0]), theirs.spread(c.samples[1]), ratio)
}
