package compat_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

func TestFlags(t *testing.T) {
	facts := lines(run(t, roced(t), "list-flags"))
	// The flags that perftest ignores need not be in the parser's model, so they are tried.
	accepts := func(flag string) bool {
		return exec.CommandContext(t.Context(), roced(t), strings.Fields("perftest write_bw "+flag+" --help")...).Run() == nil
	}
	if accepts("--no-such-flag") {
		t.Fatal("--help hides a wrong flag")
	}
	for _, flag := range []string{"-d mlx5_0", "--ib-dev=mlx5_0", "-x 3", "--gid-index=3", "-F", "--CPU-freq"} {
		if accepts(flag) {
			facts = append(facts, "roced perftest accepts "+flag)
		}
	}
	hold(t, "flags.txt", facts)
}

func TestConfigDefaults(t *testing.T) {
	hold(t, "config-defaults.txt", settingsIn(t, run(t, roced(t), "config", "check", temporary(t, ""))))
}

// A release's config.toml is what its roced config check printed for a file that set every key.
func TestAReleasesConfigFileMeansTheSame(t *testing.T) {
	eachRelease(t, func(t *testing.T, folder string) {
		file := absolute(t, filepath.Join(folder, "config.toml"))
		if recording() {
			printed := run(t, roced(t), "config", "check", absolute(t, "testdata/every-key.toml"))
			must(t, os.WriteFile(file, []byte(printed), 0o644))
		}
		holdTo(t, filepath.Join(folder, "config-values.txt"), settingsIn(t, run(t, roced(t), "config", "check", file)))
	})
}

func settingsIn(t *testing.T, text string) (facts []string) {
	var settings map[string]any
	must(t, toml.Unmarshal([]byte(text), &settings))
	for key, value := range settings {
		facts = append(facts, fmt.Sprintf("%s = %#v", key, value))
	}
	return facts
}
