package model

// Driver is a row of habits.
type Driver struct {
	Name string
	// ZeroCopy drivers work in polls, which run some time after an interrupt or a kick. Otherwise the kernel
	// copies, during the call that sends.
	ZeroCopy bool
	// ChainsChunks grants multi-buffer. In zero-copy the driver then writes over the end of the first chunk.
	ChainsChunks bool

	// Ring is the number of chunks that the NIC holds. It is refilled when RefillAt places are empty.
	Ring, RefillAt int
	// RefillsWhole takes RefillAt chunks or none.
	RefillsWhole bool
	// AsksUntilFull wants waking whenever a refill is due. Others want it only after one that fell short.
	AsksUntilFull bool

	// SendBudget is the number of descriptors that one poll, or one call, takes.
	SendBudget int
	// ClearsSendFlag wants no kick while frames are in flight, since their completion brings a poll.
	ClearsSendFlag bool
	// PublishesLate does not show what a call took if it stopped at its budget.
	PublishesLate bool

	// QueuesAddedAtAttach come on top of those that were counted before.
	QueuesAddedAtAttach int
	// CarrierLostAtAttach leaves the port down until the carrier is given back.
	CarrierLostAtAttach bool
	// RedirectsNowhere loses every redirected frame without a count.
	RedirectsNowhere bool
}

// The rows follow the drivers of Linux 6.12 at their default ring sizes. Only Veth is checked against a kernel.
var (
	Mlx5 = Driver{
		Name: "mlx5", ZeroCopy: true, Ring: 1024, RefillAt: 64, RefillsWhole: true, AsksUntilFull: true,
		SendBudget: 64, ClearsSendFlag: true,
	}
	Ice   = Driver{Name: "ice", ZeroCopy: true, ChainsChunks: true, Ring: 2048, RefillAt: 512, SendBudget: 64, CarrierLostAtAttach: true}
	I40e  = Driver{Name: "i40e", ZeroCopy: true, ChainsChunks: true, Ring: 512, RefillAt: 32, SendBudget: 64, CarrierLostAtAttach: true}
	Ixgbe = Driver{Name: "ixgbe", ZeroCopy: true, Ring: 512, RefillAt: 16, SendBudget: 64, CarrierLostAtAttach: true}
	Igc   = Driver{Name: "igc", ZeroCopy: true, Ring: 256, RefillAt: 16, SendBudget: 64, CarrierLostAtAttach: true}

	Veth   = Driver{Name: "veth", ChainsChunks: true, Ring: 256, SendBudget: 32, PublishesLate: true}
	Virtio = Driver{Name: "virtio_net", ChainsChunks: true, Ring: 256, SendBudget: 32, PublishesLate: true, QueuesAddedAtAttach: 2}
	Bond   = Driver{Name: "bond", ChainsChunks: true, Ring: 256, SendBudget: 32, PublishesLate: true, RedirectsNowhere: true}

	// Working are the rows on which frames arrive.
	Working = []Driver{Mlx5, Ice, I40e, Ixgbe, Igc, Veth, Virtio}
)

// Shrunk returns the driver with a ring that a short test can exhaust.
func (d Driver) Shrunk(ring int) Driver {
	d.RefillAt = max(d.RefillAt*ring/d.Ring, 2)
	d.Ring = ring
	return d
}
