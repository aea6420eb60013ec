package faults

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/link/fault"
)

// opcodeFlag is an opcode by its number, or by the name that roced decode prints.
type opcodeFlag bth.Opcode

func (o *opcodeFlag) UnmarshalText(text []byte) error {
	var n config.Number
	isNumber := n.UnmarshalText(text) == nil
	for op := range config.Number(256) {
		if isNumber && op == n || strings.EqualFold(bth.Opcode(op).String(), string(text)) {
			*o = opcodeFlag(op)
			return nil
		}
	}
	return fmt.Errorf("%q is not an opcode: give 0 to 255, or a name such as RC_RDMA_WRITE_LAST or CNP", text)
}

// syndromeCodes is how many codes each kind of syndrome has.
const syndromeCodes = 32

// timerFlag is an RNR NAK by its timer's code, or by a time, which is rounded up to a code's.
type timerFlag bth.Syndrome

func (t *timerFlag) UnmarshalText(text []byte) error {
	var n config.Number
	if n.UnmarshalText(text) == nil && n < syndromeCodes {
		*t = timerFlag(bth.RNRNak(uint8(n)))
		return nil
	}
	if wait, err := time.ParseDuration(string(text)); err == nil && wait > 0 {
		for code := uint8(1); code <= syndromeCodes; code++ { // code 0 is the longest
			if s := bth.RNRNak(code % syndromeCodes); s.RNRWait() >= wait {
				*t = timerFlag(s)
				return nil
			}
		}
	}
	return fmt.Errorf("%q is not an RNR timer: give a code from 0 to 31, or a time up to %v", text, bth.RNRNak(0).RNRWait())
}

// nakFlag is a NAK by its code or the code's name.
type nakFlag bth.Syndrome

func (f *nakFlag) UnmarshalText(text []byte) error {
	var n config.Number
	if code := slices.Index(fault.NakNames, string(text)); code >= 0 {
		n = config.Number(code)
	} else if n.UnmarshalText(text) != nil || n >= syndromeCodes {
		return fmt.Errorf("%q is not a NAK's code: give %s, or 0 to 31", text, strings.Join(fault.NakNames, ", "))
	}
	*f = nakFlag(bth.NakSequence + bth.Syndrome(n))
	return nil
}
