package session

import (
	"fmt"
	"io"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// addressSpace is a client's memory, with addresses for offsets. Any call may block.
type addressSpace interface {
	io.ReaderAt
	// Write lands the last lastWord bytes after the others, since one copy does not promise ascending stores.
	// It fails on memory that is not writable.
	Write(src []byte, address uint64, lastWord int) error
	io.Closer
}

func (s *Session) grantMemory(None) (None, error) {
	if s.process != nil {
		return None{}, Refuse(unix.EEXIST, "the session has granted its memory already")
	}
	space, err := s.service.openSpace(s.request.Files)
	if err != nil {
		return None{}, err
	}
	s.request.Files = nil
	s.process = newProcess(space, s.tenant)
	return None{}, nil
}

// addressSpaceOf refuses any other file, which could act on the daemon's rights when written.
func addressSpaceOf(files []*os.File) (addressSpace, error) {
	switch {
	case len(files) == 2 && isProcFile(files[0], "mem") && isProcFile(files[1], "maps"):
		return &procMemory{File: files[0], maps: files[1]}, nil
	case len(files) == 1 && isSocketPair(files[0]):
		return newServedMemory(files[0])
	}
	return nil, Refuse(unix.EBADF, "the call needs descriptors of /proc/self/mem and /proc/self/maps, or one end of a socket pair")
}

func isProcFile(file *os.File, name string) bool {
	fd := int(file.Fd())
	var filesystem unix.Statfs_t
	target, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	return err == nil && path.Base(target) == name &&
		unix.Fstatfs(fd, &filesystem) == nil && filesystem.Type == unix.PROC_SUPER_MAGIC && isWholeFile(fd)
}

// isWholeFile excludes a file that is mounted by itself, under a name of the client's choice.
func isWholeFile(fd int) bool {
	var status unix.Statx_t
	return unix.Statx(fd, "", unix.AT_EMPTY_PATH, 0, &status) == nil && status.Attributes&unix.STATX_ATTR_MOUNT_ROOT == 0
}

// isSocketPair excludes a socket that is connected to some service, which would take the daemon for the sender.
func isSocketPair(file *os.File) bool {
	fd := int(file.Fd())
	kind, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	peer, _ := unix.Getpeername(fd)
	local, isLocal := peer.(*unix.SockaddrUnix)
	return kind == unix.SOCK_SEQPACKET && isLocal && (local.Name == "" || local.Name == "@")
}
