// Package perfargs reads the command line of roced perftest as perftest's getopt_long does.
package perfargs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/alecthomas/kong"
)

// Flag is a flag of the command line.
type Flag struct {
	// Names are the long names. Expand writes the first.
	Names      []string
	Short      rune
	TakesValue bool
	// Extra marks a flag that the newest perftest lacks. It never makes an abbreviation of one of perftest's ambiguous.
	Extra bool

	// refusal is set for a flag that Expand leaves out. It returns what to do instead, or "" if the value is harmless.
	refusal func(value string) string
}

// Expand reads arguments as getopt_long does, and writes each of the command's flags as --name or
// --name=value. It leaves out those of perftest that change nothing here, and refuses the rest by name.
func Expand(arguments []string, commands []Flag) ([]string, error) {
	e := expansion{flags: slices.Concat(commands, otherFlags), rest: arguments}
	for len(e.rest) > 0 {
		var err error
		word := e.rest[0]
		e.rest = e.rest[1:]
		switch {
		case word == "--":
			return slices.Concat(e.expanded, []string{word}, e.rest), nil
		case strings.HasPrefix(word, "--"):
			err = e.long(word[2:])
		case strings.HasPrefix(word, "-") && word != "-":
			err = e.cluster([]rune(word[1:]))
		default:
			e.expanded = append(e.expanded, word)
		}
		if err != nil {
			return nil, err
		}
	}
	return e.expanded, nil
}

type expansion struct {
	flags          []Flag
	rest, expanded []string
}

func (e *expansion) long(word string) error {
	name, value, attached := strings.Cut(word, "=")
	f, err := e.find(name)
	if err != nil {
		return err
	}
	return e.take(f, value, attached)
}

// find prefers a whole name, then a prefix of one of perftest's, then a prefix of an extra one.
func (e *expansion) find(name string) (Flag, error) {
	begins := func(whole string) bool { return name != "" && strings.HasPrefix(whole, name) }
	for _, matches := range []func(Flag) bool{
		func(f Flag) bool { return slices.Contains(f.Names, name) },
		func(f Flag) bool { return !f.Extra && slices.ContainsFunc(f.Names, begins) },
		func(f Flag) bool { return slices.ContainsFunc(f.Names, begins) },
	} {
		var found Flag
		var candidates []string
		for _, f := range e.flags {
			if matches(f) {
				found, candidates = f, append(candidates, "--"+f.Names[0])
			}
		}
		if len(candidates) == 1 {
			return found, nil
		} else if len(candidates) > 1 {
			slices.Sort(candidates)
			return Flag{}, fmt.Errorf("--%s is ambiguous: it may be %s", name, strings.Join(candidates, ", "))
		}
	}
	return Flag{}, e.unknown(name)
}

func (e *expansion) unknown(name string) error {
	const longestName, mostSlips = 64, 2
	distance := func(f Flag) int { return levenshtein.ComputeDistance(name[:min(len(name), longestName)], f.Names[0]) }
	if nearest := slices.MinFunc(e.flags, func(a, b Flag) int { return distance(a) - distance(b) }); distance(nearest) <= min(mostSlips, len(name)/2) {
		return fmt.Errorf("unknown flag %q: did you mean --%s?", "--"+name, nearest.Names[0])
	}
	return fmt.Errorf("unknown flag %q: roced perftest --help lists them", "--"+name)
}

// cluster takes short flags, up to the first with a value.
func (e *expansion) cluster(letters []rune) error {
	for i, letter := range letters {
		at := slices.IndexFunc(e.flags, func(f Flag) bool { return f.Short == letter && letter != 0 })
		if at < 0 {
			return fmt.Errorf("unknown flag %q: roced perftest --help lists them", "-"+string(letter))
		}
		if f, tail := e.flags[at], string(letters[i+1:]); f.TakesValue {
			return e.take(f, tail, tail != "")
		} else if err := e.take(f, "", false); err != nil {
			return err
		}
	}
	return nil
}

func (e *expansion) take(f Flag, value string, attached bool) error {
	if f.TakesValue && !attached {
		if len(e.rest) == 0 {
			return fmt.Errorf("%v needs a value", f)
		}
		value, e.rest = e.rest[0], e.rest[1:]
	}
	switch {
	case f.refusal != nil:
		if instead := f.refusal(value); instead != "" {
			return fmt.Errorf("%v is refused: %s", f, instead)
		}
	case f.TakesValue || attached:
		e.expanded = append(e.expanded, "--"+f.Names[0]+"="+value)
	default:
		e.expanded = append(e.expanded, "--"+f.Names[0])
	}
	return nil
}

func (f Flag) String() string {
	if f.Short == 0 {
		return "--" + f.Names[0]
	}
	return fmt.Sprintf("-%c (--%s)", f.Short, f.Names[0])
}

// Rewrite prepares the arguments of roced perftest, which follow getopt_long's rules, for the parser.
func Rewrite(model *kong.Application, arguments []string) ([]string, error) {
	if len(arguments) == 0 || arguments[0] != "perftest" {
		return arguments, nil
	}
	var flags []Flag
	for _, f := range slices.Concat(Command(model).AllFlags(false)...) {
		own := f.Group == nil || f.Group.Key == "NIC" || f.Group.Key == "Only in roced"
		flag := Flag{Names: append([]string{f.Name}, f.Aliases...), Short: f.Short, TakesValue: !f.IsBool(), Extra: own}
		if f.Name == "version" {
			flag.Short = 'V'
		}
		flags = append(flags, flag)
		if f.Tag.Negatable != "" {
			flags = append(flags, Flag{Names: []string{"no-" + f.Name}, Extra: own})
		}
	}
	expanded, err := Expand(arguments, flags)
	if err != nil {
		return nil, usageError{err}
	}
	return expanded, nil
}

// Command finds roced perftest in the parser's model.
func Command(model *kong.Application) *kong.Node {
	return model.Children[slices.IndexFunc(model.Children, func(n *kong.Node) bool { return n.Name == "perftest" })]
}

// usageError has the exit status of the parser's own errors.
type usageError struct{ error }

func (usageError) ExitCode() int { return 80 }
