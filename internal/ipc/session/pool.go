package session

import (
	"fmt"
	"math"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
)

// mapChunk is the most that one call fills or empties. It holds the daemon's mmap lock, which the engine may need.
const mapChunk = 4 << 20

// pool is the file to which a client has moved its registered pages.
type pool struct {
	fd      int
	size    uint64
	extents int // that are mapped
}

// poolView is a region's extents, mapped side by side.
type poolView struct {
	pages           []byte
	extents         int
	address, length uint64 // of the region, in the client
}

func (s *Session) grantPool(None) (None, error) {
	switch {
	case s.pool != nil:
		return None{}, Refuse(unix.EEXIST, "the session has granted its pool already")
	case len(s.request.Files) != 1:
		return None{}, Refuse(unix.EBADF, "the call needs one descriptor, of the pool")
	}
	// A file that could shrink, or run out of huge pages, would kill the daemon with SIGBUS. Seals come first, since
	// only memory has them, and any other file system could block.
	fd := s.request.Files[0].Fd()
	var filesystem unix.Statfs_t
	var status unix.Stat_t
	seals, err := unix.FcntlInt(fd, unix.F_GET_SEALS, 0)
	if err != nil || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstatfs(int(fd), &filesystem) != nil || filesystem.Type != unix.TMPFS_MAGIC ||
		unix.Fstat(int(fd), &status) != nil {
		return None{}, Refuse(unix.EBADF, "the pool must be a memfd of ordinary pages, sealed against shrinking")
	}
	kept, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return None{}, fmt.Errorf("keep the descriptor: %w", err)
	}
	s.pool = &pool{fd: kept, size: uint64(status.Size)}
	return None{}, nil
}

// pagesOf checks a request, and returns the size of its extents.
func (s *Session) pagesOf(r *protocol.RegisterPooled) (size uint64, err error) {
	page := uint64(os.Getpagesize())
	switch limit := s.service.Limits.SharedBytes; {
	case s.pool == nil:
		return 0, Refuse(unix.EINVAL, "the session has not granted its pool")
	case r.Count == 0 || r.Count > protocol.MaxExtents:
		return 0, Refuse(unix.EINVAL, "a region has 1 to %d extents, not %d", protocol.MaxExtents, r.Count)
	case r.Region.Length > math.MaxInt64 || r.Region.Address > math.MaxInt64-r.Region.Length:
		return 0, Refuse(unix.EINVAL, "%d bytes from %#x pass the end of the address space", r.Region.Length, r.Region.Address)
	case s.pool.extents+int(r.Count) > s.service.Limits.ExtentsOfSession:
		return 0, Refuse(unix.ENOMEM, "the session has its limit of %d shared extents", s.service.Limits.ExtentsOfSession)
	default:
		for _, e := range r.Extents[:r.Count] {
			if e.Length == 0 || (e.Offset|e.Length)%page != 0 || e.Offset > s.pool.size || e.Length > s.pool.size-e.Offset {
				return 0, Refuse(unix.EINVAL, "%d bytes from offset %d are not whole pages of the pool", e.Length, e.Offset)
			}
			if e.Length > limit-s.sharedBytes-size {
				return 0, Refuse(unix.ENOMEM, "the region would pass the session's limit of %d bytes of shared memory", limit)
			}
			size += e.Length
		}
	}
	if r.Region.Address%page+r.Region.Length > size {
		return 0, Refuse(unix.EFAULT, "the region passes the end of its extents")
	}
	return size, nil
}

func (s *Session) registerPooled(r protocol.RegisterPooled) (reply protocol.Region, err error) {
	pd, err := s.domainWithRoom(r.Region.Domain, protocol.KindRegion)
	if err != nil {
		return reply, err
	}
	view, err := s.mapView(&r)
	if err != nil {
		return reply, err
	}
	made := &region{view: view}
	made.release = func() { s.unmapView(made.view); made.view = nil }
	memory := view.pages[view.address%uint64(os.Getpagesize()):][:view.length:view.length]
	if made.Region, err = pd.RegisterAt(memory, r.Region.Start, mr.Access(r.Region.Access)); err != nil {
		made.release()
		return reply, err
	}
	reply.Object, reply.Key, reply.Start = s.keep(protocol.KindRegion, s.unusedNumber(protocol.KindRegion), made), made.Key, made.Addr
	return reply, nil
}

func (s *Session) mapView(r *protocol.RegisterPooled) (*poolView, error) {
	size, err := s.pagesOf(r)
	if err != nil {
		return nil, err
	}
	view := &poolView{extents: int(r.Count), address: r.Region.Address, length: r.Region.Length}
	if limit := s.service.Limits.Extents; s.service.extents.Add(int64(view.extents)) > int64(limit) {
		err = Refuse(unix.ENOMEM, "the daemon has its limit of %d shared extents", limit)
	} else {
		view.pages, err = s.pool.mapExtents(r.Extents[:r.Count], size)
	}
	if err != nil {
		s.service.extents.Add(-int64(view.extents))
		return nil, err
	}
	s.pool.extents += view.extents
	s.sharedBytes += size
	return view, nil
}

func (p *pool) mapExtents(extents []protocol.Extent, size uint64) ([]byte, error) {
	const readWrite = unix.PROT_READ | unix.PROT_WRITE
	// The first mapping is long enough for all, and the others replace its end.
	start, err := unix.MmapPtr(p.fd, int64(extents[0].Offset), nil, uintptr(size), readWrite, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes of the pool: %w", size, err)
	}
	pages, at := unsafe.Slice((*byte)(start), size), extents[0].Length
	for _, e := range extents[1:] {
		if _, err := unix.MmapPtr(p.fd, int64(e.Offset), unsafe.Pointer(&pages[at]), uintptr(e.Length), readWrite, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
			unmapInChunks(pages)
			return nil, fmt.Errorf("map %d bytes of the pool: %w", e.Length, err)
		}
		at += e.Length
	}
	for chunk := range slices.Chunk(pages, mapChunk) {
		// Reading maps many pages a fault, and shared memory is then writable too.
		if err := unix.Madvise(chunk, unix.MADV_POPULATE_READ); err != nil {
			unmapInChunks(pages)
			return nil, fmt.Errorf("bring in the pool's pages: %w", err)
		}
	}
	return pages, nil
}

func unmapInChunks(pages []byte) {
	for chunk := range slices.Chunk(pages, mapChunk) {
		_ = unix.MunmapPtr(unsafe.Pointer(&chunk[0]), uintptr(len(chunk))) // cutting a mapping's start cannot fail
	}
}

func (s *Session) unmapView(view *poolView) {
	unmapInChunks(view.pages)
	s.service.extents.Add(-int64(view.extents))
	s.pool.extents -= view.extents
	s.sharedBytes -= uint64(len(view.pages))
}

func (s *Session) setMemoryState(r protocol.Setting) (None, error) {
	if r.Value > protocol.MemoryUnshared {
		return None{}, Refuse(unix.EINVAL, "there is no state of memory %d", r.Value)
	}
	if r.Value == protocol.MemoryUnshared {
		if err := s.leavePool(); err != nil {
			return None{}, err
		}
	}
	var domains []*device.Domain
	for _, pd := range s.byKind[protocol.KindDomain] {
		domains = append(domains, pd.(*device.Domain))
	}
	return None{}, s.tenant.SetPaused(domains, r.Value == protocol.MemoryPaused)
}

// leavePool puts the regions of the pool on the slower way.
func (s *Session) leavePool() error {
	if s.process == nil {
		return Refuse(unix.EINVAL, "the session has not granted its memory")
	}
	var leaving []*region
	backings := map[*rdma.Region]mr.Backing{}
	for _, object := range s.byKind[protocol.KindRegion] {
		if r := object.(*region); r.view != nil {
			leaving, backings[r.Region] = append(leaving, r), s.process.rangeAt(r.view.address, r.view.length)
		}
	}
	if err := s.service.device.Rebase(backings); err != nil {
		return err
	}
	for _, r := range leaving {
		r.release()
		s.countUnshared(r)
	}
	return nil
}

// countUnshared has the status count a region until it closes.
func (s *Session) countUnshared(r *region) {
	s.service.device.CountUnshared(1)
	r.release = func() { s.service.device.CountUnshared(-1) }
}
