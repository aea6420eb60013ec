// Package api is what the daemon answers on its socket, for it and the commands that call it.
package api

import (
	"context"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/tool/perftest"
)

// StatusCall is the name of the call that returns a Status.
const StatusCall = "status"

// Status is a snapshot of a daemon.
type Status struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
	rdma.Status
	Control           connmgr.Status        `json:"control"`
	CM                ibcm.Status           `json:"cm"`
	Perftest          perftest.TargetStatus `json:"perftest"`
	CaptureFramesLost uint64                `json:"capture_frames_lost"`
	LogLinesDropped   uint64                `json:"log_lines_dropped"`
}

// HandleStatus registers StatusCall. Queue pair numbers help to forge packets, so only a privileged
// caller is shown queue pairs and transfers.
func HandleStatus(s *admin.Server, snapshot func() (Status, error)) {
	admin.Handle(s, StatusCall, func(_ context.Context, peer admin.Peer, _ struct{}) (Status, error) {
		status, err := snapshot()
		if !peer.Privileged() {
			status.QPs, status.Control.Transfers = []rdma.QPStatus{}, []connmgr.Transfer{}
		}
		return status, err
	})
}
