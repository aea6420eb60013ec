package doctor

import (
	"errors"
	"strings"

	"golang.org/x/sys/unix"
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
	case f.Daemon:
		return finding(OK, "this user lacks %s, which only the running daemon needs", lacks)
	case f.has(unix.CAP_NET_RAW) && f.has(unix.CAP_NET_ADMIN):
		return finding(Warn, "without %s the xdp backend may not start", lacks).fix(serve...)
	}
	return finding(Fail, "this user lacks %s: run the daemon as root, or through its systemd unit", lacks).fix(serve...)
}

func (f *Facts) has(capability int) bool { return f.capabilities&(1<<capability) != 0 }

func (f *Facts) checkKernel() Finding {
	var lacks []string
	for _, feature := range []struct {
		name         string
		major, minor int
	}{
		{"XDP links (5.9)", 5, 9}, {"trains on packet sockets (6.2)", 6, 2}, {"AF_XDP frames over 3840 bytes (6.6)", 6, 6},
	} {
		if !f.kernel.atLeast(feature.major, feature.minor) {
			lacks = append(lacks, feature.name)
		}
	}
	switch {
	case errors.Is(f.xdpSocket, unix.EAFNOSUPPORT):
		return finding(Warn, "Linux %s gives no AF_XDP (CONFIG_XDP_SOCKETS), so only the packet backend works", f.release).fix(f.usePacket()...)
	case lacks != nil:
		return finding(Warn, "Linux %s lacks %s: a newer kernel is faster", f.release, strings.Join(lacks, ", ")).fix(f.usePacket()...)
	case f.xdpSocket != nil:
		return finding(Unknown, "Linux %s is new enough, but an AF_XDP socket gives: %v", f.release, f.xdpSocket)
	}
	return finding(OK, "Linux %s has AF_XDP, multi-buffer frames and trains", f.release)
}

func (f *Facts) usePacket() []string {
	return []string{f.Program, "serve", "--interface", f.port.Name, "--backend", "packet"}
}

func (f *Facts) checkPort() Finding {
	switch {
	case f.portTaken.err != nil:
		return finding(Unknown, "the kernel does not list its UDP sockets: %v", f.portTaken.err)
	case !f.portTaken.value:
		return finding(OK, "UDP port 4791 is free")
	case f.Daemon:
		return finding(OK, "UDP port 4791 is the running daemon's")
	}
	return finding(Fail, "UDP port 4791 is taken: stop the program that this shows, or if it shows none, unload Soft-RoCE (rdma link delete rxe0; modprobe -r rdma_rxe)").
		fix("ss", "-ulpn", "sport", "=", ":4791")
}

func (f *Facts) checkProgram() Finding {
	switch {
	case f.xdpProgram == 0:
		return finding(OK, "no XDP program is attached")
	case f.DaemonHasXDP:
		return finding(OK, "XDP program %d is the running daemon's", f.xdpProgram)
	}
	return finding(Warn, "XDP program %d is attached, so only the packet backend works; if the fix is refused, stop the program's owner", f.xdpProgram).
		fix("ip", "link", "set", "dev", f.port.Name, f.xdpMode, "off")
}
