package config

import (
	"fmt"
	"strings"
	"unicode"
)

// lookAlike names a character that web pages and word processors put in an ASCII one's place, and returns
// what was meant. The name is empty for any other character.
func lookAlike(r rune) (name, meant string) {
	switch {
	case r <= unicode.MaxASCII:
		return "", string(r)
	case strings.ContainsRune("\u00A0\u2007\u202F", r):
		return "a no-break space", " "
	case unicode.Is(unicode.Zs, r):
		return "a typographic space", " "
	case unicode.Is(unicode.Cf, r):
		return "an invisible character", ""
	case strings.ContainsRune("“”„‟«»″", r):
		return "a curly quote", `"`
	case strings.ContainsRune("‘’‚‛′", r):
		return "a curly quote", "'"
	case unicode.Is(unicode.Pd, r) || r == '−':
		return "a typographic dash", "-"
	case '！' <= r && r <= '～':
		return "a full-width character", string(r - '！' + '!')
	}
	return "", string(r)
}

// retype returns text with each look-alike replaced, and advice on the first. That is empty if there is none.
func retype(text string) (plain, advice string) {
	var out strings.Builder
	for _, r := range text {
		name, meant := lookAlike(r)
		out.WriteString(meant)
		if name == "" || advice != "" {
			continue
		}
		fix := "type a plain " + meant + " in its place"
		switch meant {
		case "":
			fix = "delete it"
		case " ":
			fix = "type a plain space in its place"
		}
		advice = fmt.Sprintf("%s (%U): %s", name, r, fix)
	}
	return out.String(), advice
}

// blameLookAlike adds to the error about a key or a value any look-alike that its text has.
func blameLookAlike(err error, text string) error {
	if _, advice := retype(text); advice != "" {
		return fmt.Errorf("%w; it has %s", err, advice)
	}
	return err
}
