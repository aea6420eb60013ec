package afxdp

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// MaxAddresses is the most addresses that can be claimed.
const MaxAddresses = 4096

// program is the XDP program with its maps.
type program struct {
	sockets   *ebpf.Map // queue to socket
	addresses *ebpf.Map // a set of IPv6 and IPv4-mapped addresses
	code      *ebpf.Program
	claimed   map[[16]byte]bool
	parts     []io.Closer
}

// tagKfunc finds the kernel function that tells a program of a stripped VLAN tag (Linux 6.8).
var tagKfunc = sync.OnceValues(func() (btf.TypeID, error) {
	kernel, err := btf.LoadKernelSpec()
	if err != nil {
		return 0, err
	}
	var function *btf.Func
	if err := kernel.TypeByName("bpf_xdp_metadata_rx_vlan_tag", &function); err != nil {
		return 0, err
	}
	return kernel.TypeID(function)
})

func loadProgram(config Config) (*program, error) {
	p := &program{claimed: map[[16]byte]bool{}}
	if err := p.load(config); err != nil {
		p.Close()
		if errors.Is(err, unix.EPERM) {
			// The library's own text blames the memory limit, which has not applied since Linux 5.11.
			err = hint(unix.EPERM, unix.EPERM, "grant CAP_BPF and CAP_NET_ADMIN, outside any user namespace")
		}
		return nil, fmt.Errorf("load the XDP program: %w", err)
	}
	return p, nil
}

func (p *program) load(config Config) (err error) {
	p.sockets, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: uint32(config.Queues)})
	if err != nil {
		return err
	}
	p.parts = append(p.parts, p.sockets)
	p.addresses, err = ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Hash, KeySize: 16, ValueSize: 1, MaxEntries: MaxAddresses})
	if err != nil {
		return err
	}
	p.parts = append(p.parts, p.addresses)
	for _, spec := range p.variants(config) {
		if p.code, err = ebpf.NewProgram(&spec); err == nil {
			p.parts = append(p.parts, p.code)
			break
		}
	}
	return err
}

// variants lists the programs to try, from the one that asks most of the kernel.
func (p *program) variants(config Config) []ebpf.ProgramSpec {
	plain := ebpf.ProgramSpec{
		Name: "roced", Type: ebpf.XDP, AttachType: ebpf.AttachXDP,
		License:      "Dual MIT/GPL", // only a GPL-compatible program may call a kfunc
		Instructions: steering(config.Port, p.addresses.FD(), p.sockets.FD(), 0),
	}
	multiBuffer := plain
	multiBuffer.Flags = unix.BPF_F_XDP_HAS_FRAGS
	if config.Mode != Generic {
		if kfunc, err := tagKfunc(); err == nil {
			tagAware := multiBuffer
			tagAware.Flags |= unix.BPF_F_XDP_DEV_BOUND_ONLY
			tagAware.Ifindex = uint32(config.Index)
			tagAware.Instructions = steering(config.Port, p.addresses.FD(), p.sockets.FD(), kfunc)
			return []ebpf.ProgramSpec{tagAware, multiBuffer, plain}
		}
	}
	return []ebpf.ProgramSpec{multiBuffer, plain}
}

func (p *program) attach(config Config) error {
	options := link.XDPOptions{Program: p.code, Interface: config.Index, Flags: link.XDPDriverMode}
	if config.Mode == Generic {
		options.Flags = link.XDPGenericMode
	}
	err := whileBusy(func() error {
		attached, err := link.AttachXDP(options)
		if err == nil {
			p.parts = append(p.parts, attached)
		}
		return err
	})
	if err != nil {
		const taken = "the interface has another XDP program"
		return fmt.Errorf("attach the XDP program: %w", hint(hint(err, unix.EBUSY, taken), unix.EEXIST, taken))
	}
	return nil
}

// claim changes only the difference, so an address that stays loses no frame.
func (p *program) claim(addresses []netip.Addr) error {
	wanted := map[[16]byte]bool{}
	for _, address := range addresses {
		wanted[address.As16()] = true
	}
	if len(wanted) > MaxAddresses {
		return fmt.Errorf("claim %d addresses: the limit is %d", len(wanted), MaxAddresses)
	}
	for key := range p.claimed {
		if !wanted[key] {
			if err := p.addresses.Delete(key); err != nil {
				return fmt.Errorf("give up %s: %w", netip.AddrFrom16(key).Unmap(), err)
			}
			delete(p.claimed, key)
		}
	}
	for key := range wanted {
		if !p.claimed[key] {
			if err := p.addresses.Put(key, uint8(1)); err != nil {
				return fmt.Errorf("claim %s: %w", netip.AddrFrom16(key).Unmap(), err)
			}
			p.claimed[key] = true
		}
	}
	return nil
}

func (p *program) Close() error {
	slices.Reverse(p.parts)
	return closeAll(p.parts)
}
