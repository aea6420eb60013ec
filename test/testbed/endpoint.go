package testbed

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Endpoint drives rxepeer's endpoint program: one queue pair and one region on Soft-RoCE's code.
type Endpoint struct {
	// QPN, RKey and Address are what a peer needs; MTU is the largest path MTU that the link carries.
	QPN     uint32 `json:"qpn"`
	RKey    uint32 `json:"rkey"`
	Address uint64 `json:"addr"`
	MTU     int    `json:"mtu"`

	process         *RxeProcess
	commands, reply *os.File
	replies         *bufio.Reader
	scratch         string
}

// Access is a set of remote rights.
type Access int

// The rights, as verbs numbers them.
const (
	LocalOnly    Access = 1
	RemoteWrite  Access = 2
	RemoteRead   Access = 4
	RemoteAtomic Access = 8
)

// EndpointOptions describe the queue pair and its region, which starts as zeros.
type EndpointOptions struct {
	Size int
	// Type is "rc", the default, "uc" or "ud".
	Type string
	IPv6 bool
	// Access is every right if zero.
	Access Access
	// QKey is 0x11111111 if zero.
	QKey uint32
}

// StartEndpoint starts an endpoint in the host and opens it.
func (h *Host) StartEndpoint(options EndpointOptions) *Endpoint {
	h.t.Helper()
	stdin, commands, err := os.Pipe()
	must(h.t, err)
	defer stdin.Close()
	reply, stdout, err := os.Pipe()
	must(h.t, err)
	defer stdout.Close()
	h.t.Cleanup(func() { commands.Close(); reply.Close() })

	cmd := rxeCommand("endpoint")
	cmd.Stdin, cmd.Stdout = stdin, stdout
	e := &Endpoint{process: h.startRxe(cmd), commands: commands, reply: reply, replies: bufio.NewReader(reply)}
	// The endpoint's arguments cannot hold spaces, which TempDir keeps out of its name.
	e.scratch = filepath.Join(h.t.TempDir(), "region")
	stdout.Close() // so that a crash shows as the end of the replies
	e.Open(options)
	return e
}

// PID returns the ID of the endpoint's process.
func (e *Endpoint) PID() int { return e.process.PID() }

// Open replaces the queue pair and the region.
func (e *Endpoint) Open(o EndpointOptions) {
	e.process.host.t.Helper()
	e.do(e, "open size=%d type=%s gid=%d access=%d qkey=%d", o.Size, cmp.Or(o.Type, "rc"), GID(o.IPv6),
		cmp.Or(o.Access, RemoteWrite|RemoteRead|RemoteAtomic), cmp.Or(o.QKey, 0x11111111))
}

// Peer is the other end of a connection, or the destination of every UD send.
type Peer struct {
	IP  netip.Addr
	QPN uint32
	// SendPSN is the first that the endpoint sends, ReceivePSN the first that it expects.
	SendPSN, ReceivePSN uint32
	// MTU is the endpoint's own if zero.
	MTU int
	// Settings are further arguments of the connect command, such as "retry=2".
	Settings []string
}

// Connect makes the queue pair ready to send. The peer's host must answer ARP or neighbour discovery.
func (e *Endpoint) Connect(p Peer) {
	e.process.host.t.Helper()
	e.do(nil, "connect ip=%v qpn=%d psn=%d remote_psn=%d mtu=%d %s",
		p.IP, p.QPN, p.SendPSN, p.ReceivePSN, cmp.Or(p.MTU, e.MTU), strings.Join(p.Settings, " "))
}

// Put copies data into the region.
func (e *Endpoint) Put(offset int, data []byte) {
	t := e.process.host.t
	t.Helper()
	must(t, os.WriteFile(e.scratch, data, 0o600))
	e.do(nil, "load file=%s off=%d len=%d", e.scratch, offset, len(data))
}

// Get copies data out of the region.
func (e *Endpoint) Get(offset, length int) []byte {
	t := e.process.host.t
	t.Helper()
	e.do(nil, "save file=%s off=%d len=%d", e.scratch, offset, length)
	data, err := os.ReadFile(e.scratch)
	must(t, err)
	return data
}

// Operation is what a Request does.
type Operation string

// The operations.
const (
	Write          Operation = "write"
	WriteImmediate Operation = "write_imm"
	Send           Operation = "send"
	SendImmediate  Operation = "send_imm"
	SendInvalidate Operation = "send_inv"
	Read           Operation = "read"
	CompareSwap    Operation = "cas"
	FetchAdd       Operation = "faa"
)

// Request is a work request. Each operation ignores the fields that it has no use for.
type Request struct {
	Operation Operation
	ID        uint64
	// Offset and Length are in the endpoint's region. An atomic leaves the old value at Offset.
	Offset, Length     int
	Address            uint64
	RKey               uint32
	Immediate          uint32
	Compare, Swap, Add uint64
	Unsignalled, Fence bool
}

// Post posts a request.
func (e *Endpoint) Post(r Request) {
	e.process.host.t.Helper()
	line := fmt.Sprintf("%s id=%d off=%d", r.Operation, r.ID, r.Offset)
	switch r.Operation {
	case CompareSwap:
		line += fmt.Sprintf(" compare=%d swap=%d", r.Compare, r.Swap)
	case FetchAdd:
		line += fmt.Sprintf(" add=%d", r.Add)
	case WriteImmediate, SendImmediate:
		line += fmt.Sprintf(" len=%d imm=%d", r.Length, r.Immediate)
	default:
		line += fmt.Sprintf(" len=%d", r.Length)
	}
	switch r.Operation {
	case Send, SendImmediate:
	case SendInvalidate:
		line += fmt.Sprintf(" rkey=%d", r.RKey)
	default:
		line += fmt.Sprintf(" addr=%d rkey=%d", r.Address, r.RKey)
	}
	if r.Unsignalled {
		line += " signaled=0"
	}
	if r.Fence {
		line += " fence=1"
	}
	e.do(nil, "%s", line)
}

// FastKey returns the one key that a peer may invalidate.
func (e *Endpoint) FastKey() uint32 {
	e.process.host.t.Helper()
	var reply struct{ RKey uint32 }
	e.do(&reply, "fast_key")
	return reply.RKey
}

// PostReceive posts a receive. On UD the data follows a 40-byte header.
func (e *Endpoint) PostReceive(id uint64, offset, length int) {
	e.process.host.t.Helper()
	e.do(nil, "recv id=%d off=%d len=%d", id, offset, length)
}

// Completion is a work completion.
type Completion struct {
	ID uint64 `json:"id"`
	// Status is an ibv_wc_status, so zero is success.
	Status     int    `json:"status"`
	StatusText string `json:"status_text"`
	// Opcode is "send", "write", "read", "cas", "faa", "recv" or "recv_write_imm"; empty after a failure.
	Opcode      string  `json:"opcode"`
	Length      int     `json:"len"`
	Immediate   *uint32 `json:"imm"`
	Invalidated *uint32 `json:"invalidated"`
	SourceQPN   uint32  `json:"src_qpn"`
}

// Poll returns the next completion, if one comes within the limit.
func (e *Endpoint) Poll(limit time.Duration) (c Completion, ok bool) {
	t := e.process.host.t
	t.Helper()
	refusal := e.ask(&c, fmt.Sprintf("poll ms=%d", limit.Milliseconds()), limit+Deadline)
	if refusal != "" && refusal != "timeout" {
		t.Fatalf("endpoint: poll: %s", refusal)
	}
	return c, refusal == ""
}

// Complete returns the next completion, which must come and be a success.
func (e *Endpoint) Complete() Completion {
	t := e.process.host.t
	t.Helper()
	c, ok := e.Poll(Deadline)
	if !ok {
		t.Fatalf("endpoint: no completion in %v", Deadline)
	} else if c.Status != 0 {
		t.Fatalf("endpoint: request %d failed: %s", c.ID, c.StatusText)
	}
	return c
}

// EndpointState is the queue pair's state.
type EndpointState struct {
	// State is "reset", "init", "rtr", "rts", "sqd", "sqe" or "error".
	State string `json:"state"`
	// SendPSN is the next to be sent, ReceivePSN the next expected.
	SendPSN    uint32 `json:"psn"`
	ReceivePSN uint32 `json:"remote_psn"`
}

// State queries the queue pair.
func (e *Endpoint) State() (state EndpointState) {
	e.process.host.t.Helper()
	e.do(&state, "state")
	return state
}

// Close ends the endpoint and returns its counters.
func (e *Endpoint) Close() RxeCounters {
	e.process.host.t.Helper()
	e.commands.Close()
	e.process.Succeed()
	return e.process.Counters()
}

func (e *Endpoint) do(reply any, format string, arguments ...any) {
	t := e.process.host.t
	t.Helper()
	command := fmt.Sprintf(format, arguments...)
	if refusal := e.ask(reply, command, Deadline); refusal != "" {
		t.Fatalf("endpoint: %s: %s", command, refusal)
	}
}

func (e *Endpoint) ask(reply any, command string, limit time.Duration) (refusal string) {
	t := e.process.host.t
	t.Helper()
	must(t, e.reply.SetReadDeadline(time.Now().Add(limit)))
	_, err := fmt.Fprintln(e.commands, command)
	must(t, err)
	line, err := e.replies.ReadBytes('\n')
	if err != nil {
		t.Fatalf("endpoint: no reply to %s: %v", command, err)
	}
	var outcome struct{ Error string }
	must(t, json.Unmarshal(line, &outcome))
	if reply != nil {
		must(t, json.Unmarshal(line, reply))
	}
	return outcome.Error
}
