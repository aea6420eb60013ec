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

// linux is the real Kernel: the XDP program with its maps.
type linux struct {
	config    Config
	sockets   *ebpf.Map // queue to socket
	addresses *ebpf.Map // a set of IPv6 and IPv4-mapped addresses
	counters  *ebpf.Map // queue to queueCounters
	counted   []queueCounters
	code      *ebpf.Program
	claimed   map[[16]byte]bool
	parts     []io.Closer
	// epoll stands for all zero-copy sockets, since polling them directly would interrupt every queue's driver.
	// Copying ones do without: it costs them a tenth of their rate, in a callback for each frame.
	epoll int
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

func openLinux(config Config) (*linux, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("open an epoll descriptor: %w", err)
	}
	k := &linux{config: config, claimed: map[[16]byte]bool{}, epoll: epoll}
	err = k.makeMaps()
	if err == nil {
		err = k.load()
	}
	if err == nil {
		return k, nil
	}
	k.Close()
	if errors.Is(err, unix.EPERM) {
		// The library's own text blames the memory limit, which has not applied since Linux 5.11.
		err = fmt.Errorf("%w (grant CAP_BPF and CAP_NET_ADMIN, outside any user namespace)", unix.EPERM)
	}
	return nil, fmt.Errorf("load the XDP program: %w", hint(err, "before Linux 6.6 that also takes CAP_PERFMON", unix.EACCES))
}

func (k *linux) makeMaps() (err error) {
	queues, counterSize := uint32(k.config.MaxQueues), uint32(unsafe.Sizeof(queueCounters{}))
	for field, spec := range map[**ebpf.Map]*ebpf.MapSpec{
		&k.sockets:   {Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: queues},
		&k.addresses: {Type: ebpf.Hash, KeySize: 16, ValueSize: 1, MaxEntries: MaxAddresses},
		&k.counters:  {Type: ebpf.Array, KeySize: 4, ValueSize: counterSize, MaxEntries: queues, Flags: unix.BPF_F_MMAPABLE},
	} {
		if *field, err = ebpf.NewMap(spec); err != nil {
			return err
		}
		k.parts = append(k.parts, *field)
	}
	memory, err := unix.Mmap(k.counters.FD(), 0, int(queues*counterSize), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	k.parts = append(k.parts, mapping(memory))
	k.counted = unsafe.Slice((*queueCounters)(unsafe.Pointer(&memory[0])), queues)
	return nil
}

func (k *linux) load() (err error) {
	for _, spec := range k.variants() {
		k.code, err = ebpf.NewProgram(spec)
		if err == nil {
			k.parts = append(k.parts, k.code)
			break
		}
	}
	return err
}

// variants lists the programs to try, from the one that asks most of the kernel.
func (k *linux) variants() (specs []*ebpf.ProgramSpec) {
	plain := steering{port: k.config.Port, addresses: k.addresses.FD(), sockets: k.sockets.FD(), counters: k.counters.FD()}
	best := plain
	// For a program that takes fragments, ice and i40e chain zero-copy chunks whatever the socket asked for.
	best.fragments = k.config.Mode != mode.ZeroCopy
	if kfunc, err := tagKfunc(); err == nil && k.config.Mode != mode.Generic {
		tagAware := best
		tagAware.readTag = callKfunc(kfunc)
		bound := tagAware.spec()
		bound.Flags |= unix.BPF_F_XDP_DEV_BOUND_ONLY
		bound.Ifindex = uint32(k.config.Index)
		specs = append(specs, bound)
	}
	if best.fragments {
		specs = append(specs, best.spec())
	}
	return append(specs, plain.spec())
}

func (k *linux) Attach() error {
	options := link.XDPOptions{Program: k.code, Interface: k.config.Index, Flags: link.XDPDriverMode}
	if k.config.Mode == mode.Generic {
		options.Flags = link.XDPGenericMode
	}
	err := whileBusy(func() error {
		attached, err := link.AttachXDP(options)
		if err == nil {
			k.parts = append(k.parts, attached)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("attach the XDP program: %w", hint(hintAtDriver(err), "the interface has another XDP program", unix.EBUSY, unix.EEXIST))
	}
	return nil
}

func (k *linux) Steered(queue int) Steered {
	counters := &k.counted[queue]
	return Steered{Redirected: counters.redirected.Load(), Unserved: counters.unserved.Load()}
}

// Claim changes only the difference, so an address that stays loses no frame.
func (k *linux) Claim(addresses []netip.Addr) error {
	wanted := map[[16]byte]bool{}
	for _, address := range addresses {
		wanted[address.As16()] = true
	}
	if len(wanted) > MaxAddresses {
		return fmt.Errorf("claim %d addresses: the limit is %d", len(wanted), MaxAddresses)
	}
	for key := range k.claimed {
		if !wanted[key] {
			if err := k.addresses.Delete(key); err != nil {
				return fmt.Errorf("give up %s: %w", netip.AddrFrom16(key).Unmap(), err)
			}
			delete(k.claimed, key)
		}
	}
	for key := range wanted {
		if !k.claimed[key] {
			if err := k.addresses.Put(key, uint8(1)); err != nil {
				return fmt.Errorf("claim %s: %w", netip.AddrFrom16(key).Unmap(), err)
			}
			k.claimed[key] = true
		}
	}
	return nil
}

func (k *linux) Close() (err error) {
	for _, part := range slices.Backward(k.parts) {
		err = errors.Join(err, part.Close())
	}
	return errors.Join(err, unix.Close(k.epoll))
}
