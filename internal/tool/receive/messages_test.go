package receive

import (
	"math"
	"strings"
	"testing"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/tool/starter"
)

func TestTheFewestMessagesOfWholeWordsCoverAnySize(t *testing.T) {
	for size, want := range map[uint32][2]uint32{
		1: {4, 1}, 8: {8, 1}, bth.MaxMessage: {bth.MaxMessage, 1}, bth.MaxMessage + 1: {1<<30 + 4, 2}, math.MaxUint32: {bth.MaxMessage, 2},
	} {
		if m := (&Config{Size: size}).messages(starter.Format64); [2]uint32{m.Length, m.Count} != want {
			t.Errorf("%d bytes make %d messages of %d", size, m.Count, m.Length)
		}
	}
}

func TestASequenceRefusesAnAddressOutOfTurn(t *testing.T) {
	const length = 40 << 10
	spool, err := newSpool(4*length, 4*length)
	if err != nil {
		t.Fatal(err)
	}
	defer spool.release() //nolint:errcheck // the test is over
	s := sequence{spool: spool, messages: datagram.Messages{Length: length, Count: 4}}
	for _, offset := range []int64{0, length, 2 * length % datagram.AddressWrap} {
		if _, err := s.WriteAt(make([]byte, length), offset); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := s.WriteAt([]byte{1}, 0); err == nil || !strings.Contains(err.Error(), "0x100000000, where 0x10000e000") {
		t.Error(err)
	}
	if got := spool.arrived.firstMissing(); got != 3*length {
		t.Errorf("%d bytes are in", got)
	}
}
