package perftest

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
)

// version is perftest's protocol version in hundredths: 606 is "6.06".
type version int

const (
	oldestVersion      version = 570
	negotiatingVersion version = 628
	// ourVersion suits every peer: old ones only test for oldestVersion.
	ourVersion version = 629

	versionSize = 16
)

var versionSyntax = regexp.MustCompile(`^(\d{1,3})\.(\d)(\d?)`)

func (v version) String() string { return fmt.Sprintf("%d.%02d", v/100, v%100) }

func (v version) encode() []byte {
	message := make([]byte, versionSize)
	copy(message, v.String())
	return message
}

func parseVersion(message []byte) (version, error) {
	text, _, _ := bytes.Cut(message, []byte{0})
	parts := versionSyntax.FindStringSubmatch(string(text))
	if parts == nil {
		return 0, fmt.Errorf("the peer sent %q for its version: it must be perftest, without --dont_xchg_versions", text)
	}
	hundredths, _ := strconv.Atoi(parts[1] + (parts[2] + parts[3] + "0")[:2]) // at most five digits
	if v := version(hundredths); v < oldestVersion {
		return 0, fmt.Errorf("the peer's perftest is version %v: upgrade it to %v or later", v, oldestVersion)
	}
	return version(hundredths), nil
}
