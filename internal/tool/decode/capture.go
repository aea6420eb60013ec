package decode

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"
)

// maxFrame bounds the memory that a length in a damaged file can claim.
const maxFrame = 1 << 20

var (
	errNotCapture = errors.New("not a pcap or pcapng file")
	errCutOff     = errors.New("the file is cut off")
)

// frame is one captured frame. Its data is valid until the next one is read.
type frame struct {
	time time.Time
	link linkType
	data []byte
}

// capture reads frames from pcap or pcapng.
type capture struct {
	source gopacket.ZeroCopyPacketDataSource
	// linkOf stands in for pcapgo's link types, which are cut to 8 bits.
	linkOf func(interfaceIndex int) linkType
}

func openCapture(r io.Reader) (*capture, error) {
	const pcapHeaderSize, bufferSize = 24, 64 << 10
	in := bufio.NewReaderSize(r, bufferSize)
	if magic, _ := in.Peek(2); bytes.Equal(magic, []byte{0x1F, 0x8B}) {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return nil, cutOff(err)
		}
		in = bufio.NewReaderSize(unzipped, bufferSize)
	}
	header, err := in.Peek(pcapHeaderSize)
	if len(header) < 4 {
		if errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("%w: it has %d bytes", errNotCapture, len(header))
		}
		return nil, cutOff(err)
	}
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		switch order.Uint32(header) {
		case sectionBlock:
			blocks := &checkedBlocks{in: in, order: binary.LittleEndian}
			source, err := pcapgo.NewNgReader(blocks, pcapgo.NgReaderOptions{WantMixedLinkType: true})
			if err != nil {
				return nil, cutOff(err)
			}
			return &capture{source, func(index int) linkType { return blocks.interfaces[index].link }}, nil
		case 0xA1B2C3D4, 0xA1B23C4D: // microseconds, nanoseconds
			if err != nil {
				return nil, cutOff(err)
			}
			return openPcap(in, linkType(order.Uint32(header[20:])))
		}
	}
	return nil, errNotCapture
}

func openPcap(r io.Reader, link linkType) (*capture, error) {
	if !link.supported() {
		return nil, link.unsupported()
	}
	source, err := pcapgo.NewReader(r)
	if err != nil {
		return nil, err
	}
	source.SetSnaplen(maxFrame) // writers misstate it, and pcapgo allocates that much
	return &capture{source, func(int) linkType { return link }}, nil
}

// next returns io.EOF only at the end of a whole frame.
func (c *capture) next() (frame, error) {
	data, info, err := c.source.ZeroCopyReadPacketData()
	switch {
	case errors.Is(err, io.EOF) && info.CaptureLength == 0:
		return frame{}, io.EOF
	case err != nil:
		return frame{}, cutOff(err)
	}
	return frame{info.Timestamp, c.linkOf(info.InterfaceIndex), data}, nil
}

// cutOff names an end of input that came where more was due.
func cutOff(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errCutOff
	}
	return err
}
