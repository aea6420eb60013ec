package mad

import "fmt"

// Reason is why a REJ refuses.
type Reason uint16

// The reasons that roced gives or acts on.
const (
	NoResources      Reason = 3
	Timeout          Reason = 4
	BadService       Reason = 8
	BadTransport     Reason = 9
	Stale            Reason = 10
	BadGID           Reason = 12
	BadAlternatePath Reason = 18
	BadMTU           Reason = 26
	ByConsumer       Reason = 28
)

var reasonNames = [...]string{
	1: "no queue pair", "no end-to-end context", "no resources", "timed out", "unsupported request",
	"bad communication ID", "bad communication instance", "nobody listens", "bad transport", "stale connection",
	"no reliable datagram channel", "bad GID", "bad LID", "bad service level", "bad traffic class", "bad hop limit",
	"bad packet rate", "bad alternate GID", "bad alternate LID", "bad alternate service level",
	"bad alternate traffic class", "bad alternate hop limit", "bad alternate packet rate", "CM redirect",
	"port redirect", "bad path MTU", "too few responder resources", "refused by the program", "bad RNR retry count",
	"duplicate communication ID", "bad class version", "bad flow label", "bad alternate flow label",
}

func (r Reason) String() string {
	if r == 0 || int(r) >= len(reasonNames) {
		return fmt.Sprintf("reason %d", uint16(r))
	}
	return reasonNames[r]
}

// Status is a SIDR_REP's verdict.
type Status uint8

// The statuses that roced gives.
const (
	Found     Status = 0
	NoService Status = 1
	Refused   Status = 2
)

func (s Status) String() string {
	names := [...]string{"found", "nobody listens", "refused by the program", "no queue pair", "redirect", "bad version"}
	if int(s) >= len(names) {
		return fmt.Sprintf("status %d", uint8(s))
	}
	return names[s]
}
