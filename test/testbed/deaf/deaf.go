// Package deaf makes a running xdp link deaf from outside, in the ways that real drivers do.
package deaf

import (
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/netlab"
)

// Way is how frames fail to reach the rings.
type Way string

// The ways.
const (
	// Passing leaves every frame to the host, as a program does that cannot see the headers.
	Passing Way = "passing"
	// Misdirected redirects them to a socket that is not bound to the device, as happens on a bond.
	Misdirected Way = "misdirected"
)

// Plant changes the XDP program that is attached to an interface of the host.
func Plant(t testing.TB, host *netlab.Host, name string, way Way) {
	t.Helper()
	wire, err := host.Netlink().LinkByName(name)
	must(t, err)
	id := ebpf.ProgramID(wire.Attrs().Xdp.ProgId)
	if way == Passing {
		replaceProgram(t, id)
	} else {
		replaceSocket(t, host, id)
	}
}

func replaceProgram(t testing.TB, id ebpf.ProgramID) {
	const xdpPass = 2
	pass, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Flags: unix.BPF_F_XDP_HAS_FRAGS,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, xdpPass), asm.Return()},
	})
	must(t, err)
	defer pass.Close()
	var links link.Iterator
	defer links.Close()
	for links.Next() {
		if info, err := links.Link.Info(); err == nil && info.Program == id {
			must(t, links.Link.Update(pass))
			return
		}
	}
	t.Fatalf("no link has program %d: %v", id, links.Err())
}

func replaceSocket(t testing.TB, host *netlab.Host, id ebpf.ProgramID) {
	program, err := ebpf.NewProgramFromID(id)
	must(t, err)
	defer program.Close()
	info, err := program.Info()
	must(t, err)
	mapIDs, _ := info.MapIDs()
	for _, mapID := range mapIDs {
		table, err := ebpf.NewMapFromID(mapID)
		must(t, err)
		defer table.Close()
		if table.Type() == ebpf.XSKMap {
			must(t, table.Put(uint32(0), uint32(unboundSocket(t, host))))
			return
		}
	}
	t.Fatalf("program %d has no socket map", id)
}

// unboundSocket refuses frames as one of another device does: after the program has returned, with no count.
func unboundSocket(t testing.TB, host *netlab.Host) (fd int) {
	must(t, host.Do(func() (err error) {
		fd, err = unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return err
	}))
	t.Cleanup(func() { unix.Close(fd) })
	must(t, unix.SetsockoptInt(fd, unix.SOL_XDP, unix.XDP_RX_RING, 1))
	return fd
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
