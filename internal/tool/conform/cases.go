// Package conform tests an RC sender from the outside. Each case asks it for one message, and plays a responder that
// loses, holds back or refuses something on cue. The referee judges the packets as it would a capture's; this package
// adds the rules that only a provocation can show.
package conform

import (
	"fmt"
	"path"
	"slices"

	"github.com/roced/roced/internal/bth"
)

// Case is one message, and what the responder does to it. The zero value of each field is a plain responder's.
type Case struct {
	Name, Summary string

	// The message has this many full packets and extra bytes.
	packets, extra int
	// wraps puts the highest PSN in the middle of the message.
	wraps bool
	// lose is the packet whose first copy is dropped.
	lose place
	// loseNak withholds the sequence NAK for it.
	loseNak bool
	acks    ackHabit
	// rnrNaks is how many copies of the message get an RNR NAK.
	rnrNaks int
	// fatal is the NAK that the middle packet gets.
	fatal bth.Syndrome
}

type place int

const (
	nowhere place = iota
	first
	middle
	last
)

func (p place) index(packets int) int { return [...]int{-1, 0, packets / 2, packets - 1}[p] }

type ackHabit int

const (
	prompt   ackHabit = iota
	loseLast          // the ACK that would complete the message is lost
	merged            // one ACK stands for all that the sender sends in one go
	late              // ACKs wait until the sender repeats itself
	stale             // an old ACK follows the ACK of all but the last packet
	mute              // nothing is ever answered
)

const (
	// long is the packets in a message that must have a middle.
	long = 8
	// short is the bytes in a small one. The 44-byte FPGA sends nothing for fewer than 16.
	short = 64
)

// Cases are all the cases, in the order in which they run.
var Cases = []Case{
	{Name: "length-short", Summary: "64 bytes, in one packet", extra: short},
	{Name: "length-below-mtu", Summary: "4 bytes less than the path MTU", packets: 1, extra: -4},
	{Name: "length-mtu", Summary: "exactly the path MTU", packets: 1},
	{Name: "length-above-mtu", Summary: "4 bytes more than the path MTU", packets: 1, extra: 4},
	{Name: "length-two-mtus", Summary: "exactly two full packets", packets: 2},
	{Name: "length-padded", Summary: "1 byte more than the path MTU, which needs a pad", packets: 1, extra: 1},
	{Name: "psn-wrap", Summary: "the PSN passes 0xffffff", packets: long, wraps: true},
	{Name: "lost-first", Summary: "the first packet is lost, and NAKed", packets: long, lose: first},
	{Name: "lost-middle", Summary: "a middle packet is lost, and NAKed", packets: long, lose: middle},
	{Name: "lost-at-wrap", Summary: "the packet with PSN 0 is lost, and NAKed", packets: long, wraps: true, lose: middle},
	{Name: "lost-last", Summary: "the last packet is lost, which no NAK can report", packets: long, lose: last},
	{Name: "lost-ack", Summary: "the last ACK is lost", packets: long, acks: loseLast},
	{Name: "lost-nak", Summary: "a middle packet is lost, and so is its NAK", packets: long, lose: middle, loseNak: true},
	{Name: "ack-merged", Summary: "one ACK stands for many packets", packets: long, acks: merged},
	{Name: "ack-late", Summary: "the ACKs come only after the sender's time-out", packets: long, acks: late},
	{Name: "ack-stale", Summary: "the last packet is lost, and an old ACK comes again", packets: long, lose: last, acks: stale},
	{Name: "rnr-wait", Summary: "a message with immediate data gets an RNR NAK", extra: short, rnrNaks: 1},
	{Name: "rnr-repeated", Summary: "it gets three in a row", extra: short, rnrNaks: 3},
	{Name: "retry-limit", Summary: "nothing is ever answered", extra: short, acks: mute},
	{Name: "fatal-nak", Summary: "a middle packet gets a remote access NAK", packets: long, fatal: bth.NakRemoteAccess},
}

// Select returns the cases whose names match any of the shell patterns, or all if there are none.
func Select(patterns []string) ([]Case, error) {
	if len(patterns) == 0 {
		return Cases, nil
	}
	matches := func(pattern string, c Case) bool {
		matched, _ := path.Match(pattern, c.Name) // a malformed pattern matches nothing, which is reported
		return matched
	}
	for _, pattern := range patterns {
		if !slices.ContainsFunc(Cases, func(c Case) bool { return matches(pattern, c) }) {
			return nil, fmt.Errorf("no case matches %q: roced conform --list names them", pattern)
		}
	}
	return slices.DeleteFunc(slices.Clone(Cases), func(c Case) bool {
		return !slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, c) })
	}), nil
}
