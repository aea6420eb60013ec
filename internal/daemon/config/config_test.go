package config

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"unicode/utf16"

	"github.com/alecthomas/kong"
)

type flags struct {
	Name    string
	Mode    string `enum:"auto,fast" default:"auto"`
	Verbose bool   `negatable:"" default:"true"`
	MaxRate float64
	Port    int `default:"7"`
	CPU     CPUs
}

func load(t testing.TB, text string, arguments ...string) (flags, *Settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	commandLine, err := kong.Must(&flags{}).Parse(arguments)
	if err != nil {
		t.Fatal(err)
	}
	var f flags
	s, err := Load(&f, path, commandLine)
	return f, s, err
}

const sample = "# a comment\nname = \"é, x\"\nmode = 'fast'\nverbose = false\nmax-rate = 0.5\ncpu = [\n  1,\n  2,\n]\n"

func wide(text string) string {
	bytes := []byte{0xFF, 0xFE}
	for _, unit := range utf16.Encode([]rune(text)) {
		bytes = append(bytes, byte(unit), byte(unit>>8))
	}
	return string(bytes)
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	for name, text := range map[string]string{
		"plain": sample, "a BOM": "\uFEFF" + sample, "CRLF": strings.ReplaceAll(sample, "\n", "\r\n"), "UTF-16": wide(sample),
		"no last newline": strings.TrimSpace(sample), "at the limit": sample + strings.Repeat("#", MaxSize-len(sample)),
		"other spellings": "NAME='é, x'\n\tMode = \"FAST\"\n--verbose = 'no'\nmax_rate = '0.5'\ncpu = '1,2'",
	} {
		if f, _, err := load(t, text); err != nil || fmt.Sprint(f) != "{é, x fast false 0.5 7 [1 2]}" {
			t.Errorf("%s gives %v, %v", name, f, err)
		}
	}
}

func TestFlagsWinEvenWithTheirDefaults(t *testing.T) {
	f, s, err := load(t, sample+"port = 8", "--mode=auto", "--verbose", "--cpu=3")
	if err != nil || fmt.Sprint(f) != "{é, x auto true 0.5 8 [3]}" {
		t.Fatal(f, err)
	}
	for key, want := range map[string]string{"port": "line 10: bad", "mode": ""} {
		if got := s.Locate(Blame(key, errors.New("bad"))).Error(); !strings.Contains(got, want) || (want == "") != (got == "bad") {
			t.Errorf("%q is located as %q", key, got)
		}
	}
}

func TestEachFaultNamesItsLineAndFix(t *testing.T) {
	for text, want := range map[string]string{
		"\nprot = 1":                      `line 2: there is no key "prot": did you mean "port"?`,
		"\"a\\nb\\u001b-long\" = 1":       `line 1: there is no key "a\nb\x1b-long": use one of name, mode,`,
		"port = 1\nport = 2":              "line 2: ",
		"port = 1\nPORT = 2":              "line 2: port is set on line 1 too",
		"\n\n[nic]\nport = 1":             `line 3: the file has no sections: remove "nic"`,
		"nic.port = 1":                    "line 1: the file has no sections",
		"mode = fast":                     `in "mode = fast": write each key once, as key = 1`,
		"mode = 'slow'":                   `line 1: mode: "slow" is not one of auto, fast`,
		"cpu = [1,\n2]\nport = 'x'":       "line 3: port: ",
		"port = 1.5":                      "line 1: port: ",
		"port = [1]":                      "remove the brackets",
		"cpu = [[1]]":                     "remove the brackets",
		"cpu = ['']":                      "a value is empty",
		"name = 2020-01-01":               "no date or table",
		"verbose = 2":                     "line 1: verbose: ",
		"name = 'caf\xe9'":                "a byte that is not UTF-8",
		"port =\u00a01":                   "has a no-break space (U+00A0): type a plain space in its place",
		"\u00a0port = 1":                  "line 1: \"\\u00a0port = 1\" has a no-break space",
		"port = 1\u00a0\r\n":              "a no-break space (U+00A0)",
		"cpu = [1,\n\u202f2]":             "line 2: \"\\u202f2]\" has a no-break space (U+202F)",
		"mode = 'fast\u00a0'":             "it has a no-break space",
		"name = “x”":                      `has a curly quote (U+201C): type a plain " in its place`,
		"name = \"x”\r\n":                 "a curly quote (U+201D)",
		"name = ‘x’":                      "a curly quote (U+2018): type a plain ' in",
		"cpu = '0–1'":                     "a typographic dash (U+2013): type a plain - in",
		"\n\ufeffport = 1":                "an invisible character (U+FEFF): delete it",
		"port ＝ 1":                        "a full-width character (U+FF1D): type a plain = in",
		"é = 1":                           "unexpected character U+00E9 'é'",
		"mode = fast # it’s":              "write each key once",
		"cpu = [1,\n":                     "line ",
		strings.Repeat("#", MaxSize+1):    "longer than 65536 bytes",
		"a = " + strings.Repeat("[", 6e4): "line 1",
	} {
		if _, _, err := load(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}

func TestWhatIsNoFileIsRefusedAtOnce(t *testing.T) {
	directory := t.TempDir()
	for _, path := range []string{directory, "/dev/zero", filepath.Join(directory, "absent")} {
		if _, err := Load(&flags{}, path, nil); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("%s gives %v", path, err)
		}
	}
	fifo := filepath.Join(directory, "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(&flags{}, fifo, nil); err != nil {
		t.Errorf("a pipe with no writer is empty, but gives %v", err)
	}
}

func FuzzWhatIsPrintedLoadsAsTheSame(f *testing.F) {
	for _, seed := range []string{sample, wide(sample), "", "name = \"a'b\\n\\t\\\\\"", "max-rate = inf", "[a", "port = 0x10"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, s, err := load(t, text)
		if err != nil {
			return
		}
		var printed strings.Builder
		if err := s.Print(&printed); err != nil {
			t.Fatal(err)
		}
		if second, _, err := load(t, printed.String()); err != nil || fmt.Sprint(first) != fmt.Sprint(second) {
			t.Errorf("%v is printed as\n%s\nwhich gives %v, %v", first, &printed, second, err)
		}
	})
}
