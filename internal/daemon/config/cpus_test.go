package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestCPUsAsOperatorsTypeThem(t *testing.T) {
	for value, want := range map[string]string{
		`2`: "[2]", `"2"`: "[2]", `[2]`: "[2]", `[]`: "[]", `[1, 2]`: "[1 2]", `"1,2"`: "[1 2]", `"0x10"`: "[16]", `"010"`: "[10]",
		`"0-1"`: "[0 1]", `"0,2-3"`: "[0 2 3]", `" 0, 2 - 3 "`: "[0 2 3]", `"0 2-3"`: "[0 2 3]", `["0-1", 4]`: "[0 1 4]",
		`"0-6:3"`: "[0 3 6]", `"0-1,1-2"`: "[0 1 2]", `1023`: "[1023]",
	} {
		if f, _, err := load(t, "cpu = "+value); err != nil || fmt.Sprint(f.CPU) != want {
			t.Errorf("%s gives %v, %v; want %s", value, f.CPU, err, want)
		}
	}
	for _, value := range []string{`-1`, `1024`, `"3-1"`, `"0-"`, `"0-1-2"`, `"0-4:0"`, `"0-99999999999"`, `"all"`, `1.5`, `true`, `","`, `" "`} {
		if _, _, err := load(t, "cpu = "+value); err == nil || !strings.Contains(err.Error(), "such as 2, 0-1 or 0,2-3") {
			t.Errorf("%s gives %v", value, err)
		}
	}
	if f, _, err := load(t, "cpu = 9", "--cpu", "0-1", "--cpu=4,5"); err != nil || fmt.Sprint(f.CPU) != "[0 1 4 5]" {
		t.Errorf("a repeated flag gives %v, %v", f.CPU, err)
	}
}
