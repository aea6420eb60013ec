package mad

import (
	"math/bits"
	"net/netip"

	"github.com/roced/roced/internal/bth"
)

// REQ asks for a connection. A time-out is a code t that stands for 4.096 µs << t.
type REQ struct {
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

// Kind returns KindREQ.
func (*REQ) Kind() Kind { return KindREQ }

func (m *REQ) layout(c codec) {
	number(c, &m.LocalID, 0, 0, 32)
	number(c, &m.ServiceID, 8, 0, 64)
	number(c, &m.GUID, 16, 0, 64)
	number(c, &m.QKey, 28, 0, 32)
	number(c, &m.QPN, 32, 0, 24)
	number(c, &m.ResponderResources, 35, 0, 8)
	number(c, &m.InitiatorDepth, 39, 0, 8)
	number(c, &m.RemoteTimeout, 43, 0, 5)
	number(c, &m.Transport, 43, 5, 2)
	c.flag(&m.FlowControl, 43, 7)
	number(c, &m.StartingPSN, 44, 0, 24)
	number(c, &m.LocalTimeout, 47, 0, 5)
	number(c, &m.RetryCount, 47, 5, 3)
	number(c, &m.PKey, 48, 0, 16)
	number(c, &m.MTU, 50, 0, 4)
	number(c, &m.RNRRetryCount, 50, 5, 3)
	number(c, &m.MaxRetries, 51, 0, 4)
	c.flag(&m.SRQ, 51, 4)
	number(c, &m.ExtendedTransport, 51, 5, 3)
	number(c, &m.LocalLID, 52, 0, 16)
	number(c, &m.RemoteLID, 54, 0, 16)
	c.gid(&m.LocalGID, 56)
	c.gid(&m.RemoteGID, 72)
	number(c, &m.FlowLabel, 88, 0, 20)
	number(c, &m.PacketRate, 91, 2, 6)
	number(c, &m.TrafficClass, 92, 0, 8)
	number(c, &m.HopLimit, 93, 0, 8)
	number(c, &m.ServiceLevel, 94, 0, 4)
	c.flag(&m.SubnetLocal, 94, 4)
	number(c, &m.AckTimeout, 95, 0, 5)
	c.bytes(m.AlternatePath[:], 96)
	c.bytes(m.Private[:], 140)
}

// MTUCode returns a path MTU as a REQ holds it.
func MTUCode(mtu bth.MTU) uint8 { return uint8(bits.Len(uint(mtu / bth.MinMTU))) }

// MTUOf undoes MTUCode. The result need not be valid.
func MTUOf(code uint8) bth.MTU { return bth.MinMTU / 2 << code }

// What an MRA or a REJ answers.
const (
	AnswersREQ   = 0
	AnswersREP   = 1
	AnswersOther = 2
)

// MRA says that a message has arrived and its answer will take a while.
type MRA struct {
	LocalID        uint32
	RemoteID       uint32
	Answers        uint8 // 0 a REQ, 1 a REP, 2 another message
	ServiceTimeout uint8
	Private        [222]byte
}

// Kind returns KindMRA.
func (*MRA) Kind() Kind { return KindMRA }

func (m *MRA) layout(c codec) {
	c.ids(&m.LocalID, &m.RemoteID)
	number(c, &m.Answers, 8, 0, 2)
	number(c, &m.ServiceTimeout, 9, 0, 5)
	c.bytes(m.Private[:], 10)
}

// REJ refuses or abandons a connection.
type REJ struct {
	LocalID    uint32
	RemoteID   uint32
	Answers    uint8 // 0 a REQ, 1 a REP, 2 another message
	InfoLength uint8
	Reason     uint16 // 8 is nobody listening, 28 the program's refusal
	Info       [72]byte
	Private    [148]byte
}

// Kind returns KindREJ.
func (*REJ) Kind() Kind { return KindREJ }

func (m *REJ) layout(c codec) {
	c.ids(&m.LocalID, &m.RemoteID)
	number(c, &m.Answers, 8, 0, 2)
	number(c, &m.InfoLength, 9, 0, 7)
	number(c, &m.Reason, 10, 0, 16)
	c.bytes(m.Info[:], 12)
	c.bytes(m.Private[:], 84)
}

// REP accepts a REQ.
type REP struct {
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

// Kind returns KindREP.
func (*REP) Kind() Kind { return KindREP }

func (m *REP) layout(c codec) {
	c.ids(&m.LocalID, &m.RemoteID)
	number(c, &m.QKey, 8, 0, 32)
	number(c, &m.QPN, 12, 0, 24)
	number(c, &m.StartingPSN, 20, 0, 24)
	number(c, &m.ResponderResources, 24, 0, 8)
	number(c, &m.InitiatorDepth, 25, 0, 8)
	number(c, &m.AckDelay, 26, 0, 5)
	number(c, &m.Failover, 26, 5, 2)
	c.flag(&m.FlowControl, 26, 7)
	number(c, &m.RNRRetryCount, 27, 0, 3)
	c.flag(&m.SRQ, 27, 3)
	number(c, &m.GUID, 28, 0, 64)
	c.bytes(m.Private[:], 36)
}

// RTU confirms a REP: ready to use.
type RTU struct {
	LocalID  uint32
	RemoteID uint32
	Private  [224]byte
}

// Kind returns KindRTU.
func (*RTU) Kind() Kind { return KindRTU }

func (m *RTU) layout(c codec) {
	c.ids(&m.LocalID, &m.RemoteID)
	c.bytes(m.Private[:], 8)
}

// DREQ ends a connection.
type DREQ struct {
	LocalID   uint32
	RemoteID  uint32
	RemoteQPN uint32 // the receiver's
	Private   [220]byte
}

// Kind returns KindDREQ.
func (*DREQ) Kind() Kind { return KindDREQ }

func (m *DREQ) layout(c codec) {
	c.ids(&m.LocalID, &m.RemoteID)
	number(c, &m.RemoteQPN, 8, 0, 24)
	c.bytes(m.Private[:], 12)
}

// DREP confirms a DREQ.
type DREP RTU

// Kind returns KindDREP.
func (*DREP) Kind() Kind { return KindDREP }

func (m *DREP) layout(c codec) { (*RTU)(m).layout(c) }

// SIDRREQ asks for the UD queue pair behind a service ID.
type SIDRREQ struct {
	RequestID uint32
	PKey      uint16
	ServiceID uint64
	Private   [216]byte
}

// Kind returns KindSIDRREQ.
func (*SIDRREQ) Kind() Kind { return KindSIDRREQ }

func (m *SIDRREQ) layout(c codec) {
	number(c, &m.RequestID, 0, 0, 32)
	number(c, &m.PKey, 4, 0, 16)
	number(c, &m.ServiceID, 8, 0, 64)
	c.bytes(m.Private[:], 16)
}

// SIDRREP answers a SIDRREQ.
type SIDRREP struct {
	RequestID  uint32
	Status     uint8 // 0 is success
	InfoLength uint8
	QPN        uint32
	ServiceID  uint64
	QKey       uint32
	Info       [72]byte
	Private    [136]byte
}

// Kind returns KindSIDRREP.
func (*SIDRREP) Kind() Kind { return KindSIDRREP }

func (m *SIDRREP) layout(c codec) {
	number(c, &m.RequestID, 0, 0, 32)
	number(c, &m.Status, 4, 0, 8)
	number(c, &m.InfoLength, 5, 0, 8)
	number(c, &m.QPN, 8, 0, 24)
	number(c, &m.ServiceID, 12, 0, 64)
	number(c, &m.QKey, 20, 0, 32)
	c.bytes(m.Info[:], 24)
	c.bytes(m.Private[:], 96)
}
