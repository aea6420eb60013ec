// Package doctor checks whether an interface is ready for roced, and says how to make it so.
package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/link/mode"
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

// Run examines an interface, and prints the findings. It fails if a check does.
func Run(ctx context.Context, iface string, peer netip.Addr, socket string, asJSON bool) error {
	facts, err := Gather(ctx, iface, peer)
	if err != nil {
		return err
	}
	if facts.Program, err = os.Executable(); err != nil {
		return err
	}
	facts.Daemon = findDaemon(ctx, iface, socket)
	if facts.Daemon != nil {
		// The advice is for the daemon, whose capabilities need not be this user's.
		facts.iface.Unprivileged = facts.iface.Unprivileged && facts.Daemon.Mode == mode.UDP
	}
	findings := facts.Examine()
	if asJSON {
		err = json.NewEncoder(os.Stdout).Encode(findings)
	} else {
		var text strings.Builder
		for _, f := range findings {
			fmt.Fprintf(&text, "%-8s%-13s%s\n", f.Verdict, f.Check, f.Detail)
			if f.Fix != "" {
				fmt.Fprintf(&text, "%-21sfix: %s\n", "", f.Fix)
			}
		}
		_, err = fmt.Print(text.String())
	}
	if slices.ContainsFunc(findings, func(f Finding) bool { return f.Verdict == Fail }) {
		return errors.Join(err, errors.New("a check failed"))
	}
	return err
}

// findDaemon gives a daemon whose socket this user may not open the benefit of the doubt.
func findDaemon(ctx context.Context, iface, path string) *Daemon {
	conn, err := admin.Dial(path)
	if errors.Is(err, fs.ErrPermission) {
		return &Daemon{}
	} else if err != nil {
		return nil
	}
	conn.Close()
	var status api.Status
	if admin.Call(ctx, path, api.StatusCall, nil, &status) != nil || status.Interface != iface {
		return nil
	}
	return &Daemon{Mode: mode.Mode(status.Mode), Reason: status.Reason}
}
