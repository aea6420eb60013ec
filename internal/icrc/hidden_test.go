package icrc

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/roced/roced/internal/testenv"
)

// sealed returns an IPv4 packet of noise, whose ICRC holds for an ID. The headers have ID 0, as a link guesses.
func sealed(id uint16, length int) (network, payload []byte) {
	packet := make([]byte, ipv4NetworkSize+length)
	_, _ = rand.NewChaCha8([32]byte{byte(length)}).Read(packet)
	network, payload = packet[:ipv4NetworkSize], packet[ipv4NetworkSize:]
	binary.BigEndian.PutUint16(network[4:], id)
	Seal(network, payload)
	clear(network[4:6])
	return network, payload
}

func TestTheIDIsRecoveredAndReplacedAtEveryLength(t *testing.T) {
	for length := bthSize + Size; length <= LongestHidden; length++ {
		want := uint16(length * 40503)
		network, payload := sealed(want, length)
		if id, found := RecoverID(network, payload); !found || id != want {
			t.Fatalf("length %d: got %#x, %v for %#x", length, id, found, want)
		}
		if FlipID(payload, want); !Holds(network, payload) {
			t.Fatalf("length %d: FlipID gives a wrong ICRC", length)
		}
	}
}

// RoCE pads every packet to a multiple of four bytes. By linearity one content and one ID stand for all.
func TestNoIDExplainsAFlippedBitAtAnyLength(t *testing.T) {
	// The ID itself, and what may change on the way: TOS, TTL, both checksums and the BTH's congestion bits.
	var uncovered [ipv4NetworkSize + LongestHidden]bool
	for _, at := range []int{4, 5, 1, 8, 10, 11, 26, 27, ipv4NetworkSize + 4} {
		uncovered[at] = true
	}
	step := 4
	if testenv.Race {
		step = 4 * 263 // the race detector has nothing to find here, and would take minutes
	}
	for length := bthSize + Size; length <= LongestHidden; length += step {
		network, payload := sealed(uint16(length), length)
		packet := network[:len(network)+length]
		for bit := range 8 * len(packet) {
			packet[bit/8] ^= 1 << (bit % 8)
			if id, found := RecoverID(network, payload); found != uncovered[bit/8] {
				t.Fatalf("length %d, bit %d: got %#x, %v", length, bit, id, found)
			}
			packet[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestUnderASixteenthOfTheIDsIsAdmitted(t *testing.T) {
	for _, c := range []struct {
		sender Sender
		flow   Trail
		want   int
	}{
		{Sender{trail: Trail{5000, true}}, Trail{5000, true}, 1152},
		{Sender{Trail{5000, true}, Trail{20000, true}}, Trail{40000, true}, 3200},
	} {
		admitted := 0
		for id := range 1 << 16 {
			if sender, flow := c.sender, c.flow; sender.Admit(uint16(id), &flow) {
				admitted++
			}
		}
		if admitted != c.want {
			t.Errorf("%+v: %d are admitted", c, admitted)
		}
	}
}

func TestAFarIDIsOnlyAHint(t *testing.T) {
	var sender Sender
	var flow Trail
	for i, step := range []struct {
		id   uint16
		want bool
	}{
		{30000, true}, // the first
		{30500, true}, {50000, false}, {50003, true}, {30501, false}, {50004, true},
		{30502, false}, // the hint has lapsed
		{65500, false}, {65500, true}, {700, true},
		{63, true}, // as a socket numbers them
	} {
		if got := sender.Admit(step.id, &flow); got != step.want {
			t.Fatalf("step %d: got %v", i, got)
		}
	}
}
