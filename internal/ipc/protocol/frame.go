// Package protocol is what a client and the daemon say in a session: frames on the daemon's Unix socket,
// with bodies that are C structures in the host's byte order. docs/client-protocol.md describes it.
package protocol

//go:generate go run ./gen

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// Mark starts every frame. No JSON text starts with it, so sessions share the socket with single calls.
	Mark = 0xCE
	// Version changes when a call's meaning or a ring's layout does. Adding a call leaves it alone.
	Version = 4
	// MaxRequest is the longest body of a request, in bytes.
	MaxRequest = 4096
	// MaxReply is the longest body of a reply.
	MaxReply = 16 << 20

	maxFiles = 2
)

// Header starts a frame. Its layout is the same in every version.
type Header struct {
	Mark    uint8
	Version uint8
	// Code is a request's Call. In a reply it is zero, or an errno with the reason as the body.
	Code   uint16
	Length uint32
}

const headerSize = 8

// ErrFraming says that the stream can no longer be followed.
var ErrFraming = errors.New("not a session frame")

// Frame is a request or a reply.
type Frame struct {
	Header
	Body  []byte
	Files []*os.File
}

// CloseFiles closes the descriptors that nobody has taken.
func (f *Frame) CloseFiles() {
	for _, file := range f.Files {
		file.Close()
	}
	f.Files = nil
}

// Write sends a frame. The files stay the caller's.
func Write(conn *net.UnixConn, code uint16, body []byte, files ...*os.File) error {
	b := append(Encode(Header{Mark, Version, code, uint32(len(body))}), body...)
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	n, _, err := conn.WriteMsgUnix(b, rights, nil)
	if err == nil && n < len(b) {
		_, err = conn.Write(b[n:])
	}
	return err
}

// Read takes the next frame, whose body may be limit bytes long.
func Read(conn *net.UnixConn, limit uint32) (f Frame, err error) {
	defer func() {
		if err != nil {
			f.CloseFiles()
		}
	}()
	var header [headerSize]byte
	control := make([]byte, unix.CmsgSpace(4*maxFiles)) // the kernel closes any more
	n, controlSize, _, _, err := conn.ReadMsgUnix(header[:], control)
	if err != nil {
		return f, err
	}
	f.Files = filesIn(control[:controlSize])
	if _, err := io.ReadFull(conn, header[n:]); err != nil {
		return f, err
	}
	_ = Decode(header[:], &f.Header)
	switch {
	case f.Mark != Mark:
		return f, ErrFraming
	case f.Length > limit:
		return f, fmt.Errorf("%w: its body has %d bytes, and the most is %d", ErrFraming, f.Length, limit)
	}
	f.Body = make([]byte, f.Length)
	_, err = io.ReadFull(conn, f.Body)
	return f, err
}

func filesIn(control []byte) (files []*os.File) {
	messages, _ := unix.ParseSocketControlMessage(control) // the kernel wrote it
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			files = append(files, os.NewFile(uintptr(fd), "passed descriptor"))
		}
	}
	return files
}

// Encode returns the bytes of a fixed-size structure, of a byte slice or of nil.
func Encode(body any) []byte {
	if body == nil {
		return nil
	}
	b, err := binary.Append(nil, binary.NativeEndian, body)
	if err != nil {
		panic(err)
	}
	return b
}

// JSON is a body that is JSON text.
type JSON struct{ Into any }

// Decode fills a fixed-size structure from exactly its bytes, a byte slice from any, or JSON.
func Decode(b []byte, body any) error {
	switch body := body.(type) {
	case *[]byte:
		*body = b
		return nil
	case JSON:
		return json.Unmarshal(b, body.Into)
	}
	if size := binary.Size(body); size != len(b) {
		return fmt.Errorf("the body has %d bytes, and this call's has %d", len(b), size)
	}
	_, err := binary.Decode(b, binary.NativeEndian, body)
	return err
}

// ConnOf turns a Unix socket's file into a connection, and closes the file.
func ConnOf(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	if conn, ok := conn.(*net.UnixConn); ok {
		return conn, nil
	}
	return nil, errors.Join(errors.New("the descriptor is not a Unix socket"), conn.Close())
}
