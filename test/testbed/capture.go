package testbed

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"
	"golang.org/x/sys/unix"
)

const (
	captureBuffer = 256 << 20
	longestFrame  = 1 << 17
)

// Capture records the UDP frames that cross a host's interface, both ways. The kernel holds them until
// they are asked for. AF_XDP goes past it, so capture on the other host.
type Capture struct {
	host   *Host
	socket int
	frames [][]byte
}

// Capture starts recording.
func (h *Host) Capture() *Capture {
	h.t.Helper()
	c := &Capture{host: h}
	link, err := h.Netlink().LinkByName(Interface)
	must(h.t, err)
	must(h.t, h.Do(func() (err error) {
		c.socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		return err
	}))
	h.t.Cleanup(func() { unix.Close(c.socket) })
	must(h.t, unix.SetsockoptInt(c.socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, captureBuffer))
	everyProtocol := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	must(h.t, unix.Bind(c.socket, &unix.SockaddrLinklayer{Protocol: everyProtocol, Ifindex: link.Attrs().Index}))
	return c
}

// Frames returns every frame so far, from its Ethernet header on. A capture that lost any fails the test.
func (c *Capture) Frames() [][]byte {
	t := c.host.t
	t.Helper()
	buffer := make([]byte, longestFrame)
	for {
		n, err := unix.Read(c.socket, buffer)
		if errors.Is(err, unix.EAGAIN) {
			break
		}
		must(t, err)
		if gopacket.NewPacket(buffer[:n], layers.LayerTypeEthernet, gopacket.Lazy).Layer(layers.LayerTypeUDP) != nil {
			c.frames = append(c.frames, bytes.Clone(buffer[:n]))
		}
	}
	stats, err := unix.GetsockoptTpacketStats(c.socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	must(t, err)
	if stats.Drops > 0 {
		t.Fatalf("the capture lost %d frames", stats.Drops)
	}
	return c.frames
}

// Save writes every frame so far to a pcap file and returns its path. The times only keep the order.
func (c *Capture) Save() string {
	t := c.host.t
	t.Helper()
	var file bytes.Buffer
	writer := pcapgo.NewWriter(&file)
	must(t, writer.WriteFileHeader(longestFrame, layers.LinkTypeEthernet))
	for i, frame := range c.Frames() {
		info := gopacket.CaptureInfo{Timestamp: time.UnixMicro(int64(i)), CaptureLength: len(frame), Length: len(frame)}
		must(t, writer.WritePacket(info, frame))
	}
	path := filepath.Join(t.TempDir(), "capture.pcap")
	must(t, os.WriteFile(path, file.Bytes(), 0o600))
	return path
}
