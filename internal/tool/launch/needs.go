package launch

import (
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// providers are the libraries of rdma-core that programs link, or load later, beside libibverbs.
var providers = []string{"libmlx5.so.1", "libefa.so.1"}

var systemDirectories = []string{"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib"}

// warnOfNewerNeeds names what a program, or a provider that it would find, needs and roced's libraries lack.
// The dynamic linker's own message does not mention roced, and UCX and libfabric drop it and use TCP.
func warnOfNewerNeeds(w io.Writer, program string) {
	libraries, err := Libraries()
	if err != nil {
		return
	}
	files := []string{program}
	directories := searchPath(program)
	for _, name := range providers {
		for _, directory := range directories {
			path := filepath.Join(directory, name)
			if _, err := os.Stat(path); err == nil {
				files = append(files, path)
				break
			}
		}
	}
	offered := map[string]bool{}
	for _, name := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
		for _, s := range dynamicSymbols(filepath.Join(libraries, name)) {
			offered[s.Name+"@"+s.Version] = true
		}
	}
	for _, file := range files {
		for _, s := range dynamicSymbols(file) {
			isOurs := strings.HasPrefix(s.Version, "IBVERBS_") || strings.HasPrefix(s.Version, "RDMACM_")
			if name := s.Name + "@" + s.Version; isOurs && s.Section == elf.SHN_UNDEF && !offered[name] {
				fmt.Fprintf(w, "roced: %q needs %q, which roced's libraries lack, so it cannot use roced0: "+
					"upgrade roced, or use a build for rdma-core 39 to 65\n", file, name)
				break
			}
		}
	}
}

// dynamicSymbols returns none for a script or a static program.
func dynamicSymbols(path string) []elf.Symbol {
	file, err := elf.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	symbols, _ := file.DynamicSymbols()
	return symbols
}

// searchPath returns the directories in which the dynamic linker looks for a program's libraries, in order.
func searchPath(program string) []string {
	var rpath, runpath []string
	if file, err := elf.Open(program); err == nil {
		defer file.Close()
		rpath, _ = file.DynString(elf.DT_RPATH)
		runpath, _ = file.DynString(elf.DT_RUNPATH)
	}
	if target, err := filepath.EvalSymlinks(program); err == nil {
		program = target
	}
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(program), "${ORIGIN}", filepath.Dir(program))
	lists := slices.Concat(rpath, []string{os.Getenv("LD_LIBRARY_PATH")}, runpath, systemDirectories)
	return filepath.SplitList(origin.Replace(strings.Join(lists, ":")))
}
