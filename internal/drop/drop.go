// Package drop names the reasons for which the engine drops a packet, and counts them.
package drop

import (
	"reflect"
	"unsafe"
)

// Counts has a counter for each reason. Names that ConnectX uses keep its meaning.
type Counts struct {
	_ uint64 // None

	NotRoCE        uint64 `json:"not_roce"`
	BadIPHeader    uint64 `json:"bad_ip_header"` // version, options, length or checksum
	IPFragment     uint64 `json:"ip_fragment"`
	BadUDPLength   uint64 `json:"bad_udp_length"`
	ForeignAddress uint64 `json:"foreign_address"` // for no address or group of ours
	ShortPacket    uint64 `json:"short_packet"`
	ICRCErrors     uint64 `json:"icrc_errors"`
	BadVersion     uint64 `json:"bad_transport_version"`
	UnknownOpcode  uint64 `json:"unknown_opcode"`
	WrongPKey      uint64 `json:"wrong_pkey"`
	UnknownQP      uint64 `json:"unknown_qp"`
	WrongPeer      uint64 `json:"wrong_peer"` // from or to another address than the queue pair's
	WrongTransport uint64 `json:"wrong_transport"`
	WrongState     uint64 `json:"wrong_state"`
	WrongQKey      uint64 `json:"wrong_qkey"`

	OutOfSequence           uint64 `json:"out_of_sequence"`   // packets ahead of the expected PSN
	DuplicateRequest        uint64 `json:"duplicate_request"` // packets behind it
	ForgottenRequest        uint64 `json:"forgotten_request"` // duplicate READs and atomics that cannot be replayed
	OutOfBuffer             uint64 `json:"out_of_buffer"`     // messages that found no receive
	RespInvalidRequest      uint64 `json:"resp_invalid_request"`
	RespRemoteAccessErrors  uint64 `json:"resp_remote_access_errors"`
	RespLocalLengthError    uint64 `json:"resp_local_length_error"`
	RespOperationalErrors   uint64 `json:"resp_operational_errors"`
	AbandonedMessagePackets uint64 `json:"abandoned_message_packets"` // UC: the rest of a broken message
	StaleResponse           uint64 `json:"stale_response"`            // outside the outstanding PSNs, or after a gap
}

// Reason is the offset of its counter in Counts, so that the two cannot get out of step.
type Reason uint8

// The reasons. None is a packet that was taken.
const (
	None Reason = 0

	NotRoCE        = Reason(unsafe.Offsetof(Counts{}.NotRoCE))
	BadIPHeader    = Reason(unsafe.Offsetof(Counts{}.BadIPHeader))
	IPFragment     = Reason(unsafe.Offsetof(Counts{}.IPFragment))
	BadUDPLength   = Reason(unsafe.Offsetof(Counts{}.BadUDPLength))
	ForeignAddress = Reason(unsafe.Offsetof(Counts{}.ForeignAddress))
	ShortPacket    = Reason(unsafe.Offsetof(Counts{}.ShortPacket))
	BadICRC        = Reason(unsafe.Offsetof(Counts{}.ICRCErrors))
	BadVersion     = Reason(unsafe.Offsetof(Counts{}.BadVersion))
	UnknownOpcode  = Reason(unsafe.Offsetof(Counts{}.UnknownOpcode))
	WrongPKey      = Reason(unsafe.Offsetof(Counts{}.WrongPKey))
	UnknownQP      = Reason(unsafe.Offsetof(Counts{}.UnknownQP))
	WrongPeer      = Reason(unsafe.Offsetof(Counts{}.WrongPeer))
	WrongTransport = Reason(unsafe.Offsetof(Counts{}.WrongTransport))
	WrongState     = Reason(unsafe.Offsetof(Counts{}.WrongState))
	WrongQKey      = Reason(unsafe.Offsetof(Counts{}.WrongQKey))

	OutOfSequence    = Reason(unsafe.Offsetof(Counts{}.OutOfSequence))
	Duplicate        = Reason(unsafe.Offsetof(Counts{}.DuplicateRequest))
	Forgotten        = Reason(unsafe.Offsetof(Counts{}.ForgottenRequest))
	OutOfBuffer      = Reason(unsafe.Offsetof(Counts{}.OutOfBuffer))
	InvalidRequest   = Reason(unsafe.Offsetof(Counts{}.RespInvalidRequest))
	RemoteAccess     = Reason(unsafe.Offsetof(Counts{}.RespRemoteAccessErrors))
	ReceiveTooSmall  = Reason(unsafe.Offsetof(Counts{}.RespLocalLengthError))
	Operational      = Reason(unsafe.Offsetof(Counts{}.RespOperationalErrors))
	AbandonedMessage = Reason(unsafe.Offsetof(Counts{}.AbandonedMessagePackets))
	StaleResponse    = Reason(unsafe.Offsetof(Counts{}.StaleResponse))
)

const reasons = unsafe.Sizeof(Counts{}) / 8

// Add counts one packet, unless the reason is None.
func (c *Counts) Add(reason Reason) {
	if reason != None {
		(*[reasons]uint64)(unsafe.Pointer(c))[reason/8]++
	}
}

var names = func() (names [reasons]string) {
	for i := range names {
		names[i] = reflect.TypeFor[Counts]().Field(i).Tag.Get("json")
	}
	return names
}()

// String returns the counter's name, which is empty for None.
func (r Reason) String() string { return names[r/8] }
