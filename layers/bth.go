package layers

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/bth"
)

// BTH is the InfiniBand transport: the Base Transport Header, its extension headers, and the pad and
// ICRC after the payload. Contents spans the headers; Payload excludes the pad and the ICRC.
type BTH struct {
	base.BaseLayer
	Opcode    Opcode
	Solicited bool
	MigReq    bool
	PadCount  uint8
	Version   uint8
	PKey      uint16 // 0xFFFF on RoCE
	FECN      bool
	BECN      bool
	DestQP    uint32
	AckReq    bool
	PSN       uint32
	Extensions

	// ICRC is the CRC-32 as a number. The wire holds its least significant byte first.
	ICRC uint32
	// Truncated says that the packet's end was not captured: ICRC is zero and Payload is a prefix.
	Truncated bool
	// ExtensionsTruncated says that the capture ends within the extension headers, which are all zero.
	ExtensionsTruncated bool

	covered []byte                       // from the BTH to the end of the pad, as decoded
	outer   []gopacket.SerializableLayer // see SetOuterLayersForICRC
}

// LayerType returns LayerTypeBTH.
func (*BTH) LayerType() gopacket.LayerType { return LayerTypeBTH }

// CanDecode returns LayerTypeBTH.
func (*BTH) CanDecode() gopacket.LayerClass { return LayerTypeBTH }

// NextLayerType returns LayerTypeCM for a whole connection manager message, else gopacket.LayerTypePayload.
func (t *BTH) NextLayerType() gopacket.LayerType {
	if t.carriesCM() {
		return LayerTypeCM
	}
	return gopacket.LayerTypePayload
}

// DecodeFromBytes reads from the BTH to the end of the ICRC, which it does not check. It learns of a
// snapped packet from feedback, if that is a gopacket.Packet or a gopacket.DecodingLayerParser.
func (t *BTH) DecodeFromBytes(data []byte, feedback gopacket.DecodeFeedback) error {
	*t = BTH{Truncated: cutShort(feedback), outer: t.outer}
	var p bth.Packet
	var err error
	if t.Truncated {
		err = p.ParseHeaders(data)
	} else {
		err = p.Parse(data)
	}
	switch {
	case errors.Is(err, bth.ErrVersion):
		return fmt.Errorf("%w %d, want 0", ErrTransportVersion, bth.Header(data).Version())
	case errors.Is(err, bth.ErrOpcode):
		return fmt.Errorf("%w 0x%02x", ErrOpcode, data[0])
	case err != nil && !t.Truncated:
		return fmt.Errorf("%w: %d bytes cannot hold the transport headers, pad and ICRC", ErrLength, len(data))
	case len(data) < bth.Size:
		return fmt.Errorf("%w within the BTH", ErrTruncated)
	case err != nil:
		t.ExtensionsTruncated, t.Contents = true, data
	case t.Truncated:
		t.Contents, t.Payload = p.Header, data[len(p.Header):]
	default:
		end := len(data) - bth.ICRCSize
		t.Contents, t.Payload, t.covered = p.Header, p.Payload, data[:end]
		t.ICRC = binary.LittleEndian.Uint32(data[end:])
	}
	h := bth.Header(data)
	t.Opcode, t.Solicited, t.MigReq, t.PadCount = Opcode(h.Opcode()), h.Solicited(), h.MigReq(), uint8(h.Pad())
	t.PKey, t.FECN, t.BECN, t.DestQP = h.PKey(), h.FECN(), h.BECN(), uint32(h.DestQP())
	t.AckReq, t.PSN = h.AckReq(), uint32(h.PSN())
	t.Extensions = extensionsOf(&p)
	return nil
}

// SetOuterLayersForICRC names the layers that the ICRC covers, outermost first: IP and UDP, or the LRH
// and GRH that are present. gopacket serialises them after the BTH, so SerializeTo cannot find them
// itself. [Serialize] needs no such call.
func (t *BTH) SetOuterLayersForICRC(outer ...gopacket.SerializableLayer) { t.outer = outer }

// SerializeTo wraps the buffer's contents as the payload. FixLengths sets PadCount, and ComputeChecksums
// sets ICRC. A wrong opcode or version is written as given, for those who test a receiver.
func (t *BTH) SerializeTo(b gopacket.SerializeBuffer, opts gopacket.SerializeOptions) error {
	if opts.FixLengths {
		t.PadCount = uint8(bth.PadFor(len(b.Bytes())))
	}
	if err := errors.Join(
		fits("BTH.PadCount", t.PadCount, 2), fits("BTH.Version", t.Version, 4),
		fits("BTH.DestQP", t.DestQP, 24), fits("BTH.PSN", t.PSN, 24),
		fits("DETH.SourceQP", t.DETH.SourceQP, 24), fits("AETH.MSN", t.AETH.MSN, 24),
	); err != nil {
		return err
	}
	fields := bth.Fields{
		Opcode: bth.Opcode(t.Opcode), Solicited: t.Solicited, MigReq: t.MigReq, Pad: t.PadCount, Version: t.Version,
		PKey: t.PKey, FECN: t.FECN, BECN: t.BECN, DestQP: bth.QPN(t.DestQP), AckReq: t.AckReq, PSN: bth.PSN(t.PSN),
	}
	if err := prepend(b, t.append(fields.Append(nil), t.Opcode)); err != nil {
		return err
	}
	trailer, err := b.AppendBytes(int(t.PadCount) + bth.ICRCSize)
	if err != nil {
		return err
	}
	clear(trailer)
	if opts.ComputeChecksums {
		if t.ICRC, err = icrcWithin(t.outer, b.Bytes(), opts); err != nil {
			return err
		}
	}
	binary.LittleEndian.PutUint32(trailer[t.PadCount:], t.ICRC)
	return nil
}
