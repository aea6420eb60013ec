package capture

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/internal/link"
)

// batchSize is the most that is written at once, and so the most that a full disk may waste.
const batchSize = 64 << 10

// Totals count a capture's frames.
type Totals struct {
	Written uint64
	// Lost found no room in the daemon's ring or in the output.
	Lost uint64
}

// Saver turns a daemon's stream into pcapng. Each direction, and each reason for a drop, is an interface of
// the file, which Wireshark shows for every frame and can filter on.
type Saver struct {
	Interface string
	// Count ends the capture after this many frames. Zero is never.
	Count uint64
	// Stop asks the daemon to end the stream.
	Stop func()

	out        io.Writer
	file       *pcapgo.NgWriter
	interfaces map[string]int
	batch      bytes.Buffer
	batched    uint64 // frames
	size       int64  // of the whole blocks that were written
	totals     Totals
	failure    error // the output's
}

var wayNames = map[link.Way]string{link.Inbound: "in", link.Outbound: "out", link.Local: "local"}

// Save copies until the stream ends. If the output fails, it is cut back to its last whole frame.
func (s *Saver) Save(out io.Writer, stream io.Reader) (Totals, error) {
	s.out, s.interfaces = out, map[string]int{"in": 0}
	var err error
	if s.file, err = pcapgo.NewNgWriterInterface(&s.batch, s.describe("in"), pcapgo.NgWriterOptions{SectionInfo: pcapgo.NgSectionInfo{Application: "roced"}}); err != nil {
		return s.totals, err
	}
	lost, err := s.copy(bufio.NewReaderSize(stream, 1<<20))
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the daemon went away")
	}
	err = errors.Join(err, s.file.WriteInterfaceStats(0, pcapgo.NgInterfaceStatistics{
		LastUpdate: time.Now(), PacketsReceived: pcapgo.NgNoValue64, PacketsDropped: lost,
	}))
	s.flush()
	s.totals.Lost += lost
	return s.totals, cmp.Or(s.failure, err)
}

func (s *Saver) copy(in *bufio.Reader) (lost uint64, err error) {
	header, body := make([]byte, headerSize), make([]byte, 255+MaxFrame)
	for taken := uint64(0); ; taken++ {
		if in.Buffered() < headerSize || s.batch.Len() >= batchSize {
			s.flush() // before any wait, so that a live view is live
		}
		if _, err := io.ReadFull(in, header); err != nil {
			return lost, err
		}
		lost = le.Uint64(header[lostAt:])
		if header[wayAt] == endOfStream {
			return lost, nil
		}
		reason := int(header[reasonAt])
		record := body[:reason+int(le.Uint16(header[keptAt:]))]
		if _, err := io.ReadFull(in, record); err != nil {
			return lost, err
		}
		if err := s.add(header, string(record[:reason]), record[reason:]); err != nil {
			return lost, err
		}
		if taken+1 == s.Count {
			return lost, nil
		}
	}
}

func (s *Saver) add(header []byte, reason string, frame []byte) (err error) {
	name := wayNames[link.Way(header[wayAt])]
	if reason != "" {
		name += " dropped: " + reason
	}
	index, known := s.interfaces[name]
	if !known {
		if index, err = s.file.AddInterface(s.describe(name)); err != nil {
			return err
		}
		s.interfaces[name] = index
	}
	s.batched++
	return s.file.WritePacket(gopacket.CaptureInfo{
		Timestamp: time.Unix(0, int64(le.Uint64(header[timeAt:]))), InterfaceIndex: index,
		CaptureLength: len(frame), Length: int(le.Uint32(header[lengthAt:])),
	}, frame)
}

func (s *Saver) describe(name string) pcapgo.NgInterface {
	return pcapgo.NgInterface{Name: s.Interface + " " + name, LinkType: layers.LinkTypeEthernet, TimestampResolution: 9}
}

func (s *Saver) flush() {
	_ = s.file.Flush() // into memory
	if s.failure == nil && s.batch.Len() > 0 {
		if _, err := s.out.Write(s.batch.Bytes()); err != nil {
			s.failure = fmt.Errorf("save the capture: %w", err)
			if file, ok := s.out.(interface{ Truncate(int64) error }); ok {
				_ = file.Truncate(s.size) // a pipe has nothing to take back
			}
			s.Stop()
		}
	}
	if s.failure == nil {
		s.size, s.totals.Written = s.size+int64(s.batch.Len()), s.totals.Written+s.batched
	} else {
		s.totals.Lost += s.batched
	}
	s.batched = 0
	s.batch.Reset()
}
