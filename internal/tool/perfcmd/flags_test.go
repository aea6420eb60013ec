package perfcmd

import (
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/internal/tool/perfargs"
)

func perftestParser() (*kong.Kong, *Command) {
	line := new(struct {
		Version  kong.VersionFlag
		Perftest Command `cmd:""`
	})
	return kong.Must(line, kong.Vars{"version": ""}), &line.Perftest
}

// askPerftest returns what a perftest program says to a flag. --version keeps it from starting a test.
func askPerftest(program, flag string) string {
	cmd := exec.Command(program, flag, "--version")
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	output, _ := cmd.CombinedOutput() // it fails even for --help
	return string(output)
}

func TestEveryFlagOfTheInstalledPerftestIsKnown(t *testing.T) {
	programs := []string{"raw_ethernet_bw"}
	for _, test := range perftest.Tests {
		programs = append(programs, "ib_"+test.String())
	}
	testenv.NeedTools(t, programs...)
	letters := map[string]string{}
	// getopt_long lists every flag for an empty abbreviation, even those that the help leaves out.
	for _, match := range regexp.MustCompile(`'(--[\w-]+)'`).FindAllStringSubmatch(askPerftest("ib_write_bw", "--=0"), -1) {
		letters[match[1]] = ""
	}
	for _, program := range programs {
		for _, match := range regexp.MustCompile(`(?m)^\s+(?:(-\w), +)?(--[\w-]+)`).FindAllStringSubmatch(askPerftest(program, "--help"), -1) {
			letters[match[2]] = max(letters[match[2]], match[1])
		}
	}
	if len(letters) < 100 {
		t.Fatalf("perftest names only the flags %v", letters)
	}

	parser, _ := perftestParser()
	outcome := func(flag string) string {
		expanded, err := perfargs.Rewrite(parser.Model, []string{"perftest", flag})
		if err != nil {
			return err.Error()
		}
		return strings.Join(expanded, " ")
	}
	for name, letter := range letters {
		ours, theirs := outcome(name), askPerftest("ib_write_bw", name+"=0")
		switch {
		case strings.Contains(theirs, "unrecognized option"): // in the help, but not in this build
		case strings.Contains(ours, "unknown flag"), strings.Contains(ours, "ambiguous"):
			t.Error(ours)
		case strings.Contains(ours, "needs a value") == strings.Contains(theirs, "doesn't allow an argument"):
			t.Errorf("%s: we and perftest differ on whether it takes a value: %s", name, ours)
		case letter != "" && outcome(letter) != ours:
			t.Errorf("%s gives %q, and %s gives %q", letter, outcome(letter), name, ours)
		}
	}
}

func TestPerftestLinesBecomeOptions(t *testing.T) {
	for line, change := range map[string]func(*perftest.Options){
		"-d mlx5_0 -i 1 -x 3 -F --CPU-freq=true -I 0 -e": func(*perftest.Options) {},
		"--socket s --no-ecn --qp-rate 1 --cpu 0 --json": func(*perftest.Options) {},
		"-RbNq4 -s4K host --report_gbit": func(o *perftest.Options) {
			o.RDMACM, o.Bidirectional, o.NoPeak, o.QPs, o.Size, o.Host, o.Gbits = true, true, true, 4, 4096, "host", true
		},
		"-l 16":                  func(o *perftest.Options) { o.Moderation = 16 },
		"-o 128":                 func(o *perftest.Options) { o.Outstanding = 16 },
		"-l 16 -Q 4":             func(o *perftest.Options) { o.Moderation = 4 },
		"-n 10 --iters=0x20":     func(o *perftest.Options) { o.Iterations = 32 },
		"-D 3 -f 0":              func(o *perftest.Options) { o.Duration, o.Margin = 3*time.Second, new(time.Duration) },
		"-T 106 --retry_count 0": func(o *perftest.Options) { o.TrafficClass, o.Retries = 106, new(uint8) },
		"--rate_limit=5 --rate_units p --rate_limit_type SW --burst 2": func(o *perftest.Options) {
			o.Pace = perftest.Pace{Rate: 5, Unit: perftest.Messages, Shared: true, Burst: 2}
		},
	} {
		parser, command := perftestParser()
		arguments, err := perfargs.Rewrite(parser.Model, strings.Fields("perftest ib_write_bw "+line))
		if err == nil {
			_, err = parser.Parse(arguments)
		}
		if err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		want := perftest.Options{
			Test: perftest.Test{Verb: perftest.Write}, Port: 18515, AckTimeout: 14, Retries: new(uint8(7)), Pace: perftest.Pace{Unit: perftest.Gigabits},
		}
		change(&want)
		if got, err := command.options(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives\n%+v, %v; want\n%+v", line, got, err, want)
		}
	}
}

func TestTheManualNamesEveryFlagOfRocedPerftest(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.ModuleRoot(), "docs", "perftest.md"))
	if err != nil {
		t.Fatal(err)
	}
	named := regexp.MustCompile(`--?[\w-]+`).FindAllString(string(page), -1)
	parser, _ := perftestParser()
	for _, f := range perfargs.Command(parser.Model).Flags {
		if (f.Group == nil || f.Group.Key != "NIC") && !slices.Contains(named, "--"+f.Name) && !slices.Contains(named, "-"+string(f.Short)) {
			t.Errorf("the page lacks --%s", f.Name)
		}
	}
}
