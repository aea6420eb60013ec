package afxdp

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

const (
	// tcNext leaves a frame to the interface's other programs and filters.
	tcNext, tcDrop = -1, 2

	// Fields of struct __sk_buff.
	bufferType, bufferData, bufferDataEnd = 4, 76, 80
)

// Sink ends the frames that the XDP program would take, once packet sockets have their copies. That spares each the
// host's routing, firewall and UDP, only to be dropped there. It goes with the process.
type Sink struct {
	addresses addressSet
	program   *ebpf.Program
	attached  link.Link
}

// OpenSink attaches one to an interface. It needs Linux 6.6, CAP_BPF and CAP_NET_ADMIN.
func OpenSink(index int, port uint16) (*Sink, error) {
	addresses, err := newAddressSet()
	if err != nil {
		return nil, fmt.Errorf("make a BPF map: %w", err)
	}
	s := &Sink{addresses: addresses}
	if s.program, err = ebpf.NewProgram(sinkSpec(port, addresses.FD())); err != nil {
		return nil, errors.Join(fmt.Errorf("load a BPF program: %w", err), addresses.Close())
	}
	if s.attached, err = link.AttachTCX(link.TCXOptions{Interface: index, Program: s.program, Attach: ebpf.AttachTCXIngress}); err != nil {
		return nil, errors.Join(fmt.Errorf("attach a BPF program: %w", err), s.program.Close(), addresses.Close())
	}
	return s, nil
}

// Claim replaces the destination addresses whose frames end here.
func (s *Sink) Claim(addresses []netip.Addr) error { return s.addresses.claim(addresses) }

// Close detaches the sink.
func (s *Sink) Close() error {
	return errors.Join(s.attached.Close(), s.program.Close(), s.addresses.Close())
}

func sinkSpec(port uint16, addresses int) *ebpf.ProgramSpec {
	return &ebpf.ProgramSpec{Name: "roced_sink", Type: ebpf.SchedCLS, License: "Dual MIT/GPL", Instructions: slices.Concat(
		asm.Instructions{
			asm.LoadMem(scratch, asm.R1, bufferType, asm.Word),
			asm.JNE.Imm(scratch, unix.PACKET_HOST, "pass"),
			asm.LoadMem(cursor, asm.R1, bufferData, asm.Word),
			asm.LoadMem(frameEnd, asm.R1, bufferDataEnd, asm.Word),
		},
		steering{port: port}.parse("", func(length int32) asm.Instructions { return need(length, "pass") }),
		label("lookup", lookUp(addresses, stackAddress)),
		verdict(tcDrop),
		label("pass", verdict(tcNext)))}
}
