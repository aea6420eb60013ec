package protocol

import (
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
)

// The connection manager's calls, each with its request and its reply. A queue holds the events of some IDs.
// While it has any, one message with its CMNumber stands on its channel.
const (
	CallCMOpenQueue   Call = 0x100 + iota // CMNumber of a channel; CMNumber
	CallCMCloseQueue                      // CMNumber; nothing. Its IDs go too
	CallCMTake                            // CMNumber of a queue; CMEvent
	CallCMCreate                          // CMCreate; CMNumber
	CallCMClose                           // CMNumber; CMSettled
	CallCMMigrate                         // CMMigrate; CMSettled, of the former queue
	CallCMConfigure                       // CMSettings; nothing
	CallCMDescribe                        // CMNumber; CMDescription
	CallCMBind                            // CMAddresses, without a destination; nothing
	CallCMListen                          // CMListen; nothing
	CallCMResolve                         // CMAddresses; nothing
	CallCMRoute                           // CMNumber; nothing
	CallCMJoin                            // Membership; nothing
	CallCMConnect                         // CMOffer; nothing
	CallCMAccept                          // CMOffer; nothing
	CallCMReject                          // CMOffer, with only private data; nothing
	CallCMEstablish                       // CMNumber; nothing
	CallCMNotify                          // CMNumber; nothing
	CallCMDisconnect                      // CMNumber; nothing
	CallCMCloseIfRead                     // as CallCMClose, but EBUSY while the ID has unread events
)

// CMNumber names one of the caller's IDs, queues or channels.
type CMNumber struct{ Number uint32 }

// CMSettled says that a queue's message is used up, and is to be read off the channel. If events remain,
// another follows it.
type CMSettled struct {
	Settled bool
	_       [3]uint8
}

// CMCreate asks for an ID.
type CMCreate struct {
	Queue     uint32
	Space     uint16
	Transport uint8 // as in the BTH's opcode
	_         uint8
}

// CMMigrate moves an ID to a queue.
type CMMigrate struct{ Number, Queue uint32 }

// CMListen makes an ID a listener.
type CMListen struct {
	Number  uint32
	Backlog int32
}

// CMSettings are an ID's ibcm.Settings.
type CMSettings struct {
	Number        uint32
	MTU           uint16
	TrafficClass  uint8
	AckTimeout    uint8
	HasAckTimeout bool
	ReuseAddress  bool
	OnlyIPv6      bool
	_             uint8
}

// CMPort is an address and a port. Here a GID of zeros is [::].
type CMPort struct {
	Address GID
	Port    uint16
	_       uint16
}

// CMPortOf returns a port's form in a frame.
func CMPortOf(p netip.AddrPort) CMPort { return CMPort{Address: GIDOf(p.Addr()), Port: p.Port()} }

// Unpack undoes CMPortOf.
func (p CMPort) Unpack() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(p.Address).Unmap(), p.Port)
}

// CMAddresses are the two ends that an ID is to have.
type CMAddresses struct {
	Number      uint32
	Source      CMPort
	Destination CMPort
}

// CMDescription is a ibcm.Description.
type CMDescription struct {
	Local, Remote CMPort
	Attributes    Attributes
	Agreed        bool
	_             [3]uint8
}

// CMParams are ibcm.Params.
type CMParams struct {
	QPN             uint32
	QKey            uint32
	PrivateLength   uint32
	MaxRdAtomic     uint8
	MaxDestRdAtomic uint8
	Retry           uint8
	RNRRetry        uint8
	FlowControl     bool
	SRQ             bool
	_               uint16
	Private         [256]byte // more than any message holds, so that the daemon is the one to refuse
}

// CMParamsOf returns parameters' form in a frame.
func CMParamsOf(p ibcm.Params) CMParams {
	params := CMParams{
		QPN: uint32(p.QPN), QKey: p.QKey, MaxRdAtomic: p.MaxRdAtomic, MaxDestRdAtomic: p.MaxDestRdAtomic, Retry: p.Retry,
		RNRRetry: p.RNRRetry, FlowControl: p.FlowControl, SRQ: p.SRQ,
	}
	params.PrivateLength = uint32(copy(params.Private[:], p.Private))
	return params
}

// Unpack undoes CMParamsOf. The private data aliases p.
func (p *CMParams) Unpack() ibcm.Params {
	return ibcm.Params{
		QPN: bth.QPN(p.QPN), QKey: p.QKey, MaxRdAtomic: p.MaxRdAtomic, MaxDestRdAtomic: p.MaxDestRdAtomic, Retry: p.Retry,
		RNRRetry: p.RNRRetry, FlowControl: p.FlowControl, SRQ: p.SRQ, Private: p.Private[:min(p.PrivateLength, uint32(len(p.Private)))],
	}
}

// CMOffer is what an ID tells its peer.
type CMOffer struct {
	Number uint32
	Params CMParams
}

// CMEvent is a ibcm.Event with all that its ID then knows.
type CMEvent struct {
	CMSettled
	Number      uint32 // zero if the queue was empty; new with a request
	Listener    uint32
	Kind        uint32 // librdmacm's event type
	Status      int32
	Group       GID
	Description CMDescription
	Params      CMParams // after an address error the private data is the reason, as text
}
