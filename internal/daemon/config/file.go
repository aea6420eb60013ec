// Package config reads a TOML file whose keys are a command's flags. The flags' own struct gives the keys,
// the defaults and the parsing of values, so the two cannot drift apart.
package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the longest file, in bytes.
const MaxSize = 64 << 10

// entry is one "key = value".
type entry struct {
	key  string
	line int
	// value is a string, an int64, a float64, a bool, a date or a slice of any.
	value any
}

func atLine(line int, err error) error { return fmt.Errorf("line %d: %w", line, err) }

func readFile(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO with no writer would block
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if len(data) > MaxSize {
		return nil, fmt.Errorf("it is longer than %d bytes", MaxSize)
	}
	return data, errors.Unwrap(err)
}

func parse(data []byte) ([]entry, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	var values map[string]any
	if err := toml.Unmarshal(data, &values); err != nil {
		return nil, explainSyntax(data, err)
	}
	// Only the parser knows the lines.
	var entries []entry
	var parser unstable.Parser
	for parser.Reset(data); parser.NextExpression(); {
		expression := parser.Expression()
		key := expression.Key()
		key.Next()
		name, line := string(key.Node().Data), parser.Shape(key.Node().Raw).Start.Line
		if expression.Kind != unstable.KeyValue || !key.IsLast() {
			return nil, atLine(line, fmt.Errorf("the file has no sections: remove %q, and write each key on its own", name))
		}
		entries = append(entries, entry{name, line, values[name]})
	}
	return entries, parser.Error()
}

func explainSyntax(data []byte, err error) error {
	var syntax *toml.DecodeError
	if !errors.As(err, &syntax) {
		return err
	}
	line, column := syntax.Position()
	text := strings.Split(string(data), "\n")[line-1]
	// The parser reports one byte of a character, and so names the wrong one.
	culprit, size := utf8.DecodeRuneInString(text[min(column-1, len(text)):])
	_, advice := retype(string(culprit))
	if plain, lineAdvice := retype(text); advice == "" && toml.Unmarshal([]byte(plain+"\n"), new(map[string]any)) == nil {
		advice = lineAdvice // as for a closing quote, which is missed only at the line's end
	}
	if advice != "" {
		return atLine(line, fmt.Errorf("%.80q has %s", strings.Trim(text, " \t\r"), advice))
	}
	cause := strings.TrimPrefix(err.Error(), "toml: ")
	switch {
	case size > 1:
		cause = fmt.Sprintf("unexpected character %#U", culprit)
	case size == 1 && culprit == utf8.RuneError:
		cause = "a byte that is not UTF-8"
	}
	return atLine(line, fmt.Errorf(`%s in %.80q: write each key once, as key = 1, key = true, key = "text" or key = ["a", "b"], in UTF-8`,
		cause, strings.TrimSpace(text)))
}

// spell returns a single value as a flag would have it.
func spell(value any) (string, error) {
	switch value := value.(type) {
	case string:
		return value, nil
	case float64:
		return strconv.FormatFloat(value, 'f', -1, 64), nil
	case int64, bool:
		return fmt.Sprint(value), nil
	case []any:
		return "", errors.New("it takes no list here: remove the brackets")
	}
	return "", errors.New("it takes no date or table: write a number, true, false or text in quotes")
}
