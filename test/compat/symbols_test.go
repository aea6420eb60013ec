package compat_test

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"testing"
)

func TestCSymbols(t *testing.T) {
	var facts []string
	folder := libraries(t)
	for _, name := range []string{"libibverbs.so.1", "librdmacm.so.1"} {
		library, err := elf.Open(filepath.Join(folder, name))
		must(t, err)
		defer library.Close()
		soname, err := library.DynString(elf.DT_SONAME)
		must(t, err)
		facts = append(facts, fmt.Sprint(name, " soname ", soname))
		symbols, err := library.DynamicSymbols()
		must(t, err)
		for _, s := range symbols {
			if s.Section != elf.SHN_UNDEF && s.Section != elf.SHN_ABS && s.Version != "ROCED_PRIVATE" {
				facts = append(facts, fmt.Sprintf("%s %s@%s %v", name, s.Name, s.Version, elf.ST_TYPE(s.Info)))
			}
		}
	}
	hold(t, "c-symbols.txt", facts)
}
