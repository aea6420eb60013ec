package main

import (
	"golang.org/x/sys/unix"
)

// The capabilities of deploy/roced@.service. They lack CAP_PERFMON, so the kernel puts speculation
// barriers into the XDP program that root's does not have.
const (
	unitCapabilityNames        = "-all,+net_raw,+net_admin,+bpf,+ipc_lock"
	unitCapabilityMask  uint64 = 1<<unix.CAP_NET_RAW | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_BPF | 1<<unix.CAP_IPC_LOCK
)

// roced returns the words of a command that opens an interface.
func (r *rig) roced(arguments ...string) []string {
	if !r.UnitCapabilities {
		return append([]string{r.Roced}, arguments...)
	}
	return append([]string{"setpriv", "--bounding-set", unitCapabilityNames, "--inh-caps", "-all", r.Roced}, arguments...)
}

// limitThread leaves the calling thread, which must end with its goroutine, only the unit's capabilities.
func limitThread() error {
	var sets [2]unix.CapUserData
	for i := range sets {
		word := uint32(unitCapabilityMask >> (32 * i))
		sets[i] = unix.CapUserData{Effective: word, Permitted: word}
	}
	return unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
}

// capabilityRows show what the unit's capabilities cost where packets are most frequent.
func (r *rig) capabilityRows() (rows []row) {
	if r.UnitCapabilities { // every row has them, so there is no baseline
		return nil
	}
	limited := *r
	limited.UnitCapabilities = true
	for _, size := range []int{messageSize, 64} {
		work := limited.bandwidth("write_bw", xdp(1024), size)
		work.name += ", the unit's capabilities"
		rows = append(rows, row{work: work, baseline: r.bandwidth("write_bw", xdp(1024), size)})
	}
	return rows
}
