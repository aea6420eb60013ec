package referee

import "fmt"

// A Rule is something that the transport demands. docs/decode.md lists the names, which are a promise.
type Rule string

// The rules.
const (
	RepeatEqualsOriginal Rule = "repeat-equals-original"
	GoBackToNAK          Rule = "go-back-to-nak"
	RNRWait              Rule = "rnr-wait"
	PayloadFitsMTU       Rule = "payload-fits-mtu"
	WriteLength          Rule = "write-length"
	ReadLength           Rule = "read-length"
	Pad                  Rule = "pad"
	OpcodeOrder          Rule = "opcode-order"
	ReservedSyndrome     Rule = "reserved-syndrome"
	ConsecutivePSNs      Rule = "consecutive-psns" // only with Options.Lossless
)

// A Violation is a packet that breaks a rule.
type Violation struct {
	Rule  Rule   `json:"rule"`
	Frame int    `json:"frame"`
	Text  string `json:"text"`
}

func (v Violation) String() string {
	return fmt.Sprintf("frame %d breaks %s: %s", v.Frame, v.Rule, v.Text)
}

func violation(rule Rule, p *Packet, format string, arguments ...any) *Violation {
	subject := fmt.Sprintf("%v > %v QP 0x%06x PSN %d: ", p.Source, p.Dest, uint32(p.DestQP()), p.PSN())
	return &Violation{rule, p.Frame, subject + fmt.Sprintf(format, arguments...)}
}
