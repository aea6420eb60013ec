package bth

import (
	"fmt"
	"time"
)

// Syndrome is the first byte of an AETH.
type Syndrome uint8

// The syndromes that roced sends, beside those from RNRNak.
const (
	// Ack carries credit code 31, "no credit information".
	Ack Syndrome = 0x1F

	NakSequence          Syndrome = 0x60
	NakInvalidRequest    Syndrome = 0x61
	NakRemoteAccess      Syndrome = 0x62
	NakRemoteOperational Syndrome = 0x63

	rnrKind  Syndrome = 0x20
	kindMask Syndrome = 0xE0
)

// RNRNak returns the "receiver not ready" syndrome that asks for the wait with the given code.
func RNRNak(timer uint8) Syndrome { return rnrKind | Syndrome(timer)&^kindMask }

// IsAck reports a positive acknowledgement, whatever its credit code.
func (s Syndrome) IsAck() bool { return s&kindMask == 0 }

// IsRNR reports a "receiver not ready" NAK.
func (s Syndrome) IsRNR() bool { return s&kindMask == rnrKind }

// RNRWait returns the least time that an RNR NAK asks the requester to wait.
func (s Syndrome) RNRWait() time.Duration {
	const unit = 10 * time.Microsecond
	// From code 2 the waits run 2, 3, 4, 6, 8, 12... units; code 0 stands for 32.
	code := s &^ kindMask
	switch code {
	case 0:
		code = 32
	case 1:
		return unit
	}
	return unit * time.Duration(2+code&1) << (code/2 - 1)
}

func (s Syndrome) String() string {
	switch {
	case s.IsAck():
		return "ACK"
	case s.IsRNR():
		return "RNR NAK"
	case s == NakSequence:
		return "NAK (sequence error)"
	case s == NakInvalidRequest:
		return "NAK (invalid request)"
	case s == NakRemoteAccess:
		return "NAK (remote access error)"
	case s == NakRemoteOperational:
		return "NAK (remote operational error)"
	default:
		return fmt.Sprintf("reserved syndrome 0x%02x", uint8(s))
	}
}
