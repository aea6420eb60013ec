package doctor

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link/mode"
)

func (f *Facts) checkPrivileges() Finding {
	var missing []string
	for _, c := range []struct {
		name string
		bit  int
	}{
		{"CAP_NET_RAW", unix.CAP_NET_RAW}, {"CAP_NET_ADMIN", unix.CAP_NET_ADMIN}, {"CAP_BPF", unix.CAP_BPF}, {"CAP_IPC_LOCK", unix.CAP_IPC_LOCK},
	} {
		if !f.has(c.bit) && (c.bit != unix.CAP_BPF || !f.has(unix.CAP_SYS_ADMIN)) {
			missing = append(missing, c.name)
		}
	}
	lacks := strings.Join(missing, ", ")
	serve := []string{"sudo", f.Program, "serve", "--interface", f.port.Name}
	switch {
	case missing == nil:
		return finding(OK, "this user has all four capabilities")
	case f.iface.NotEthernet, f.Daemon != nil && f.Daemon.Mode == mode.UDP:
		return finding(OK, "this user lacks %s, which the udp backend does not need", lacks)
	case f.Daemon != nil:
		return finding(OK, "this user lacks %s, which only the running daemon needs", lacks)
	case f.has(unix.CAP_NET_RAW) && f.has(unix.CAP_NET_ADMIN):
		return finding(Warn, "without %s the xdp backend may not start", lacks).fix(serve...)
	}
	return finding(Warn, "this user lacks %s, so auto takes udp; for xdp or packet, run the daemon as root or through its systemd unit", lacks).fix(serve...)
}

func (f *Facts) has(capability int) bool { return f.capabilities&(1<<capability) != 0 }

func (f *Facts) checkKernel() Finding {
	k := f.kernel
	if k.NoXDPSockets {
		return finding(Warn, "Linux %s gives no AF_XDP (CONFIG_XDP_SOCKETS), so only the packet and udp backends work", k.Release)
	}
	var lacks []string
	if f.unitLoadsXDP.err == nil && !f.unitLoadsXDP.value {
		lacks = append(lacks, "xdp without CAP_PERFMON, and so under the systemd unit (6.6)")
	}
	if k.NoMultiBuffer && k.ProbeErr == nil {
		lacks = append(lacks, "AF_XDP frames over 3840 bytes (6.6)")
	}
	// Only sending a train would tell.
	if k.Before(6, 2) {
		lacks = append(lacks, "trains on packet sockets, going by its number (6.2)")
	}
	switch {
	case lacks != nil:
		return finding(Warn, "Linux %s lacks %s: a newer kernel is faster", k.Release, strings.Join(lacks, "; "))
	case k.ProbeErr != nil:
		return finding(Unknown, "Linux %s cannot be asked, since an AF_XDP socket gives: %v", k.Release, k.ProbeErr)
	case f.unitLoadsXDP.err != nil:
		return finding(Unknown, "Linux %s has AF_XDP, but a trial XDP program gives: %v", k.Release, f.unitLoadsXDP.err)
	}
	return finding(OK, "Linux %s has AF_XDP, multi-buffer frames and trains", k.Release)
}

// daemonMayHaveXDP gives a daemon that does not tell its mode the benefit of the doubt.
func (f *Facts) daemonMayHaveXDP() bool { return f.Daemon != nil && f.Daemon.Mode.XDP() }

func (f *Facts) checkPort() Finding {
	switch {
	case len(f.iface.RoCE) > 0:
		return f.roceEngines()
	case f.portTaken.err != nil:
		return finding(Unknown, "the kernel does not list its UDP sockets: %v", f.portTaken.err)
	case !f.portTaken.value:
		return finding(OK, "UDP port 4791 is free")
	case f.Daemon != nil:
		return finding(OK, "UDP port 4791 is the running daemon's")
	}
	return finding(Fail, "UDP port 4791 is taken: stop the program that this shows, or if it shows none, unload Soft-RoCE (rdma link delete rxe0; modprobe -r rdma_rxe)").
		fix("ss", "-ulpn", "sport", "=", ":4791")
}

// roceEngines is a failure only where that is documented, and where no other lower device could carry the frames.
func (f *Facts) roceEngines() Finding {
	found := Finding{Verdict: Warn}
	var problems, remedies []string
	for _, engine := range f.iface.RoCE {
		if engine.Driver == "mlx5_core" && engine.Interface == f.iface.Name {
			found.Verdict = Fail
		}
		problems = append(problems, engine.Problem())
		if remedy := engine.Remedy(); remedy != "" && !slices.Contains(remedies, remedy) {
			remedies = append(remedies, remedy)
		}
	}
	found.Detail, found.Fix = strings.Join(problems, "; "), strings.Join(remedies, " && ")
	return found
}

func (f *Facts) checkProgram() Finding {
	switch {
	case f.xdpProgram == 0:
		return finding(OK, "no XDP program is attached")
	case f.daemonMayHaveXDP():
		return finding(OK, "XDP program %d is the running daemon's", f.xdpProgram)
	}
	return finding(Warn, "XDP program %d is attached, so the xdp backend cannot start; if the fix is refused, stop the program's owner", f.xdpProgram).
		fix("ip", "link", "set", "dev", f.port.Name, f.xdpMode, "off")
}
