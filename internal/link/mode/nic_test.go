package mode

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// nic plays a driver. It has its own account of the driver's habits, reports itself as the kernel would, takes
// commands as ethtool and ip would, and knows what becomes of frames in each mode.
type nic struct {
	driver, kind string
	claims       Features
	segments     int
	// oneBuffer is the largest MTU without fragments.
	oneBuffer int
	// deaf drivers take a program and lose every frame.
	deaf, needsNoLRO, needsNoHardwareGRO, needsHalf, hides, separate bool

	mtu, maxMTU, queues, sendQueues, queueLimit, ring, maxRing, flowLimit int
	lro, hardwareGRO                                                      bool
	// linux is 601, 603 or 606: features are reported from 6.3, and sockets take fragments from 6.6.
	linux int
}

// nics are as they come, with 32 queues if they can have them.
var nics = func() map[string]nic {
	const zeroCopy, fragments = native | ZeroCopySockets, native | Fragments
	all := map[string]nic{
		"mlx5_core":  {claims: everything, segments: 1, oneBuffer: 3498, needsNoLRO: true, needsNoHardwareGRO: true, hides: true, ring: 1024, maxRing: 8192},
		"ice":        {claims: everything, segments: 8, oneBuffer: 3046, ring: 2048, maxRing: 8160},
		"i40e":       {claims: everything, segments: 8, oneBuffer: 3046, ring: 512, maxRing: 8160},
		"ixgbe":      {claims: zeroCopy, segments: 1, oneBuffer: 3046, needsNoLRO: true, ring: 512, maxRing: 32768},
		"igc":        {claims: zeroCopy, segments: 1, oneBuffer: 1500, ring: 256, maxRing: 4096, queueLimit: 4},
		"igb":        {claims: native, oneBuffer: 3046, ring: 256, maxRing: 4096, queueLimit: 8},
		"ixgbevf":    {claims: Basic, oneBuffer: 3046, deaf: true, queueLimit: 2},
		"bnxt_en":    {claims: fragments, oneBuffer: 3502, hardwareGRO: true, ring: 511, maxRing: 2047},
		"ena":        {claims: native, oneBuffer: 3498, needsHalf: true, hides: true, ring: 1024, maxRing: 16384},
		"gve":        {claims: zeroCopy, segments: 1, oneBuffer: 2032, needsNoLRO: true, needsHalf: true, separate: true, queueLimit: 16},
		"virtio_net": {claims: fragments, oneBuffer: 3506, hardwareGRO: true, ring: 256, maxRing: 256, queueLimit: 4},
		"mana":       {claims: native, oneBuffer: 3498},
		"hv_netvsc":  {claims: native, oneBuffer: 3498, deaf: true, needsNoLRO: true, lro: true},
		"bonding":    {kind: "bond", claims: everything, oneBuffer: 3046, deaf: true, queueLimit: 16},
		"bridge":     {kind: "bridge", queueLimit: 1},
		"macvlan":    {kind: "macvlan", queueLimit: 1},
		"veth":       {kind: "veth", claims: fragments, oneBuffer: 3502, separate: true},
		// Drivers that roced has never heard of.
		"plain":    {},
		"standard": {claims: zeroCopy, segments: 1, oneBuffer: 1500, needsNoLRO: true},
		"chaining": {claims: fragments, oneBuffer: 1500},
	}
	for name, n := range all {
		n.driver, n.mtu, n.maxMTU, n.linux = name, 1500, 9000, 606
		if n.queueLimit == 0 {
			n.queueLimit = 32
		}
		n.queues, n.sendQueues = n.queueLimit, n.queueLimit
		all[name] = n
	}
	return all
}()

func (n nic) refusesXDP() bool {
	return n.needsNoLRO && n.lro || n.needsNoHardwareGRO && n.hardwareGRO ||
		n.needsHalf && (n.queues != n.sendQueues || 2*n.queues > n.queueLimit)
}

func (n nic) inspect() Interface {
	i := Interface{
		Name: "eth1", Driver: n.driver, Kind: n.kind, MTU: n.mtu, MaxMTU: n.maxMTU,
		Queues: n.queues, MaxQueues: n.queueLimit, SendQueues: n.sendQueues, QueueLimit: n.queueLimit, SeparateQueues: n.separate,
		Ring: n.ring, MaxRing: n.maxRing, LRO: n.lro, HardwareGRO: n.hardwareGRO, FlowLimit: n.flowLimit,
		FeaturesKnown: n.linux >= 603, Kernel: Kernel{NoMultiBuffer: n.linux < 606},
	}
	if hidden := n.hides && n.refusesXDP(); i.FeaturesKnown && !hidden {
		i.Features = n.claims
	}
	if n.linux >= 606 {
		i.ZeroCopySegments = n.segments
	}
	return i
}

// opens reports whether the bind and the attach succeed. At worst, zero-copy is granted several buffers.
func (n nic) opens(m Mode) bool {
	switch {
	case m == Packet:
		return true
	case n.mtu > 3822 && n.linux < 606:
		return false
	case m == Generic:
		return true
	case !n.claims.Has(Basic) || n.refusesXDP():
		return false
	case m == ZeroCopy:
		return n.claims.Has(ZeroCopySockets) && (n.mtu <= n.oneBuffer || n.segments > 1)
	}
	return n.mtu <= n.oneBuffer || n.claims.Has(Fragments)
}

// delivers reports whether frames arrive intact in a mode that has opened.
func (n nic) delivers(m Mode) bool {
	lost, corrupted := m.Native() && n.deaf, m == ZeroCopy && n.mtu > n.oneBuffer
	return !lost && !corrupted
}

// open does as link.Open does under "auto".
func (n nic) open() Mode {
	modes := Choose(n.inspect(), "auto").Modes
	if first := slices.IndexFunc(modes, n.opens); first >= 0 {
		return modes[first]
	}
	return ""
}

func (n *nic) run(command []string) error {
	line := strings.Join(command, " ")
	value, _ := strconv.Atoi(command[len(command)-1])
	is := func(form string) bool { return line == strings.ReplaceAll(form, "#", strconv.Itoa(value)) }
	switch {
	case is("ip link set dev eth1 mtu #") && value <= n.maxMTU:
		n.mtu = value
	case (is("ethtool -L eth1 combined #") && !n.separate || is("ethtool -L eth1 rx # tx #") && n.separate) && value >= 1 && value <= n.queueLimit:
		n.queues, n.sendQueues = value, value
	case is("ethtool -G eth1 rx #") && value <= n.maxRing:
		n.ring = value
	case is("ethtool -K eth1 lro off"):
		n.lro = false
	case is("ethtool -K eth1 rx-gro-hw off"):
		n.hardwareGRO = false
	case is("tc qdisc replace dev eth1 root fq flow_limit #"):
		n.flowLimit = value
	default:
		return errors.New(n.driver + " refuses: " + line)
	}
	return nil
}
