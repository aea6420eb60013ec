// Package admin is the daemon's Unix socket. A connection carries one call: a JSON request, then a JSON
// reply. Or it opens a session, which package session serves.
package admin

import (
	"encoding/json"
	"time"
)

// Version changes when a call's meaning does. Adding a call or a field leaves it alone.
const Version = 1

// The bounds on clients.
const (
	// MaxRequest is the longest request, in bytes.
	MaxRequest = 64 << 10
	// MaxClients is how many of one user's connections are served at once, sessions aside. Another is told
	// so and closed. A job's processes may all connect together.
	MaxClients = 512
	// CallTimeout is how long a client has to send its request, a handler to answer it, and the client
	// to take the reply.
	CallTimeout = 5 * time.Second
)

type request struct {
	Version   int             `json:"version"`
	Call      string          `json:"call"`
	Arguments json.RawMessage `json:"arguments,omitempty"`
}

type reply struct {
	Version int             `json:"version"`
	Error   string          `json:"error,omitempty"`
	Result  json.RawMessage `json:"result,omitempty"`
}
