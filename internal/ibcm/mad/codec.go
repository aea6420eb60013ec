package mad

import (
	"encoding/binary"
	"net/netip"
)

var be = binary.BigEndian

// codec moves fields one way or the other, so that each message states its layout once.
type codec struct {
	body    []byte
	writing bool
}

// number moves a field of some bits, which starts a number of bits below the top of the byte at offset.
func number[T uint8 | uint16 | uint32 | uint64](c codec, value *T, offset, skip, bits int) {
	field := c.body[offset : offset+(skip+bits+7)/8]
	shift, mask := len(field)*8-skip-bits, ^uint64(0)>>(64-bits)
	var word uint64
	for _, b := range field {
		word = word<<8 | uint64(b)
	}
	if !c.writing {
		*value = T(word >> shift & mask)
		return
	}
	word |= uint64(*value) & mask << shift
	for i := len(field) - 1; i >= 0; i-- {
		field[i], word = byte(word), word>>8
	}
}

func (c codec) flag(value *bool, offset, skip int) {
	if bit := byte(0x80) >> skip; !c.writing {
		*value = c.body[offset]&bit != 0
	} else if *value {
		c.body[offset] |= bit
	}
}

func (c codec) bytes(value []byte, offset int) {
	if c.writing {
		copy(c.body[offset:], value)
	} else {
		copy(value, c.body[offset:])
	}
}

// gid moves an address. IPv4 is mapped on the wire and plain in the field.
func (c codec) gid(value *netip.Addr, offset int) {
	if field := (*[16]byte)(c.body[offset:]); c.writing {
		*field = value.As16()
	} else {
		*value = netip.AddrFrom16(*field).Unmap()
	}
}

// ids moves the two communication IDs with which most messages start.
func (c codec) ids(local, remote *uint32) {
	number(c, local, 0, 0, 32)
	number(c, remote, 4, 0, 32)
}
