package server

import (
	"context"
	"os"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/device"
)

// StatusCall is the name of the call that returns a Status.
const StatusCall = "status"

// Status is a snapshot of a daemon.
type Status struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
	device.Status
	Control connmgr.Status `json:"control"`
}

// HandleStatus registers StatusCall.
func HandleStatus(s *Server, version string, d *device.Device, control *connmgr.Manager) {
	Handle(s, StatusCall, func(context.Context, Peer, struct{}) (Status, error) {
		status := Status{Version: version, PID: os.Getpid(), Control: control.Status()}
		var err error
		status.Status, err = d.Status()
		return status, err
	})
}
