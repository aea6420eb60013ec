package session

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/mr"
)

// stageSize is the most that one call moves to or from a client's memory.
const stageSize = 64 << 10

var errUnmapped = errors.New("the client's memory is no longer mapped")

// addressSpace takes addresses as offsets.
type addressSpace interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// process is a client's memory, where every access is a system call. So it gathers a message's packets into few
// writes, and reads ahead of the packet being sent. The engine's loop owns it.
type process struct {
	// memory is the client's own /proc/self/mem. The kernel checked the right when the client opened it, and it
	// reaches that address space alone, whatever becomes of the process's ID.
	memory          addressSpace
	gathered, ahead staged
	aheadOf         mr.MessageName
}

// staged is a copy of the bytes at an address.
type staged struct {
	address uint64
	bytes   []byte
}

func (s *staged) end() uint64 { return s.address + uint64(len(s.bytes)) }

// processRange is the mr.Backing of one region.
type processRange struct {
	*process
	start, end uint64
}

func (p *process) rangeAt(address, length uint64) mr.Backing {
	if p.gathered.bytes == nil {
		p.gathered.bytes, p.ahead.bytes = make([]byte, 0, stageSize), make([]byte, 0, stageSize)
	}
	return &processRange{p, address, address + length}
}

func (s *Session) grantMemory(None) (None, error) {
	switch {
	case s.process != nil:
		return None{}, Refuse(unix.EEXIST, "the session has granted its memory already")
	case len(s.request.Files) != 1:
		return None{}, Refuse(unix.EBADF, "the call needs one descriptor, of /proc/self/mem")
	}
	fd := s.request.Files[0].Fd()
	// Any other file could block the engine, or act on the daemon's rights when written.
	var filesystem unix.Statfs_t
	name, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	if err != nil || path.Base(name) != "mem" || unix.Fstatfs(int(fd), &filesystem) != nil || filesystem.Type != unix.PROC_SUPER_MAGIC ||
		!isWholeFile(int(fd)) {
		return None{}, Refuse(unix.EBADF, "the descriptor is not of a process's memory")
	}
	kept, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return None{}, fmt.Errorf("keep the descriptor: %w", err)
	}
	s.process = &process{memory: os.NewFile(uintptr(kept), name)}
	return None{}, nil
}

// isWholeFile excludes a file that is mounted by itself, under a name of the client's choice.
func isWholeFile(fd int) bool {
	var status unix.Statx_t
	return unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &status) == nil && status.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0
}

func (r *processRange) Read(scratch []byte, offset uint64, of mr.Message) ([]byte, error) {
	address, ahead := r.start+offset, &r.ahead
	if of.Offset == 0 || of.Name != r.aheadOf || address < ahead.address || address+uint64(len(scratch)) > ahead.end() {
		size := max(min(uint64(of.Length-of.Offset), r.end-address, stageSize), uint64(len(scratch)))
		n, _ := r.memory.ReadAt(ahead.bytes[:size], int64(address))
		ahead.address, ahead.bytes, r.aheadOf = address, ahead.bytes[:n], of.Name
		if n < len(scratch) {
			return nil, errUnmapped
		}
	}
	return ahead.bytes[address-ahead.address:][:len(scratch)], nil
}

func (r *processRange) Write(src []byte, offset uint64, endsMessage bool) error {
	address, gathered := r.start+offset, &r.gathered
	if address != gathered.end() || len(src) > cap(gathered.bytes)-len(gathered.bytes) {
		if err := r.Flush(); err != nil {
			return err
		}
		gathered.address = address
	}
	if !endsMessage {
		gathered.bytes = append(gathered.bytes, src...)
		return nil
	}
	// One copy does not promise ascending stores, and programs poll the last word.
	head := len(src) - mr.LastWord(address, len(src))
	gathered.bytes = append(gathered.bytes, src[:head]...)
	if err := r.Flush(); err != nil {
		return err
	}
	gathered.bytes = append(gathered.bytes, src[head:]...)
	return r.Flush()
}

func (p *process) Flush() error {
	gathered := p.gathered
	p.gathered = staged{gathered.end(), gathered.bytes[:0]}
	if len(gathered.bytes) == 0 {
		return nil
	}
	if _, err := p.memory.WriteAt(gathered.bytes, int64(gathered.address)); err != nil {
		return errUnmapped
	}
	return nil
}
