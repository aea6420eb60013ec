package perfargs

import (
	"slices"
	"strings"
	"testing"
)

var someFlags = []Flag{
	{Names: []string{"all"}, Short: 'a'},
	{Names: []string{"size"}, Short: 's', TakesValue: true},
	{Names: []string{"qp"}, Short: 'q', TakesValue: true},
	{Names: []string{"qp-timeout"}, TakesValue: true},
	{Names: []string{"report_gbits"}},
	{Names: []string{"report-histogram", "report-histogrm"}},
	{Names: []string{"qp-rate"}, TakesValue: true, Extra: true},
}

func TestArgumentsAreReadAsGetoptDoes(t *testing.T) {
	for line, want := range map[string]string{
		"write_bw -Fas64 host -q 2":      "write_bw --all --size=64 host --qp=2",
		"-s -a":                          "--size=-a",
		"--report_gbit --siz 1 --siz=2":  "--report_gbits --size=1 --size=2",
		"--qp 1 --qp- 2 --qp-r 3":        "--qp=1 --qp-timeout=2 --qp-rate=3",
		"--report-hist --all=false":      "--report-histogram --all=false",
		"-i 1 -dmlx5_0 --inline 0 -S0 -": "-",
		"--force-link=ethernet":          "",
		"-a -- -a --use_cuda":            "--all -- -a --use_cuda",
	} {
		if got, err := Expand(strings.Fields(line), someFlags); err != nil || strings.Join(got, " ") != want {
			t.Errorf("%s becomes %q, %v; want %s", line, got, err, want)
		}
	}
}

func TestBadArgumentsAreNamed(t *testing.T) {
	for line, want := range map[string]string{
		"--q 1":          "--q is ambiguous: it may be --qp, --qp-timeout",
		"--report-gbits": "did you mean --report_gbits?",
		"--=1":           `unknown flag "--"`,
		"-aü":            `unknown flag "-ü"`,
		"-a -s":          "-s (--size) needs a value",
		"-ag":            "-g (--mcg) is refused: roced perftest has no multicast: leave it out at both ends",
		"-S 3":           "give --tclass",
		"--pkey 1":       "--pkey_index is refused",
	} {
		_, err := Expand(strings.Fields(line), someFlags)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want one with %q", err, want)
		}
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("write_bw -Fas64 --report_gbit --qp- 2 -i 1 -- -x")
	f.Add("--size= -\x00 -s")
	f.Fuzz(func(t *testing.T, line string) {
		once, err := Expand(strings.Split(line, " "), someFlags)
		if err != nil {
			return
		}
		if twice, err := Expand(once, someFlags); err != nil || !slices.Equal(once, twice) {
			t.Errorf("%q becomes %q, and then %q, %v", line, once, twice, err)
		}
	})
}
