// Package mad reads and writes the connection manager's messages, which travel as 256-byte management
// datagrams between the queue pairs numbered 1. In a field's name, "local" is the sender of that message.
package mad

import (
	"errors"
	"fmt"
)

// Size is the length of every management datagram.
const Size = 256

const (
	headerSize   = 24
	baseVersion  = 1
	classCM      = 7
	classVersion = 2
	methodSend   = 3 // replies use it too
)

// Sentinels, because a bad packet must not allocate.
var (
	ErrLength  = errors.New("a management datagram has 256 bytes")
	ErrClass   = errors.New("the management datagram is not the connection manager's")
	ErrVersion = errors.New("unknown version or method of the connection manager")
	ErrKind    = errors.New("unknown connection manager message")
)

// Kind is a message's attribute ID.
type Kind uint16

// The kinds. LAP and APR, which move a connection to an alternate path, are not among them.
const (
	KindREQ Kind = 0x10 + iota
	KindMRA
	KindREJ
	KindREP
	KindRTU
	KindDREQ
	KindDREP
	KindSIDRREQ
	KindSIDRREP
)

func (k Kind) known() bool { return k >= KindREQ && k <= KindSIDRREP }

func (k Kind) String() string {
	if !k.known() {
		return fmt.Sprintf("attribute %#x", uint16(k))
	}
	return [...]string{"REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"}[k-KindREQ]
}

// Datagram is a whole management datagram.
type Datagram [Size]byte

// Message is what follows the header.
type Message interface {
	Kind() Kind
	layout(c codec)
}

// Parse checks b's length and header. The result aliases b.
func Parse(b []byte) (*Datagram, error) {
	switch {
	case len(b) != Size:
		return nil, ErrLength
	case b[0] != baseVersion || b[1] != classCM:
		return nil, ErrClass
	case b[2] != classVersion || b[3] != methodSend:
		return nil, ErrVersion
	case !(*Datagram)(b).Kind().known():
		return nil, ErrKind
	}
	return (*Datagram)(b), nil
}

// Kind says which message the datagram holds.
func (d *Datagram) Kind() Kind { return Kind(be.Uint16(d[16:])) }

// Transaction returns the ID that a request's answers repeat.
func (d *Datagram) Transaction() uint64 { return be.Uint64(d[8:]) }

// Modifier returns the attribute modifier, which some vendors fill with their options.
func (d *Datagram) Modifier() uint32 { return be.Uint32(d[20:]) }

// SetModifier sets the attribute modifier, which Write leaves zero.
func (d *Datagram) SetModifier(modifier uint32) { be.PutUint32(d[20:], modifier) }

// Read fills in a message of the datagram's kind.
func (d *Datagram) Read(m Message) { m.layout(codec{body: d[headerSize:]}) }

// Write replaces the datagram. A value loses the bits that its field has no room for.
func (d *Datagram) Write(transaction uint64, m Message) {
	*d = Datagram{baseVersion, classCM, classVersion, methodSend}
	be.PutUint64(d[8:], transaction)
	be.PutUint16(d[16:], uint16(m.Kind()))
	m.layout(codec{body: d[headerSize:], writing: true})
}

// Message returns the datagram's message. Parse must have accepted it.
func (d *Datagram) Message() Message {
	m := messages[d.Kind()-KindREQ]()
	d.Read(m)
	return m
}

// messages makes an empty message of each kind, in their order.
var messages = [...]func() Message{
	empty[REQ], empty[MRA], empty[REJ], empty[REP], empty[RTU], empty[DREQ], empty[DREP], empty[SIDRREQ], empty[SIDRREP],
}

func empty[T any]() Message { return any(new(T)).(Message) }
