// Package api is what the daemon answers on its socket, for it and the commands that call it.
package api

import (
	"fmt"
	"strings"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/daemon/target"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/link/fault"
	"github.com/roced/roced/internal/rdma"
)

// The calls. Those on fault rules return the rules that they concerned.
const (
	StatusCall      = "status"
	CaptureCall     = "capture"
	FaultAddCall    = "fault.add"
	FaultListCall   = "fault.list"
	FaultRemoveCall = "fault.remove"
	FaultClearCall  = "fault.clear"
)

// CaptureArguments are those of CaptureCall.
type CaptureArguments struct {
	Snaplen int `json:"snaplen"`
}

// Status is a snapshot of a daemon.
type Status struct {
	Version string `json:"version"`
	PID     int    `json:"pid"`
	rdma.Status
	Control           connmgr.Status `json:"control"`
	CM                ibcm.Status    `json:"cm"`
	Perftest          target.Status  `json:"perftest"`
	CaptureFramesLost uint64         `json:"capture_frames_lost"`
	LogLinesDropped   uint64         `json:"log_lines_dropped"`
}

// FaultArguments returns the arguments of roced fault add that make the rule again.
func FaultArguments(r fault.Rule) string {
	text := fmt.Sprintf("%s --direction %s", r.Action, r.Direction)
	if r.DestQP != nil {
		text += fmt.Sprintf(" --qp %#x", uint32(*r.DestQP))
	}
	if r.Opcode != nil {
		text += " --opcode " + strings.TrimPrefix(r.Opcode.String(), "opcode ")
	}
	if r.PSN != nil {
		text += fmt.Sprintf(" --psn %#x", uint32(*r.PSN))
	}
	if r.RelativePSN != nil {
		text += fmt.Sprintf(" --relative-psn %d", uint32(*r.RelativePSN))
	}
	if r.Round != 0 {
		text += fmt.Sprintf(" --round %d", r.Round)
	}
	if r.Peer.IsValid() {
		text += fmt.Sprintf(" --peer %v", r.Peer)
	}
	if r.Skip != 0 {
		text += fmt.Sprintf(" --nth %d", r.Skip+1)
	}
	if r.Skip != 0 || r.Count != 0 {
		text += fmt.Sprintf(" --count %d", r.Count)
	}
	if r.Probability != 1 {
		text += fmt.Sprintf(" --probability %g", r.Probability)
	}
	if r.Probability != 1 || r.Action == fault.Corrupt {
		text += fmt.Sprintf(" --seed %d", r.Seed)
	}
	if r.Delay != 0 {
		text += fmt.Sprintf(" --delay %v", r.Delay)
	}
	switch code := int(r.Syndrome & 0x1F); {
	case r.Action == fault.RNRNak:
		text += fmt.Sprintf(" --timer %v", strings.Replace(r.Syndrome.RNRWait().String(), "µ", "u", 1))
	case r.Action == fault.Nak && code < len(fault.NakNames):
		text += " --code " + fault.NakNames[code]
	case r.Action == fault.Nak:
		text += fmt.Sprintf(" --code %d", code)
	}
	return text
}
