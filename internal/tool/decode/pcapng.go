package decode

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

const (
	sectionBlock        = 0x0A0D0D0A
	interfaceBlock      = 1
	obsoletePacketBlock = 2
	simplePacketBlock   = 3
	enhancedPacketBlock = 6

	blockFraming  = 12 // the type, and the length at both ends
	maxInterfaces = 4096
)

// fixedPart gives the length of the fields that begin each kind of block that decoding needs.
var fixedPart = map[uint32]int{
	sectionBlock: 16, interfaceBlock: 8, obsoletePacketBlock: 20, simplePacketBlock: 4, enhancedPacketBlock: 20,
}

var errDamagedBlock = errors.New("damaged pcapng block")

// checkedBlocks hands pcapgo whole, sound pcapng blocks, one at a time. Left alone, pcapgo takes a cut-off
// file for a complete one, allocates whatever a length claims, and divides by a zero time resolution.
type checkedBlocks struct {
	in         *bufio.Reader
	order      binary.ByteOrder
	interfaces []captureInterface // of the current section
	block      []byte
	unread     []byte
}

type captureInterface struct {
	link    linkType
	snapLen uint32
}

func (c *checkedBlocks) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		if err := c.readBlock(); err != nil {
			return 0, err
		}
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *checkedBlocks) readBlock() error {
	head, err := c.in.Peek(blockFraming)
	if len(head) == 0 && errors.Is(err, io.EOF) {
		return io.EOF
	}
	if err != nil {
		return cutOff(err)
	}
	kind := c.order.Uint32(head)
	if kind == sectionBlock {
		c.order, c.interfaces = binary.LittleEndian, c.interfaces[:0]
		if head[8] == 0x1A {
			c.order = binary.BigEndian
		}
	}
	length := int64(c.order.Uint32(head[4:]))
	fixed, needed := fixedPart[kind]
	if length%4 != 0 || length < int64(blockFraming+fixed) {
		return fmt.Errorf("%w: its length is %d", errDamagedBlock, length)
	}
	if !needed {
		_, err := io.CopyN(io.Discard, c.in, length)
		return cutOff(err)
	}
	if length > maxFrame {
		return fmt.Errorf("a pcapng block of %d bytes exceeds the limit of %d", length, maxFrame)
	}
	c.block = slices.Grow(c.block[:0], int(length))[:length]
	if _, err := io.ReadFull(c.in, c.block); err != nil {
		return cutOff(err)
	}
	if int64(c.order.Uint32(c.block[length-4:])) != length {
		return fmt.Errorf("%w: its two lengths differ", errDamagedBlock)
	}
	if err := c.check(kind, c.block[8:8+fixed], c.block[8+fixed:length-4]); err != nil {
		return err
	}
	c.unread = c.block
	return nil
}

func (c *checkedBlocks) check(kind uint32, fixed, rest []byte) error {
	var captured uint32
	switch kind {
	case sectionBlock:
		return c.checkOptions(kind, rest)
	case interfaceBlock:
		if len(c.interfaces) == maxInterfaces {
			return fmt.Errorf("a pcapng section has more than %d interfaces", maxInterfaces)
		}
		snapLen := min(cmp.Or(c.order.Uint32(fixed[4:]), maxFrame), maxFrame)
		c.order.PutUint32(fixed[4:], snapLen)
		c.interfaces = append(c.interfaces, captureInterface{linkType(c.order.Uint16(fixed)), snapLen})
		return c.checkOptions(kind, rest)
	case simplePacketBlock:
		if len(c.interfaces) > 0 {
			captured = min(c.order.Uint32(fixed), c.interfaces[0].snapLen)
		}
	default:
		captured = c.order.Uint32(fixed[12:])
	}
	if captured > uint32(len(rest)) {
		return fmt.Errorf("%w: it is too short for its frame of %d bytes", errDamagedBlock, captured)
	}
	return nil
}

func (c *checkedBlocks) checkOptions(kind uint32, options []byte) error {
	const endOfOptions, timeResolution = 0, 9
	for len(options) > 0 && c.order.Uint16(options) != endOfOptions {
		code, length := c.order.Uint16(options), int(c.order.Uint16(options[2:]))
		end := 4 + (length+3)&^3
		if end > len(options) {
			return fmt.Errorf("%w: an option runs past its end", errDamagedBlock)
		}
		if kind == interfaceBlock && code == timeResolution && (length != 1 || !resolutionFits(options[4])) {
			return fmt.Errorf("%w: its time resolution is impossible", errDamagedBlock)
		}
		options = options[end:]
	}
	return nil
}

// resolutionFits reports whether a second's ticks, 10^n or with the top bit set 2^n, fit in 64 bits.
func resolutionFits(n byte) bool { return n <= 19 || n >= 0x80 && n&0x7F <= 63 }
