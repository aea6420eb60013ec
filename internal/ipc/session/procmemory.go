package session

import (
	"bufio"
	"errors"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// procMemory is the client's own /proc/self/mem. The kernel checked the right when the client opened it, and it
// reaches that address space alone, whatever becomes of the process's ID. It writes through any protection, so each
// write first looks at the mappings.
type procMemory struct {
	*os.File
	maps    *os.File
	noQuery bool // before Linux 6.11
}

// procmapQuery is the start of the kernel's struct procmap_query.
type procmapQuery struct {
	size, flags, address uint64
	start, end           uint64
}

const procmapQueryIoctl = 0xc0686611

// right is a mapping's permission, as the query's flag and as a letter in the maps file.
type right struct {
	flag   uint64
	letter rune
}

var readRight, writeRight = right{1, 'r'}, right{2, 'w'}

func (m *procMemory) Write(src []byte, address uint64, lastWord int) error {
	if !m.allows(writeRight, address, address+uint64(len(src))) {
		return errUnmapped
	}
	return writeInOrder(m, src, address, lastWord)
}

func writeInOrder(m io.WriterAt, src []byte, address uint64, lastWord int) error {
	head := len(src) - lastWord
	if _, err := m.WriteAt(src[:head], int64(address)); err != nil {
		return err
	}
	_, err := m.WriteAt(src[head:], int64(address)+int64(head))
	return err
}

func (m *procMemory) allows(need right, start, end uint64) bool {
	for start < end && !m.noQuery {
		query := procmapQuery{size: uint64(unsafe.Sizeof(procmapQuery{})), flags: need.flag, address: start}
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, m.maps.Fd(), procmapQueryIoctl, uintptr(unsafe.Pointer(&query)))
		switch errno {
		case 0:
			start = query.end
		case unix.ENOTTY:
			m.noQuery = true
		default:
			return false
		}
	}
	return start >= end || listedWith(need, io.NewSectionReader(m.maps, 0, math.MaxInt64), start, end)
}

// listedWith reports whether the text of a maps file covers a range with mappings that have a right.
func listedWith(need right, maps io.Reader, start, end uint64) bool {
	for lines := bufio.NewScanner(maps); start < end && lines.Scan(); {
		first, rest, _ := strings.Cut(lines.Text(), "-")
		last, rest, _ := strings.Cut(rest, " ")
		rights, _, _ := strings.Cut(rest, " ")
		from, errFrom := strconv.ParseUint(first, 16, 64)
		to, errTo := strconv.ParseUint(last, 16, 64)
		switch {
		case errFrom != nil, errTo != nil, from > start:
			return false
		case to <= start:
		case !strings.ContainsRune(rights, need.letter):
			return false
		default:
			start = to
		}
	}
	return start >= end
}

func (m *procMemory) Close() error { return errors.Join(m.File.Close(), m.maps.Close()) }
