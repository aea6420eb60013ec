package session

import (
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/mr"
)

// processMemory is a client's own /proc/self/mem. The kernel checked the right when the client opened it,
// and it reaches that address space alone, whatever becomes of the process's ID.
type processMemory int

func (s *Session) lendMemory(None) (None, error) {
	switch {
	case s.process != nil:
		return None{}, Refuse(unix.EEXIST, "the session has lent its memory already")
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
	s.process = &mr.Process{Memory: processMemory(kept)}
	return None{}, nil
}

// isWholeFile excludes a file that is mounted by itself, under a name of the client's choice.
func isWholeFile(fd int) bool {
	var status unix.Statx_t
	return unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &status) == nil && status.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0
}

func (m processMemory) ReadAt(dst []byte, address int64) (int, error) {
	n, err := unix.Pread(int(m), dst, address)
	return whole(n, len(dst), err)
}

func (m processMemory) WriteAt(src []byte, address int64) (int, error) {
	n, err := unix.Pwrite(int(m), src, address)
	return whole(n, len(src), err)
}

var errUnmapped = fmt.Errorf("the client's memory is no longer mapped: %w", io.ErrUnexpectedEOF)

func whole(n, want int, err error) (int, error) {
	if err != nil || n < want {
		return max(n, 0), errUnmapped
	}
	return n, nil
}

func (m processMemory) close() { unix.Close(int(m)) }
