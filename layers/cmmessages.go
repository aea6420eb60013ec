package layers

import (
	"net/netip"

	"github.com/roced/roced/internal/ibcm/mad"
)

// CMREQ asks for a connection.
type CMREQ struct {
	LocalID            uint32
	ServiceID          uint64
	GUID               uint64
	QKey               uint32
	QPN                uint32
	ResponderResources uint8 // the READs and atomics that the sender serves at once
	InitiatorDepth     uint8 // those that it issues
	RemoteTimeout      uint8
	Transport          uint8 // 0 is RC and 1 is UC
	FlowControl        bool
	StartingPSN        uint32 // the first that the sender expects to receive
	LocalTimeout       uint8
	RetryCount         uint8
	PKey               uint16
	MTU                uint8 // 1 is 256 and 5 is 4096
	RNRRetryCount      uint8 // for the receiver's queue pair
	MaxRetries         uint8
	SRQ                bool
	ExtendedTransport  uint8
	LocalLID           uint16
	RemoteLID          uint16
	LocalGID           netip.Addr // IPv4 is mapped on the wire, and plain here
	RemoteGID          netip.Addr
	FlowLabel          uint32
	PacketRate         uint8
	TrafficClass       uint8
	HopLimit           uint8
	ServiceLevel       uint8
	SubnetLocal        bool
	AckTimeout         uint8
	AlternatePath      [44]byte // laid out as the fields from LocalLID to AckTimeout
	Private            [92]byte
}

func (m *CMREQ) wire() mad.Message { return (*mad.REQ)(m) }

// CMMRA says that a message has arrived and its answer will take a while.
type CMMRA struct {
	LocalID        uint32
	RemoteID       uint32
	Answers        uint8 // 0 a REQ, 1 a REP, 2 another message
	ServiceTimeout uint8
	Private        [222]byte
}

func (m *CMMRA) wire() mad.Message { return (*mad.MRA)(m) }

// CMREJ refuses or abandons a connection.
type CMREJ struct {
	LocalID    uint32
	RemoteID   uint32
	Answers    uint8 // 0 a REQ, 1 a REP, 2 another message
	InfoLength uint8
	Reason     uint16 // 8 is nobody listening, 28 the program's refusal
	Info       [72]byte
	Private    [148]byte
}

func (m *CMREJ) wire() mad.Message { return (*mad.REJ)(m) }

// CMREP accepts a REQ.
type CMREP struct {
	LocalID            uint32
	RemoteID           uint32
	QKey               uint32
	QPN                uint32
	StartingPSN        uint32 // the first that the sender expects to receive
	ResponderResources uint8  // the READs and atomics that the sender serves at once
	InitiatorDepth     uint8  // those that it issues
	AckDelay           uint8
	Failover           uint8
	FlowControl        bool
	RNRRetryCount      uint8 // for the receiver's queue pair
	SRQ                bool
	GUID               uint64
	Private            [196]byte
}

func (m *CMREP) wire() mad.Message { return (*mad.REP)(m) }

// CMRTU confirms a REP: ready to use.
type CMRTU struct {
	LocalID  uint32
	RemoteID uint32
	Private  [224]byte
}

func (m *CMRTU) wire() mad.Message { return (*mad.RTU)(m) }

// CMDREQ ends a connection.
type CMDREQ struct {
	LocalID   uint32
	RemoteID  uint32
	RemoteQPN uint32 // the receiver's
	Private   [220]byte
}

func (m *CMDREQ) wire() mad.Message { return (*mad.DREQ)(m) }

// CMDREP confirms a DREQ.
type CMDREP struct {
	LocalID  uint32
	RemoteID uint32
	Private  [224]byte
}

func (m *CMDREP) wire() mad.Message { return (*mad.DREP)(m) }

// CMSIDRREQ asks for the UD queue pair behind a service ID.
type CMSIDRREQ struct {
	RequestID uint32
	PKey      uint16
	ServiceID uint64
	Private   [216]byte
}

func (m *CMSIDRREQ) wire() mad.Message { return (*mad.SIDRREQ)(m) }

// CMSIDRREP answers a SIDR_REQ.
type CMSIDRREP struct {
	RequestID  uint32
	Status     uint8 // 0 is success
	InfoLength uint8
	QPN        uint32
	ServiceID  uint64
	QKey       uint32
	Info       [72]byte
	Private    [136]byte
}

func (m *CMSIDRREP) wire() mad.Message { return (*mad.SIDRREP)(m) }

func newCMMessage(kind mad.Kind) CMMessage {
	switch kind {
	case mad.KindREQ:
		return new(CMREQ)
	case mad.KindMRA:
		return new(CMMRA)
	case mad.KindREJ:
		return new(CMREJ)
	case mad.KindREP:
		return new(CMREP)
	case mad.KindRTU:
		return new(CMRTU)
	case mad.KindDREQ:
		return new(CMDREQ)
	case mad.KindDREP:
		return new(CMDREP)
	case mad.KindSIDRREQ:
		return new(CMSIDRREQ)
	default:
		return new(CMSIDRREP)
	}
}
