package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"

	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/link/mode"
)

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
	findings := facts.Examine()
	if asJSON {
		err = json.NewEncoder(os.Stdout).Encode(findings)
	} else {
		err = Print(os.Stdout, findings)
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
