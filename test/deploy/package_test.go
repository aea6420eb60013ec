//go:build packaging

package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/roced/roced/internal/testenv"
)

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// openDirectory is a temporary one that any user can read.
func openDirectory(t *testing.T) string {
	directory := t.TempDir()
	must(t, os.Chmod(filepath.Dir(directory), 0o755))
	return directory
}

// pack packs what make has built, for this machine, and returns the directory.
func pack(t *testing.T) string {
	out := openDirectory(t)
	run(t, "env", "ARCHITECTURES="+runtime.GOARCH, deployed("package"), out, "v1.2.3")
	return out
}

const deb = "roced_1.2.3_" + runtime.GOARCH + ".deb"

func filesUnder(t *testing.T, root string) []string {
	return slices.Sorted(strings.FieldsSeq(run(t, "find", root, "-type", "f", "-printf", "%P:%m\n")))
}

func TestThePackagesHoldTheSameFilesAndWorkOutsideTheCheckout(t *testing.T) {
	testenv.NeedRoot(t)
	testenv.NeedTools(t, "dpkg-deb", "rpm", "man", "setpriv", "ibv_rc_pingpong")
	out, root, unpacked := pack(t), openDirectory(t), t.TempDir()
	t.Chdir("/")
	run(t, "dpkg-deb", "--extract", filepath.Join(out, deb), root)
	files := filesUnder(t, root+"/usr")
	contains(t, strings.Join(files, " "), "bin/roced:755", "lib/roced/libibverbs.so.1:644", "lib/roced/librdmacm.so.1:644", "roced@.service:644", "_roced:644")
	for _, file := range files {
		if strings.Contains(file, ".so") && !strings.HasPrefix(file, "lib/roced/") {
			t.Errorf("%s could replace a library of the system's", file)
		}
	}
	run(t, "tar", "-xzf", filepath.Join(out, "roced-1.2.3-linux-"+runtime.GOARCH+".tar.gz"), "--strip-components=1", "-C", unpacked)
	if inTarball := filesUnder(t, unpacked); !slices.Equal(inTarball, files) {
		t.Errorf("the tarball has %q, and the .deb %q", inTarball, files)
	}
	inRPM := run(t, "rpm", "--dbpath", t.TempDir(), "-qlp", filepath.Join(out, "roced-1.2.3-1.*.rpm"))
	for _, file := range files {
		contains(t, inRPM, "/usr/"+file[:len(file)-len(":644")]+"\n")
	}

	roced := root + "/usr/bin/roced"
	asNobody := func(arguments ...string) string {
		return run(t, "setpriv", append([]string{"--reuid", "65534", "--regid", "65534", "--clear-groups", "env", "-i", "PATH=/usr/bin", roced}, arguments...)...)
	}
	contains(t, asNobody("demo", "--size", "10MiB"), "verified  every byte")
	contains(t, asNobody("run", "--memory", "--", "ibv_devinfo"), "roced0", "PORT_ACTIVE")
	settings := strings.Join(strings.Fields(asNobody("config", "check", root+"/usr/share/roced/example.toml")), " ")
	contains(t, settings, "control-port = 0 # line", "perftest = false # line")

	page := run(t, "man", "--warnings", "--local-file", root+"/usr/share/man/man1/roced.1.gz")
	if contains(t, page, "--perftest-memory", "SIGHUP"); strings.Contains(page, "troff") || strings.Contains(page, "%!") {
		t.Errorf("the man page is flawed:\n%s", page)
	}
	contains(t, run(t, "env", "COMP_LINE=roced serve --perftest-m", roced), "--perftest-memory\n")
}

func TestInstallHonoursPrefixAndDestdir(t *testing.T) {
	root := filepath.Join(t.TempDir(), "with space")
	place := []string{"-s", "-C", testenv.ModuleRoot(), "DESTDIR=" + root, "PREFIX=/opt/x"}
	run(t, "make", append(place, "install")...)
	contains(t, run(t, "cat", root+"/opt/x/lib/systemd/system/roced@.service"), "ExecStart=/opt/x/bin/roced serve")
	contains(t, run(t, root+"/opt/x/bin/roced", "--version"), "roced ")
	if all, inside := filesUnder(t, root), filesUnder(t, root+"/opt/x"); len(all) != len(inside) {
		t.Errorf("some of %q are outside the prefix", all)
	}
	run(t, "make", append(place, "uninstall")...)
	if left := filesUnder(t, root); len(left) > 0 {
		t.Errorf("%q are left", left)
	}
	output, _ := exec.Command("make", append(place, "PREFIX=relative", "install")...).CombinedOutput()
	contains(t, string(output), "give an absolute path")
}
