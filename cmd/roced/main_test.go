package main

import (
	"encoding/hex"
	"os"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"roced": main})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata/script",
		RequireExplicitExec: true,
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"unhex": unhex},
	})
}

// unhex is "unhex OUT IN...": it joins files of hex digits into a binary file.
func unhex(ts *testscript.TestScript, _ bool, args []string) {
	var digits []string
	for _, name := range args[1:] {
		digits = append(digits, strings.Fields(ts.ReadFile(name))...)
	}
	data, err := hex.DecodeString(strings.Join(digits, ""))
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o600))
}
