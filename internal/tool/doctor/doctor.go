// Package doctor checks whether an interface is ready for roced, and says how to make it so.
package doctor

import (
	"fmt"
	"io"

	"github.com/kballard/go-shellquote"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts.
const (
	OK Verdict = "ok"
	// Warn is what works, but slowly or with loss.
	Warn Verdict = "warn"
	// Fail is what keeps roced from starting or from reaching the peer.
	Fail Verdict = "fail"
	// Unknown is what the kernel or the driver does not tell.
	Unknown Verdict = "unknown"
)

// Finding is the outcome of one check.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	// Fix is a shell command, to be run as root.
	Fix string `json:"fix,omitempty"`
}

func finding(verdict Verdict, format string, arguments ...any) Finding {
	return Finding{Verdict: verdict, Detail: fmt.Sprintf(format, arguments...)}
}

func (f Finding) fix(words ...string) Finding {
	f.Fix = shellquote.Join(words...)
	return f
}

// Examine runs every check.
func (f *Facts) Examine() (findings []Finding) {
	type check struct {
		name string
		run  func() Finding
	}
	checks := []check{
		{"privileges", f.checkPrivileges}, {"kernel", f.checkKernel}, {"link", f.checkLink}, {"address", f.checkAddress},
		{"xdp", f.checkXDP}, {"mtu", f.checkMTU}, {"queues", f.checkQueues}, {"offloads", f.checkOffloads},
		{"qdisc", f.checkQdisc}, {"pause", f.checkPause}, {"port", f.checkPort}, {"xdp-program", f.checkProgram},
	}
	if f.peer.IsValid() {
		checks = append(checks, check{"route", f.checkRoute}, check{"neighbour", f.checkNeighbour})
	}
	for _, c := range checks {
		found := c.run()
		found.Check = c.name
		findings = append(findings, found)
	}
	return findings
}

// Print writes a line for each finding, and one for its fix.
func Print(out io.Writer, findings []Finding) error {
	for _, f := range findings {
		text := fmt.Sprintf("%-8s%-13s%s\n", f.Verdict, f.Check, f.Detail)
		if f.Fix != "" {
			text += fmt.Sprintf("%-21sfix: %s\n", "", f.Fix)
		}
		if _, err := io.WriteString(out, text); err != nil {
			return err
		}
	}
	return nil
}
