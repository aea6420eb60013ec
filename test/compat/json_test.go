package compat_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

// jsonValues reads a series of JSON values. Numbers keep their spelling.
func jsonValues(t *testing.T, text string) (values []any) {
	t.Helper()
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	for decoder.More() {
		var value any
		must(t, decoder.Decode(&value))
		values = append(values, value)
	}
	return values
}

// jsonFields gives the path and the type of each field in a command's output.
func jsonFields(t *testing.T, command, output string) (facts []string) {
	t.Helper()
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, field := range value {
				walk(path+"."+key, field)
			}
		case []any:
			for _, element := range value {
				walk(path+"[]", element)
			}
		case json.Number:
			facts = append(facts, path+" number")
		case string, bool:
			facts = append(facts, fmt.Sprintf("%s %T", path, value))
		}
	}
	for _, value := range jsonValues(t, output) {
		walk(command+" ", value)
	}
	return facts
}

// sameJSON reports each part of want that got lacks or has changed. An object may have gained fields.
func sameJSON(t *testing.T, path string, got, want any) {
	t.Helper()
	switch want := want.(type) {
	case map[string]any:
		object, _ := got.(map[string]any)
		for key, field := range want {
			sameJSON(t, path+"."+key, object[key], field)
		}
	case []any:
		array, _ := got.([]any)
		if len(array) != len(want) {
			t.Errorf("%s has %d elements, want %d", path, len(array), len(want))
			return
		}
		for i := range want {
			sameJSON(t, fmt.Sprintf("%s[%d]", path, i), array[i], want[i])
		}
	default:
		if got != want {
			t.Errorf("%s is %#v, want %#v", path, got, want)
		}
	}
}
