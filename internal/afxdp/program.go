package afxdp

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link/mode"
)

// MaxAddresses is the most addresses that can be claimed.
const MaxAddresses = 4096

// program is the XDP program with its maps.
type program struct {
	config    Config
	sockets   *ebpf.Map // queue to socket
	addresses *ebpf.Map // a set of IPv6 and IPv4-mapped addresses
	counters  *ebpf.Map // queue to queueCounters
	counted   []queueCounters
	code      *ebpf.Program
	claimed   map[[16]byte]bool
	parts     []io.Closer
}

// queueCounters has a cache line to itself, since each queue is received on a core of its own.
type queueCounters struct {
	redirected, unserved atomic.Uint64
	_                    [48]byte
}

type mapping []byte

func (m mapping) Close() error { return unix.Munmap(m) }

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
	p := &program{config: config, claimed: map[[16]byte]bool{}}
	err := p.makeMaps()
	if err == nil {
		err = p.load()
	}
	if err == nil {
		return p, nil
	}
	p.Close()
	if errors.Is(err, unix.EPERM) {
		// The library's own text blames the memory limit, which has not applied since Linux 5.11.
		err = fmt.Errorf("%w (grant CAP_BPF and CAP_NET_ADMIN, outside any user namespace)", unix.EPERM)
	}
	return nil, fmt.Errorf("load the XDP program: %w", hint(err, "before Linux 6.6 that also takes CAP_PERFMON", unix.EACCES))
}

func (p *program) makeMaps() (err error) {
	queues, counterSize := uint32(p.config.MaxQueues), uint32(unsafe.Sizeof(queueCounters{}))
	for field, spec := range map[**ebpf.Map]*ebpf.MapSpec{
		&p.sockets:   {Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: queues},
		&p.addresses: {Type: ebpf.Hash, KeySize: 16, ValueSize: 1, MaxEntries: MaxAddresses},
		&p.counters:  {Type: ebpf.Array, KeySize: 4, ValueSize: counterSize, MaxEntries: queues, Flags: unix.BPF_F_MMAPABLE},
	} {
		if *field, err = ebpf.NewMap(spec); err != nil {
			return err
		}
		p.parts = append(p.parts, *field)
	}
	memory, err := unix.Mmap(p.counters.FD(), 0, int(queues*counterSize), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	p.parts = append(p.parts, mapping(memory))
	p.counted = unsafe.Slice((*queueCounters)(unsafe.Pointer(&memory[0])), queues)
	return nil
}

func (p *program) load() (err error) {
	for _, spec := range p.variants() {
		p.code, err = ebpf.NewProgram(spec)
		if err == nil {
			p.parts = append(p.parts, p.code)
			break
		}
	}
	return err
}

// variants lists the programs to try, from the one that asks most of the kernel.
func (p *program) variants() (specs []*ebpf.ProgramSpec) {
	plain := steering{port: p.config.Port, addresses: p.addresses.FD(), sockets: p.sockets.FD(), counters: p.counters.FD()}
	best := plain
	// For a program that takes fragments, ice and i40e chain zero-copy chunks whatever the socket asked for.
	best.fragments = p.config.Mode != mode.ZeroCopy
	if kfunc, err := tagKfunc(); err == nil && p.config.Mode != mode.Generic {
		tagAware := best
		tagAware.readTag = callKfunc(kfunc)
		bound := tagAware.spec()
		bound.Flags |= unix.BPF_F_XDP_DEV_BOUND_ONLY
		bound.Ifindex = uint32(p.config.Index)
		specs = append(specs, bound)
	}
	if best.fragments {
		specs = append(specs, best.spec())
	}
	return append(specs, plain.spec())
}

func (p *program) Attach() error {
	options := link.XDPOptions{Program: p.code, Interface: p.config.Index, Flags: link.XDPDriverMode}
	if p.config.Mode == mode.Generic {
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
		return fmt.Errorf("attach the XDP program: %w", hint(hintAtDriver(err), "the interface has another XDP program", unix.EBUSY, unix.EEXIST))
	}
	return nil
}

func (p *program) Steered(queue int) Steered {
	counters := &p.counted[queue]
	return Steered{Redirected: counters.redirected.Load(), Unserved: counters.unserved.Load()}
}

// Claim changes only the difference, so an address that stays loses no frame.
func (p *program) Claim(addresses []netip.Addr) error {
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

func (p *program) Close() (err error) {
	for _, part := range slices.Backward(p.parts) {
		err = errors.Join(err, part.Close())
	}
	return err
}
