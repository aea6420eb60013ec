package client

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
)

// openMemory returns the files by which the daemon can reach this process's memory. One that is not dumpable cannot
// open its own, and serves each access itself until the daemon closes the socket.
func openMemory() ([]*os.File, error) {
	memory, errMemory := os.OpenFile("/proc/self/mem", os.O_RDWR, 0)
	maps, errMaps := os.Open("/proc/self/maps")
	if errors.Join(errMemory, errMaps) == nil {
		return []*os.File{memory, maps}, nil
	}
	memory.Close()
	maps.Close()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	go serveMemory(os.NewFile(uintptr(ends[0]), "memory socket"))
	return []*os.File{os.NewFile(uintptr(ends[1]), "memory socket")}, nil
}

func serveMemory(socket *os.File) {
	defer socket.Close()
	var request protocol.MemoryAccess
	size := binary.Size(request)
	message := make([]byte, size+protocol.MaxMemoryAccess)
	for {
		if _, err := socket.Read(message); err != nil || protocol.Decode(message[:size], &request) != nil {
			return
		}
		if request.Length > protocol.MaxMemoryAccess || uint32(request.LastWord) > request.Length {
			return
		}
		bytes := message[size:][:request.Length]
		if unix.Send(int(socket.Fd()), bytes[:access(&request, bytes)], unix.MSG_NOSIGNAL) != nil {
			return
		}
	}
}

// access returns the length of the reply.
func access(request *protocol.MemoryAccess, bytes []byte) int {
	if !request.Writes {
		return move(unix.ProcessVMReadv, bytes, request.Address)
	}
	head := len(bytes) - int(request.LastWord)
	if move(unix.ProcessVMWritev, bytes[:head], request.Address) < head ||
		move(unix.ProcessVMWritev, bytes[head:], request.Address+uint64(head)) < int(request.LastWord) {
		return 0
	}
	return 1
}

// move has the kernel copy, so that a bad page is an error and no signal.
func move(call func(int, []unix.Iovec, []unix.RemoteIovec, uint) (int, error), bytes []byte, address uint64) (moved int) {
	if len(bytes) == 0 {
		return 0
	}
	local := unix.Iovec{Base: &bytes[0]}
	local.SetLen(len(bytes))
	moved, _ = call(os.Getpid(), []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(bytes)}}, 0)
	return max(moved, 0)
}
