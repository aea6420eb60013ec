package main

import (
	"go.uber.org/zap"

	"github.com/roced/roced/internal/cm"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/session"
)

// newSessions returns what a daemon offers its clients, on an interface or on the memory link.
func newSessions(d *device.Device, _ *cm.Manager, log *zap.Logger) *session.Service {
	return session.New(d, log)
}
