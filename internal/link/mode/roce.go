package mode

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/kballard/go-shellquote"
)

// RoCEEngine is a NIC's own RoCE v2 hardware. It takes UDP port 4791 before the kernel sees a frame, and no socket shows it.
type RoCEEngine struct {
	// Device is the RDMA device, such as mlx5_0.
	Device string
	// Interface, Driver and Bus are those of its NIC. Bus is a PCI address.
	Interface, Driver, Bus string
}

// Remedy is a shell command that turns the engine off, or is empty if none is known.
func (e RoCEEngine) Remedy() string {
	device := shellquote.Join("pci/" + e.Bus)
	switch e.Driver {
	case "mlx5_core":
		return fmt.Sprintf("devlink dev param set %s name enable_roce value false cmode driverinit && devlink dev reload %[1]s", device)
	case "ice":
		return fmt.Sprintf("devlink dev param set %s name enable_roce value false cmode runtime", device)
	case "bnxt_en":
		return "modprobe -r bnxt_re"
	}
	return ""
}

// Problem says what the engine does to roced.
func (e RoCEEngine) Problem() string {
	problem := fmt.Sprintf("%s is an RDMA card with RoCE on (%s), which keeps UDP port 4791 for its own hardware", e.Interface, e.Device)
	if e.Driver == "mlx5_core" {
		return problem + "; turning that off makes the interface anew, and lasts until a reboot"
	}
	return problem
}

// Warning is Problem and Remedy on one line.
func (e RoCEEngine) Warning() string {
	if e.Remedy() == "" {
		return e.Problem()
	}
	return e.Problem() + ": " + e.Remedy()
}

// pciDevices is the same in every network namespace, which /sys/class/net is not.
const pciDevices = "/sys/bus/pci/devices"

// roceDevice names the RDMA device of a PCI function, if it has a RoCE v2 GID. The device alone proves nothing:
// it may speak iWARP, and mlx5 keeps one for raw Ethernet when RoCE is off.
func roceDevice(function string) string {
	devices, _ := filepath.Glob(filepath.Join(function, "infiniband", "*"))
	for _, device := range devices {
		// The default GIDs come first.
		types, _ := filepath.Glob(filepath.Join(device, "ports", "*", "gid_attrs", "types", "[0-9]"))
		for _, path := range types {
			if text, _ := os.ReadFile(path); strings.TrimSpace(string(text)) == "RoCE v2" { // an unused entry cannot be read
				return filepath.Base(device)
			}
		}
	}
	return ""
}
