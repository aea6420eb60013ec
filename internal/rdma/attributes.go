package rdma

import (
	"cmp"
	"fmt"
	"math/bits"
	"strings"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

const (
	// MaxRdAtomic bounds the outstanding READs and atomics in each direction.
	MaxRdAtomic = 16
	// RetryForever is the RNR retry count that never runs out.
	RetryForever = 7
)

// Mask selects attributes. The values are libibverbs'.
type Mask uint32

// The attributes.
const (
	SetState           Mask = 1 << 0
	SetNotifyDrain     Mask = 1 << 2
	SetAccess          Mask = 1 << 3
	SetQKey            Mask = 1 << 6
	SetAddress         Mask = 1 << 7
	SetMTU             Mask = 1 << 8
	SetTimeout         Mask = 1 << 9
	SetRetry           Mask = 1 << 10
	SetRNRRetry        Mask = 1 << 11
	SetReceivePSN      Mask = 1 << 12
	SetMaxRdAtomic     Mask = 1 << 13
	SetRNRTimer        Mask = 1 << 15
	SetSendPSN         Mask = 1 << 16
	SetMaxDestRdAtomic Mask = 1 << 17
	SetRemoteQPN       Mask = 1 << 20
)

var maskNames = map[Mask]string{
	SetState: "state", SetNotifyDrain: "drain notification", SetAccess: "access", SetQKey: "Q_Key",
	SetAddress: "address", SetMTU: "path MTU", SetTimeout: "timeout", SetRetry: "retry count",
	SetRNRRetry: "RNR retry count", SetReceivePSN: "receive PSN", SetMaxRdAtomic: "read depth",
	SetRNRTimer: "RNR timer", SetSendPSN: "send PSN", SetMaxDestRdAtomic: "responder's read depth",
	SetRemoteQPN: "remote QPN",
}

func (m Mask) String() string {
	var names []string
	for ; m != 0; m &= m - 1 {
		names = append(names, cmp.Or(maskNames[m&-m], fmt.Sprintf("attribute %#x", uint32(m&-m))))
	}
	return strings.Join(names, ", ")
}

// Attributes are a queue pair's changeable settings.
type Attributes struct {
	State           queue.State
	NotifyDrain     bool
	Access          mr.Access // the operations that the peer may ask for
	QKey            uint32
	MTU             bth.MTU
	RemoteQPN       bth.QPN
	ReceivePSN      bth.PSN
	SendPSN         bth.PSN
	Timeout         uint8 // the ACK time-out is 4.096 µs << Timeout; zero is never
	Retry           uint8
	RNRRetry        uint8
	RNRTimer        uint8   // the code of the wait that our RNR NAKs ask for
	MaxRdAtomic     uint8   // our outstanding READs and atomics; rounded up to a power of two
	MaxDestRdAtomic uint8   // the peer's; likewise
	Address         Address // the peer's
}

// Defaults returns the settings that perftest uses, with every remote operation allowed. The address,
// the remote QPN and the PSNs are the caller's to fill in.
func Defaults() Attributes {
	return Attributes{
		Access: mr.Remote, Timeout: 14, Retry: 7, RNRRetry: RetryForever, RNRTimer: 12,
		MaxRdAtomic: MaxRdAtomic, MaxDestRdAtomic: MaxRdAtomic,
	}
}

// Merged returns a with the selected attributes of b, checked. The state and the address stay.
func (a Attributes) Merged(b *Attributes, mask Mask) (Attributes, error) {
	take(mask&SetNotifyDrain, &a.NotifyDrain, b.NotifyDrain)
	take(mask&SetAccess, &a.Access, b.Access)
	take(mask&SetQKey, &a.QKey, b.QKey)
	take(mask&SetMTU, &a.MTU, b.MTU)
	if mask&SetMTU != 0 && !b.MTU.Valid() {
		return a, fmt.Errorf("the path MTU is %d; use 256, 512, 1024, 2048 or 4096", b.MTU)
	}
	err := cmp.Or(
		takeUpTo(mask&SetRemoteQPN, &a.RemoteQPN, b.RemoteQPN, bth.MulticastQPN),
		takeUpTo(mask&SetReceivePSN, &a.ReceivePSN, b.ReceivePSN, bth.MaxPSN),
		takeUpTo(mask&SetSendPSN, &a.SendPSN, b.SendPSN, bth.MaxPSN),
		takeUpTo(mask&SetTimeout, &a.Timeout, b.Timeout, 31),
		takeUpTo(mask&SetRetry, &a.Retry, b.Retry, 7),
		takeUpTo(mask&SetRNRRetry, &a.RNRRetry, b.RNRRetry, RetryForever),
		takeUpTo(mask&SetRNRTimer, &a.RNRTimer, b.RNRTimer, 31),
		// With none, a READ would wait for ever.
		takeUpTo(mask&SetMaxRdAtomic, &a.MaxRdAtomic, max(b.MaxRdAtomic, 1), MaxRdAtomic),
		takeUpTo(mask&SetMaxDestRdAtomic, &a.MaxDestRdAtomic, b.MaxDestRdAtomic, MaxRdAtomic),
	)
	a.MaxRdAtomic, a.MaxDestRdAtomic = powerOfTwo(a.MaxRdAtomic), powerOfTwo(a.MaxDestRdAtomic)
	return a, err
}

func take[T any](selected Mask, field *T, value T) {
	if selected != 0 {
		*field = value
	}
}

func takeUpTo[T ~uint8 | ~uint32](selected Mask, field *T, value, limit T) error {
	if selected != 0 && value > limit {
		return fmt.Errorf("the %v is %d; the most is %d", selected, value, limit)
	}
	take(selected, field, value)
	return nil
}

func powerOfTwo(n uint8) uint8 {
	if n == 0 {
		return 0
	}
	return 1 << bits.Len8(n-1)
}
