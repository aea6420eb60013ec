package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/agnivade/levenshtein"
	"github.com/alecthomas/kong"
	"github.com/pelletier/go-toml/v2"
)

// Settings are a struct of flags, and where each value came from.
type Settings struct {
	path  string
	flags []*kong.Flag
	lines map[string]int // of the keys whose value is the file's
	given map[string]bool
}

// Load fills a struct with its defaults, then from the file unless path is empty, and then from those of
// its flags that a parsed command line gives. The command line may be nil.
func Load(into any, path string, commandLine *kong.Context) (*Settings, error) {
	parser, err := kong.New(into, kong.NoDefaultHelp())
	if err == nil {
		_, err = parser.Parse(nil)
	}
	if err != nil {
		return nil, err
	}
	s := &Settings{path: path, flags: parser.Model.Flags, lines: map[string]int{}, given: map[string]bool{}}
	if path != "" {
		data, err := readFile(path)
		if err == nil {
			err = s.apply(data)
		}
		if err != nil {
			return nil, fmt.Errorf("%q: %w", path, err)
		}
	}
	for _, step := range cmp.Or(commandLine, &kong.Context{}).Path {
		if step.Flag == nil {
			continue
		}
		if flag := s.flag(step.Flag.Name); flag != nil {
			flag.Target.Set(step.Flag.Target)
			s.given[flag.Name] = true
			delete(s.lines, flag.Name)
		}
	}
	return s, nil
}

func (s *Settings) apply(data []byte) error {
	entries, err := parse(data)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if err := s.set(e); err != nil {
			return atLine(e.line, blameLookAlike(err, fmt.Sprint(e.key, e.value)))
		}
	}
	return nil
}

func (s *Settings) flag(name string) *kong.Flag {
	if i := slices.IndexFunc(s.flags, func(f *kong.Flag) bool { return f.Name == name }); i >= 0 {
		return s.flags[i]
	}
	return nil
}

func (s *Settings) set(e entry) error {
	name := strings.TrimLeft(strings.ReplaceAll(strings.ToLower(e.key), "_", "-"), "-")
	flag := s.flag(name)
	if flag == nil {
		return fmt.Errorf("there is no key %.64q: %s", e.key, s.suggest(name))
	}
	if earlier, again := s.lines[name]; again {
		return fmt.Errorf("%s is set on line %d too: keep one", name, earlier)
	}
	s.lines[name] = e.line
	values, isList := e.value.([]any)
	if !isList || !takesList(flag) {
		values = []any{e.value}
	}
	flag.Target.SetZero()
	for _, value := range values {
		if err := setValue(flag, value); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// takesList differs from flag.IsSlice for a named type such as CPUs.
func takesList(flag *kong.Flag) bool { return flag.Target.Kind() == reflect.Slice }

func setValue(flag *kong.Flag, value any) error {
	text, err := spell(value)
	if err != nil {
		return err
	}
	if flag.Enum != "" {
		text = strings.ToLower(text)
		if !flag.EnumMap()[text] {
			return fmt.Errorf("%.64q is not one of %s", text, strings.Join(flag.EnumSlice(), ", "))
		}
	}
	if text == "" && takesList(flag) {
		return errors.New("a value is empty: remove it")
	}
	return flag.Mapper.Decode(&kong.DecodeContext{Value: flag.Value, Scan: kong.Scan().PushTyped(text, kong.FlagValueToken)}, flag.Target)
}

func (s *Settings) suggest(name string) string {
	names := make([]string, len(s.flags))
	for i, flag := range s.flags {
		names[i] = flag.Name
	}
	name = name[:min(len(name), 64)]
	distance := func(other string) int { return levenshtein.ComputeDistance(name, other) }
	if nearest := slices.MinFunc(names, func(a, b string) int { return distance(a) - distance(b) }); distance(nearest) <= 2 {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	return "use one of " + strings.Join(names, ", ")
}

// Changed returns the keys whose values differ from those of other, which was loaded into the same type.
func (s *Settings) Changed(other *Settings) (keys []string) {
	for i, flag := range s.flags {
		ours, theirs := flag.Target, other.flags[i].Target
		if takesList(flag) && ours.Len()+theirs.Len() == 0 {
			continue
		}
		if !reflect.DeepEqual(ours.Interface(), theirs.Interface()) {
			keys = append(keys, flag.Name)
		}
	}
	return keys
}

// Keep takes one key's value back from earlier settings.
func (s *Settings) Keep(key string, earlier *Settings) {
	s.flag(key).Target.Set(earlier.flag(key).Target)
}

// Print writes every key with its value and origin, as a file that gives the same settings.
func (s *Settings) Print(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, flag := range s.flags {
		line, err := toml.Marshal(map[string]any{flag.Name: flag.Target.Interface()})
		if err != nil {
			return fmt.Errorf("print %s: %w", flag.Name, err)
		}
		origin := "default"
		if number, ok := s.lines[flag.Name]; ok {
			origin = fmt.Sprint("line ", number)
		} else if s.given[flag.Name] {
			origin = "flag"
		}
		fmt.Fprintf(w, "%s\t# %s\n", strings.TrimSpace(string(line)), origin)
	}
	return w.Flush()
}

// keyError is a fault in one key's value.
type keyError struct {
	key string
	error
}

func (e keyError) Unwrap() error { return e.error }

// Blame marks an error, unless it is nil, as the fault of a key.
func Blame(key string, err error) error {
	if err == nil {
		return nil
	}
	return keyError{key, err}
}

// Locate adds the file and the line to an error that blames a key whose value is the file's.
func (s *Settings) Locate(err error) error {
	blamed, _ := errors.AsType[keyError](err)
	if line, ok := s.lines[blamed.key]; ok {
		return fmt.Errorf("%q: %w", s.path, atLine(line, err))
	}
	return err
}
