package layers

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/ibcm/mad"
)

// Connection manager messages are UD SENDs between the queue pairs numbered 1, with this Q_Key.
const (
	QPNManagement  uint32 = 1
	QKeyManagement uint32 = 0x80010000
)

// ErrNotCM means that a management datagram holds no connection manager message that this package knows.
var ErrNotCM = errors.New("not a connection manager message")

// CM is a 256-byte management datagram of the InfiniBand connection manager. Reserved bits, in which some
// vendors announce their options, are dropped when decoding and written as zeros.
type CM struct {
	base.BaseLayer
	// TransactionID is chosen by the sender of a REQ, DREQ or SIDR_REQ, and repeated in its answers.
	TransactionID     uint64
	AttributeModifier uint32
	Message           CMMessage
}

// CMMessage is a *CMREQ, *CMMRA, *CMREJ, *CMREP, *CMRTU, *CMDREQ, *CMDREP, *CMSIDRREQ or *CMSIDRREP. In a
// field's name, "local" is the message's sender. A time-out is a code t that stands for 4.096 µs << t.
// `go doc github.com/roced/roced/internal/ibcm/mad REQ` lists the fields of a CMREQ, and so on.
type CMMessage interface{ wire() mad.Message }

// LayerType returns LayerTypeCM.
func (*CM) LayerType() gopacket.LayerType { return LayerTypeCM }

// CanDecode returns LayerTypeCM.
func (*CM) CanDecode() gopacket.LayerClass { return LayerTypeCM }

// NextLayerType returns gopacket.LayerTypeZero: nothing follows.
func (*CM) NextLayerType() gopacket.LayerType { return gopacket.LayerTypeZero }

// Name returns "REQ", "SIDR_REP" and so on, or "" without a message.
func (c *CM) Name() string {
	if c.Message == nil {
		return ""
	}
	return c.Message.wire().Kind().String()
}

func (t *BTH) carriesCM() bool {
	_, err := mad.Parse(t.Payload)
	return t.Opcode == UD|SendOnly && t.DestQP == QPNManagement && !t.Truncated && err == nil
}

// DecodeFromBytes reads a BTH's payload.
func (c *CM) DecodeFromBytes(data []byte, _ gopacket.DecodeFeedback) error {
	d, err := mad.Parse(data)
	if errors.Is(err, mad.ErrLength) {
		return fmt.Errorf("%w %d: %w", ErrLength, len(data), err)
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrNotCM, err)
	}
	*c = CM{BaseLayer: base.BaseLayer{Contents: data}, TransactionID: d.Transaction(), AttributeModifier: d.Modifier()}
	c.Message = cmMessages[d.Kind()-mad.KindREQ]()
	d.Read(c.Message.wire())
	return nil
}

// SerializeTo writes the datagram, and refuses a value that does not fit its field.
func (c *CM) SerializeTo(b gopacket.SerializeBuffer, _ gopacket.SerializeOptions) error {
	if c.Message == nil {
		return errors.New("CM.Message is nil")
	}
	var d mad.Datagram
	d.Write(c.TransactionID, c.Message.wire())
	d.SetModifier(c.AttributeModifier)
	given := reflect.ValueOf(c.Message).Elem()
	for field, written := range reflect.ValueOf(d.Message()).Elem().Fields() {
		if value := given.FieldByIndex(field.Index); value.CanUint() && value.Uint() != written.Uint() {
			return fmt.Errorf("%s.%s is %d, which does not fit in its field", given.Type().Name(), field.Name, value.Uint())
		}
	}
	return prepend(b, d[:])
}

// The port spaces of IP addressing. A port's service ID is its space plus its number.
const (
	CMSpaceTCP = uint64(mad.TCP) << 16
	CMSpaceUDP = uint64(mad.UDP) << 16
	CMSpaceIB  = uint64(mad.IB) << 16
)

// CMIPHeaderSize is how much of a request's private data a CMIPHeader takes.
const CMIPHeaderSize = mad.IPHeaderSize

// CMIPHeader starts the private data of a REQ or a SIDR_REQ for a port.
type CMIPHeader struct {
	Source      netip.AddrPort
	Destination netip.Addr
}

// ParseCMIPHeader reads the start of a request's private data, and reports whether it is such a header.
func ParseCMIPHeader(private []byte) (CMIPHeader, bool) {
	h, ok := mad.ParseIPHeader(private)
	return CMIPHeader(h), ok
}

// Put writes the header into the first CMIPHeaderSize bytes of private.
func (h CMIPHeader) Put(private []byte) { mad.IPHeader(h).Put(private) }
