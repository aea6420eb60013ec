package mode

import (
	"slices"
	"strconv"

	"github.com/roced/roced/internal/bth"
)

// Setting is something that an operator can change on an interface.
type Setting string

// The settings that advice is about.
const (
	MTU         Setting = "mtu"
	Queues      Setting = "queues"
	Ring        Setting = "ring"
	LRO         Setting = "lro"
	HardwareGRO Setting = "rx-gro-hw"
	FlowLimit   Setting = "flow_limit"
)

// Advice is a better value for a setting. An offload's is 0, for off.
type Advice struct {
	Setting Setting
	Value   int
	Why     string
}

const (
	// manyQueues is where the queues stop sharing a fixed amount of locked memory.
	manyQueues = chunkBudget / fewestChunks
	fewQueues  = 4
	// longRing is the longest that needs no more chunks than a queue gets anyway.
	longRing = mostChunks / 2
	// packetsInFlight is the most that roced sends to one host before an ACK.
	packetsInFlight = 1024
)

// FullMTU is a round link MTU that carries path MTU 4096.
const FullMTU = 4200

// roundMTUs carry path MTU 4096, 2048 and 1024.
var roundMTUs = []int{FullMTU, 2200, 1500}

// Advise lists changes for the backend "auto". None of them, alone or with the others, costs the interface its
// mode or lowers its path MTU. Once they are made there may be more.
func Advise(iface Interface) []Advice {
	advice := iface.unblockXDP()
	for _, a := range advice {
		iface = a.Apply(iface)
	}
	if iface.best().Native() && iface.Queues > manyQueues && iface.QueueLimit > 0 {
		fewer := Advice{Queues, fewQueues, "one loop polls them all, and each locks memory"}
		if iface.Driver == "ice" {
			fewer.Why += " (ice refuses the change while the module irdma is loaded)"
		}
		advice, iface = append(advice, fewer), fewer.Apply(iface)
	}
	if iface.driver().unlisted && iface.best().Native() && iface.LRO {
		advice = append(advice, Advice{LRO, 0, "many drivers refuse XDP while LRO is on"})
	}
	// A longer ring multiplies the memory of every queue, so it waits until they are few.
	queuesChange := slices.ContainsFunc(advice, func(a Advice) bool { return a.Setting == Queues })
	if ring := min(iface.MaxRing, longRing); iface.Ring < ring && !queuesChange {
		advice = append(advice, Advice{Ring, ring, "a card sends bursts at line rate"})
	}
	if mtu := iface.largerMTU(); mtu != 0 {
		advice = append(advice, Advice{MTU, mtu, "larger packets are faster, if the peer and the switches take them too"})
	}
	// Only a packet socket sends through the qdisc.
	if !iface.best().XDP() && iface.FlowLimit != 0 && iface.FlowLimit < packetsInFlight {
		advice = append(advice, Advice{FlowLimit, packetsInFlight, "it drops the rest of a burst, which must be sent again (the fix replaces the root qdisc, and any shaping with it)"})
	}
	return advice
}

func (i Interface) best() Mode { return Choose(i, "auto").Modes[0] }

// unblockXDP lists the settings that make the driver refuse XDP, if changing them gets a better mode.
func (i Interface) unblockXDP() []Advice {
	advice := slices.DeleteFunc(i.refusals(), func(a Advice) bool { return a.Setting == Queues && a.Value == 0 })
	changed := i
	for _, a := range advice {
		changed = a.Apply(changed)
	}
	if !changed.best().Beats(i.best()) {
		return nil
	}
	return advice
}

// largerMTU is the MTU with the largest path MTU that keeps the mode, or 0 if the interface has that already.
func (i Interface) largerMTU() int {
	for _, mtu := range roundMTUs {
		if i.Takes(mtu) && bth.MTUWithin(mtu) > bth.MTUWithin(i.MTU) && !i.best().Beats(i.At(mtu)) {
			return mtu
		}
	}
	return 0
}

// Takes reports whether an MTU is safe to advise.
func (i Interface) Takes(mtu int) bool {
	return (i.MaxMTU == 0 || mtu <= i.MaxMTU) && (mtu <= 1500 || !i.MTULimitUnknown())
}

// MTULimitUnknown reports whether the mode has a greatest MTU that roced does not know. Some drivers' is 1500.
func (i Interface) MTULimitUnknown() bool {
	best := i.best()
	return i.driver().unlisted && (best == ZeroCopy || best == Copy && !i.features().Has(Fragments))
}

// At is the mode that "auto" would try first at another MTU, once the advice that clears the way for XDP is followed.
func (i Interface) At(mtu int) Mode {
	i.MTU = mtu
	for _, a := range i.unblockXDP() {
		i = a.Apply(i)
	}
	return i.best()
}

// BestMTU is the largest round MTU that gets the interface's best mode.
func (i Interface) BestMTU() int {
	i.MTU = 1500
	for _, mtu := range roundMTUs {
		if i.Takes(mtu) && i.At(mtu) == i.At(i.MTU) {
			return mtu
		}
	}
	return i.MaxMTU
}

// Apply returns the interface as it is expected to be after the change.
func (a Advice) Apply(i Interface) Interface {
	if i.driver().hidesFeatures && i.refusals() != nil {
		i.FeaturesKnown = false
	}
	switch a.Setting {
	case MTU:
		i.MTU = a.Value
	case Queues:
		i.Queues, i.SendQueues = a.Value, a.Value
	case Ring:
		i.Ring = a.Value
	case LRO:
		i.LRO = false
	case HardwareGRO:
		i.HardwareGRO = false
	case FlowLimit:
		i.FlowLimit = a.Value
	}
	return i
}

// Command is the words of the command that makes the change.
func (a Advice) Command(i Interface) []string {
	value := strconv.Itoa(a.Value)
	switch a.Setting {
	case MTU:
		return []string{"ip", "link", "set", "dev", i.Name, "mtu", value}
	case Queues:
		if i.SeparateQueues {
			return []string{"ethtool", "-L", i.Name, "rx", value, "tx", value}
		}
		return []string{"ethtool", "-L", i.Name, "combined", value}
	case Ring:
		return []string{"ethtool", "-G", i.Name, "rx", value}
	case FlowLimit:
		return []string{"tc", "qdisc", "replace", "dev", i.Name, "root", "fq", "flow_limit", value}
	default:
		return []string{"ethtool", "-K", i.Name, string(a.Setting), "off"}
	}
}
