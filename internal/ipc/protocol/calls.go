package protocol

import (
	"math"
)

// Call is what a request asks for. The connection manager's are 0x100 to 0x1ff.
type Call uint16

// The calls, each with its request and its reply.
const (
	CallHello          Call = iota + 1 // Hello; Welcome, with the ring memory and the event channel
	CallPort                           // nothing; Port
	CallResolve                        // Address; nothing, with a socket on which a second reply, Hop, follows
	CallStatus                         // nothing; JSON, with the caller's queue pairs only
	CallClose                          // Object; nothing
	CallOpenChannel                    // nothing; Object, with the channel
	CallNewDomain                      // nothing; Object
	CallGrantMemory                    // nothing, with the caller's /proc/self/mem and maps, or a socket for MemoryAccess; nothing
	CallMapMemory                      // Size; Object, with the memory
	CallRegister                       // Register; Region
	CallCreateCQ                       // CreateCQ; Queue
	CallResizeCQ                       // Setting; Queue
	CallModerateCQ                     // Moderation; nothing
	CallCreateSRQ                      // CreateSRQ; Queue
	CallSetSRQLimit                    // Setting; nothing
	CallSRQLimit                       // Object; Setting
	CallCreateQP                       // CreateQP; QP
	CallModifyQP                       // ModifyQP; nothing
	CallConnectQP                      // ModifyQP, without a mask; nothing
	CallQueryQP                        // Object; Attributes
	CallQPStatus                       // Object; JSON
	CallSetRateLimit                   // Setting, in bits a second; nothing
	CallJoin                           // Membership; nothing
	CallLeave                          // Membership; nothing
	CallCreateHandle                   // CreateHandle; Object
	CallReregister                     // Reregister; nothing
	CallSealStream                     // Object; nothing. The region takes no more, and its ring lasts until CallClose
	CallGrantPool                      // nothing, with the caller's pool; nothing
	CallRegisterPooled                 // RegisterPooled; Region
	CallSetMemoryState                 // Setting; nothing
	CallPortFile                       // the path of one of PortFiles; its text. It may stand in place of the hello, and is then the only call
)

// Kind is a kind of object. A session that ends closes its objects in this order.
type Kind uint32

// The kinds.
const (
	KindQP Kind = iota
	KindHandle
	KindWindow // or a fast region
	KindRegion
	KindSRQ
	KindCQ
	KindDomain
	KindMemory
	KindChannel
	Kinds
)

// Object names one of the caller's objects. A queue pair's number is its QPN. No number is zero.
type Object struct {
	Kind   Kind
	Number uint32
}

// Hello opens a session.
type Hello struct {
	// AllEvents asks also for the kinds from FirstOwnEvent on.
	AllEvents bool
	// Payloads says that the client copies small messages between its buffers and its rings.
	Payloads bool
}

// Welcome tells a new client where its doorbell is, and its limits.
type Welcome struct {
	RingBytes uint64
	Doorbell  uint64
	Limits    [Kinds]uint32
	Groups    uint32
}

// Ring is a ring's place in the session's ring memory. Its offset is a multiple of the page size.
type Ring struct {
	Offset   uint64
	Depth    uint32
	Stride   uint32
	Payloads uint32
	_        uint32
}

// Size is a length in bytes.
type Size struct{ Bytes uint64 }

// Setting is one value of one object.
type Setting struct {
	Number uint32
	_      uint32
	Value  uint64
}

// Source is where a region's bytes are.
type Source uint32

// The sources.
const (
	SourceProcess Source = iota // the caller's memory, at Address
	SourceShared                // Memory, from the offset Address
	SourceStream                // nowhere: a peer's WRITEs go into a ring
	SourceFast
	SourceWindow1
	SourceWindow2
	SourceOnDemand // as SourceProcess, but any page may be missing at any time
)

// MemoryAccess is a message from the daemon to a client that serves its own memory. A write's bytes follow it. The reply
// is the bytes that could be read, or one byte for a write that has landed; so an empty one is a failure.
type MemoryAccess struct {
	Address  uint64
	Length   uint32
	LastWord uint16 // bytes that must land after the others
	Writes   bool
	_        uint8
}

// MaxMemoryAccess bounds a MemoryAccess's length.
const MaxMemoryAccess = 68 << 10

// Register asks for a region or a window.
type Register struct {
	Domain  uint32
	Source  Source
	Access  uint32
	Memory  uint32
	Address uint64
	Length  uint64
	Start   uint64 // the address by which requests name the first byte
}

// Region is a new region or window.
type Region struct {
	Object Object
	Key    uint32
	_      uint32
	Start  uint64
	Stream Ring
}

// Reregister closes a region and gives its key to another.
type Reregister struct {
	Old       uint32
	Successor uint32
}

// The channels that a completion queue can name besides those that the caller has opened.
const (
	NoChannel    = 0
	EventChannel = 1<<32 - 1
)

// CreateCQ asks for a completion queue.
type CreateCQ struct {
	Depth      uint32
	Channel    uint32
	Timestamps bool
	_          [3]uint8
}

// Queue is a completion queue or a shared receive queue.
type Queue struct {
	Number uint32
	_      uint32
	Ring   Ring
}

// Moderation delays a completion queue's events.
type Moderation struct {
	Number      uint32
	Count       uint32
	Nanoseconds int64
}

// CreateSRQ asks for a shared receive queue.
type CreateSRQ struct {
	Domain   uint32
	Depth    uint32
	Segments uint32
}

// CreateQP asks for a queue pair. It is an rdma.QPConfig, with numbers for the queues; zero is nil.
type CreateQP struct {
	Domain        uint32
	Number        uint32 // zero, but for a privileged caller
	SendCQ        uint32
	ReceiveCQ     uint32
	SRQ           uint32
	SendDepth     uint32
	ReceiveDepth  uint32
	Segments      uint32
	Inline        uint32
	IntakeKey     uint32
	IntakePeerKey uint32
	IntakeLength  uint32
	Transport     uint8 // as in the BTH's opcode
	SignalAll     bool
	AdoptMTU      bool
	GoBackN       bool
}

// Count keeps a number that is out of range so, for the daemon to refuse.
func Count(n int) uint32 { return uint32(min(uint64(n), math.MaxUint32)) }

// QP is a new queue pair.
type QP struct {
	Number   uint32
	Slot     uint32
	Sends    Ring
	Receives Ring // of depth zero with a shared receive queue
}

// ModifyQP changes the attributes that libibverbs' mask selects.
type ModifyQP struct {
	Number     uint32
	Mask       uint32
	Attributes Attributes
}

// Membership names a queue pair and a multicast group.
type Membership struct {
	Number uint32
	Group  GID
}

// CreateHandle asks for an address handle.
type CreateHandle struct {
	Domain  uint32
	Address Address
}

// Event is one message on the event channel or a completion channel. The reason may follow as text.
type Event struct {
	Kind   uint32 // libibverbs' event type, or one of those below
	Number uint32
}

// The kinds of event that libibverbs lacks.
const (
	FirstOwnEvent   = 128
	EventCompletion = 256 // a completion queue has what it was armed for
	EventStream     = 257 // a region's stream is no longer empty
)

// MaxEvent is the longest message on the event channel, in bytes.
const MaxEvent = 512
