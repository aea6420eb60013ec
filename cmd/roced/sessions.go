package main

import (
	"go.uber.org/zap"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/session"
)

// newSessions returns what a daemon offers its clients, on an interface or on the memory link.
func newSessions(d *device.Device, connections *ibcm.Manager, log *zap.Logger) *session.Service {
	sessions := session.New(d, log)
	sessions.ServeCM(connections)
	return sessions
}
