package main

import (
	"cmp"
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
	"github.com/roced/roced/internal/tool/doctor"
)

type doctorCommand struct {
	Interface string     `arg:"" help:"The Ethernet interface."`
	Peer      netip.Addr `arg:"" optional:"" help:"An IP address whose route and neighbour to check."`
	Socket    string     `placeholder:"PATH" help:"The socket of the interface's daemon, if that is not the default."`
	JSON      bool       `help:"Print the findings as a JSON array."`
}

func (c *doctorCommand) Run(ctx context.Context) error {
	facts, err := doctor.Gather(ctx, c.Interface, c.Peer)
	if err != nil {
		return err
	}
	if facts.Program, err = os.Executable(); err != nil {
		return err
	}
	facts.Daemon = c.findDaemon(ctx)
	findings := facts.Examine()
	if c.JSON {
		err = json.NewEncoder(os.Stdout).Encode(findings)
	} else {
		err = doctor.Print(os.Stdout, findings)
	}
	if slices.ContainsFunc(findings, func(f doctor.Finding) bool { return f.Verdict == doctor.Fail }) {
		return errors.Join(err, errors.New("a check failed"))
	}
	return err
}

// findDaemon gives a daemon whose socket this user may not open the benefit of the doubt.
func (c *doctorCommand) findDaemon(ctx context.Context) *doctor.Daemon {
	path := cmp.Or(c.Socket, admin.DefaultPath(c.Interface))
	conn, err := admin.Dial(path)
	if errors.Is(err, fs.ErrPermission) {
		return &doctor.Daemon{}
	} else if err != nil {
		return nil
	}
	conn.Close()
	var status api.Status
	if admin.Call(ctx, path, api.StatusCall, nil, &status) != nil || status.Interface != c.Interface {
		return nil
	}
	return &doctor.Daemon{Mode: mode.Mode(status.Mode), Reason: status.Reason}
}
