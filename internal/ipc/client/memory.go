package client

import (
	"context"
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
)

func mapShared(file *os.File, size, flags int) ([]byte, error) {
	memory, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|flags)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes of the daemon's shared memory: %w", size, err)
	}
	return memory, nil
}

func addressOf(memory []byte) uint64 {
	return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(memory))))
}

type mapping struct {
	object
	memory []byte
}

// Map returns zeroed memory that the daemon maps too.
func (d *Device) Map(size int) (*rdma.Memory, error) {
	if size <= 0 {
		return nil, fmt.Errorf("map %d bytes: %w", size, unix.EINVAL)
	}
	m := &mapping{object: object{device: d}}
	files, err := d.CallWithFiles(protocol.CallMapMemory, protocol.Size{Bytes: uint64(size)}, &m.name, 1)
	if err != nil {
		return nil, err
	}
	defer files[0].Close()
	// Populated here, so that the pages are charged to this process and the engine does not wait for them.
	if m.memory, err = mapShared(files[0], size, unix.MAP_POPULATE); err != nil {
		return nil, errors.Join(err, m.object.Close())
	}
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.mappings[m] = struct{}{}
	return &rdma.Memory{Bytes: m.memory, Closer: m}, nil
}

func (m *mapping) Close() error {
	err := m.object.Close()
	d := m.device
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if _, mapped := d.mappings[m]; !mapped || !m.closed.Load() {
		return err
	}
	delete(d.mappings, m)
	return unix.Munmap(m.memory)
}

// locate says in a request where memory is.
func (d *Device) locate(memory []byte, r *protocol.Register) {
	r.Source, r.Address, r.Length = protocol.SourceProcess, addressOf(memory), uint64(len(memory))
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for m := range d.mappings {
		if offset := r.Address - addressOf(m.memory); offset < uint64(len(m.memory)) {
			r.Source, r.Memory, r.Address = protocol.SourceShared, m.name.Number, offset
			return
		}
	}
}

type domain struct{ object }

// NewDomain makes a protection domain.
func (d *Device) NewDomain() (rdma.Domain, error) {
	pd := &domain{object{device: d}}
	if err := d.Call(protocol.CallNewDomain, nil, &pd.name); err != nil {
		return nil, err
	}
	return pd, nil
}

// region keeps its memory from the collector for as long as the daemon may write to it.
type region struct {
	object
	memory []byte
}

func (r *region) Close() error {
	err := r.object.Close()
	if r.closed.Load() {
		r.device.pinned.Delete(r)
	}
	return err
}

func (pd *domain) Register(memory []byte, access mr.Access) (*rdma.Region, error) {
	return pd.RegisterAt(memory, addressOf(memory), access)
}

func (pd *domain) RegisterAt(memory []byte, start uint64, access mr.Access) (*rdma.Region, error) {
	request := protocol.Register{Start: start, Access: uint32(access)}
	pd.device.locate(memory, &request)
	if request.Source == protocol.SourceProcess {
		if err := pd.device.grant(); err != nil {
			return nil, err
		}
	}
	return pd.register(request, memory)
}

func (pd *domain) Allocate(kind mr.Kind) (*rdma.Region, error) {
	for source, itsKind := range protocol.ViewKinds {
		if itsKind == kind {
			return pd.register(protocol.Register{Source: source}, nil)
		}
	}
	return nil, mr.ErrKind
}

func (pd *domain) register(request protocol.Register, memory []byte) (*rdma.Region, error) {
	var reply protocol.Region
	request.Domain = pd.name.Number
	if err := pd.call(protocol.CallRegister, request, &reply); err != nil {
		return nil, err
	}
	r := &region{object{device: pd.device, name: reply.Object}, memory}
	pd.device.pinned.Store(r, nil)
	return &rdma.Region{Key: reply.Key, Addr: reply.Start, Closer: r}, nil
}

func (pd *domain) CreateAddressHandle(ctx context.Context, address rdma.Address) (*rdma.AddressHandle, error) {
	h := &object{device: pd.device}
	request := protocol.CreateHandle{Domain: pd.name.Number, Address: protocol.AddressOf(address)}
	if err := pd.callTowards(ctx, address, protocol.CallCreateHandle, request, &h.name); err != nil {
		return nil, err
	}
	return &rdma.AddressHandle{Number: h.name.Number, Closer: h}, nil
}
