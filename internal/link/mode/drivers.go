package mode

import "cmp"

// Features are what a driver can do with XDP, as the kernel's enum netdev_xdp_act numbers them.
type Features uint64

// The features that matter here.
const (
	Basic           Features = 1 << 0
	Redirect        Features = 1 << 1
	ZeroCopySockets Features = 1 << 3
	Fragments       Features = 1 << 5

	native     = Basic | Redirect
	everything = native | ZeroCopySockets | Fragments
)

// Has reports whether f includes all of wanted.
func (f Features) Has(wanted Features) bool { return f&wanted == wanted }

// driver is what a driver's source says, in Linux 6.12 with 4 KiB pages, and the kernel does not report.
type driver struct {
	// never is why native XDP must not be used, whatever the driver claims.
	never string
	// features stand in where the kernel reports none.
	features Features
	// oneBufferMTU is the largest MTU at which the driver takes a program that knows nothing of fragments.
	oneBufferMTU int

	refusesLRO, refusesHardwareGRO bool
	// halvesQueues says that XDP takes a send queue of its own for each one in use.
	halvesQueues bool
	// hidesFeatures says that the driver reports none while one of those settings is in the way.
	hidesFeatures bool
	// attaching is what the host notices of a program's coming and going.
	attaching string
	// unlisted says that nothing is known, and so that everything is tried.
	unlisted bool
}

const (
	resetsPort    = "starting and stopping the daemon interrupts the link"
	dropsOffloads = "while the daemon runs, all the interface's traffic goes without receive offloads"
)

// drivers goes by the names that `ethtool -i` shows.
var drivers = map[string]driver{
	"mlx5_core":  {features: everything, oneBufferMTU: 3498, refusesLRO: true, refusesHardwareGRO: true, hidesFeatures: true},
	"ice":        {features: everything, oneBufferMTU: 3046, attaching: resetsPort},
	"i40e":       {features: everything, oneBufferMTU: 3046, attaching: resetsPort},
	"ixgbe":      {features: native | ZeroCopySockets, oneBufferMTU: 3046, refusesLRO: true, attaching: resetsPort},
	"igc":        {features: native | ZeroCopySockets, oneBufferMTU: 1500, attaching: resetsPort},
	"igb":        {features: native, oneBufferMTU: 3046, attaching: resetsPort},
	"ixgbevf":    {features: Basic, oneBufferMTU: 3046},
	"bnxt_en":    {features: native | Fragments, oneBufferMTU: 3498, attaching: resetsPort},
	"ena":        {features: native, oneBufferMTU: 3498, halvesQueues: true, hidesFeatures: true, attaching: resetsPort},
	"gve":        {features: native | ZeroCopySockets, oneBufferMTU: 2032, refusesLRO: true, halvesQueues: true},
	"virtio_net": {features: native | Fragments, oneBufferMTU: 3506, attaching: dropsOffloads},
	"mana":       {features: native, oneBufferMTU: 3498},
	"veth":       {features: native | Fragments, oneBufferMTU: 3498},
	"hv_netvsc":  {never: "hv_netvsc runs the program on its virtual function, whose frames no socket gets"},
}

// kinds are the devices that stand on others.
var kinds = map[string]driver{
	"bond":    {never: "a bond runs the program on its members, whose frames no socket gets"},
	"bridge":  {},
	"macvlan": {},
	"ipvlan":  {},
	"vlan":    {},
}

func (i Interface) driver() driver {
	if d, listed := kinds[i.Kind]; listed {
		return d
	}
	if d, listed := drivers[i.Driver]; listed {
		return d
	}
	return driver{features: everything, oneBufferMTU: chunkMTU, unlisted: true}
}

func (i Interface) features() Features {
	if i.FeaturesKnown {
		return i.Features
	}
	return i.driver().features
}

// NativeSideEffect is what native XDP does to the interface's other users, if anything is known.
func (i Interface) NativeSideEffect() string { return i.driver().attaching }

// DriverName is the driver as the subject of a sentence.
func (i Interface) DriverName() string { return cmp.Or(i.Driver, "the driver") }
