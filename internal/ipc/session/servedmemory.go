package session

import (
	"io"
	"net"
	"os"

	"github.com/roced/roced/internal/ipc/protocol"
)

// servedMemory is that of a client which cannot open its /proc/self/mem. A thread of its own makes each access.
type servedMemory struct{ net.Conn }

func newServedMemory(socket *os.File) (addressSpace, error) {
	conn, err := protocol.ConnOf(socket)
	return servedMemory{conn}, err
}

func (m servedMemory) ReadAt(dst []byte, address int64) (int, error) {
	if _, err := m.Conn.Write(protocol.Encode(protocol.MemoryAccess{Address: uint64(address), Length: uint32(len(dst))})); err != nil {
		return 0, err
	}
	return m.Read(dst)
}

func (m servedMemory) Write(src []byte, address uint64, lastWord int) error {
	request := protocol.MemoryAccess{Address: address, Length: uint32(len(src)), LastWord: uint16(lastWord), Writes: true}
	message := net.Buffers{protocol.Encode(request), src}
	if _, err := message.WriteTo(m.Conn); err != nil {
		return err
	}
	_, err := io.ReadFull(m, make([]byte, 1))
	return err
}
