package netlab

import (
	"fmt"
	"os/exec"

	"github.com/vishvananda/netlink"
)

// Bridge joins some of the host's interfaces, as the ports of a switch.
func (h *Host) Bridge(name string, ports ...string) error {
	snooping := false // or the bridge would send reports of its own
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: &snooping}
	bridge.Name = name
	if err := h.netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("make the bridge %s: %w", name, err)
	}
	h.withoutLinkLocal(name)
	for _, port := range ports {
		link, err := h.netlink.LinkByName(port)
		if err == nil {
			err = h.netlink.LinkSetMaster(link, bridge)
		}
		if err != nil {
			return fmt.Errorf("add %s to the bridge %s: %w", port, name, err)
		}
	}
	return h.netlink.LinkSetUp(bridge)
}

// Bottleneck is a port that sends no faster than a rate, and drops what its buffer cannot hold. It marks nothing.
type Bottleneck struct {
	// Megabits is the rate in Mbit/s, with Ethernet headers.
	Megabits int
	// Buffer is in bytes.
	Buffer int
}

// Shape makes an interface a bottleneck for what leaves by it. After a pause 32 KiB pass at once. It needs tc.
func (h *Host) Shape(name string, b Bottleneck) error {
	return h.Do(func() error {
		output, err := exec.Command("tc", "qdisc", "replace", "dev", name, "root", "tbf",
			"rate", fmt.Sprint(b.Megabits, "mbit"), "burst", "32k", "limit", fmt.Sprint(b.Buffer)).CombinedOutput()
		if err != nil {
			return fmt.Errorf("shape %s: %w: %s", name, err, output)
		}
		return nil
	})
}

// Overflows returns how often the host's bottlenecks have dropped a frame, or a whole train.
func (h *Host) Overflows() (drops int, _ error) {
	queues, err := h.netlink.QdiscList(nil)
	for _, queue := range queues {
		if counts := queue.Attrs().Statistics; queue.Type() == "tbf" && counts != nil && counts.Queue != nil {
			drops += int(counts.Queue.Drops)
		}
	}
	return drops, err
}
