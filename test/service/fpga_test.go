package service_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

const (
	fpgaMTU      = 2048
	transferSize = 2<<20 + 64
)

// fpga plays the Verilog stack in host A with none of roced's code: AckReq on every packet, no window, and no
// retransmission.
type fpga struct {
	t *testing.T
	*testbed.Network
	control net.PacketConn
	out     string

	qpn, psn, key uint32
	address       uint64
}

func newFPGA(t *testing.T) *fpga {
	f := &fpga{t: t, Network: testbed.New(t, testbed.Options{MTU: 4200}), out: filepath.Join(t.TempDir(), "data")}
	must(t, f.A.Do(func() (err error) { f.control, err = net.ListenPacket("udp4", ":17185"); return err }))
	t.Cleanup(func() { f.control.Close() })
	must(t, os.WriteFile(f.out, []byte("precious"), 0o600))
	return f
}

func (f *fpga) receive(arguments ...string) *testbed.Process {
	return startReceive(f.Network, append([]string{"--size", fmt.Sprint(transferSize), "--out", f.out}, arguments...)...)
}

// awaitStart latches the QP information, as the connection manager does, until a start comes.
func (f *fpga) awaitStart() {
	be, b := binary.BigEndian, make([]byte, 100)
	must(f.t, f.control.SetDeadline(time.Now().Add(testbed.Deadline)))
	for b[25]&3 != 3 {
		n, _, err := f.control.ReadFrom(b)
		must(f.t, err)
		if n != 44 {
			clear(b)
		} else if b[0]&1 != 0 {
			f.qpn, f.psn, f.key, f.address = be.Uint32(b)&0xFFFFFF, be.Uint32(b[6:])&0xFFFFFF, be.Uint32(b[13:]), be.Uint64(b[17:])
		}
	}
	equal(f.t, "dma_length", be.Uint32(b[38:]), transferSize)
}

func fpgaPattern(busBytes int) (b []byte) {
	le := binary.LittleEndian
	for n := uint32(0); n < transferSize; n += uint32(busBytes) {
		b = append(le.AppendUint32(le.AppendUint32(b, n), ^n), bytes.Repeat([]byte{0xEF, 0xBE, 0xAD, 0xDE}, busBytes/4-2)...)
	}
	return b
}

func (f *fpga) frame(data []byte, index int, toMAC net.HardwareAddr) []byte {
	be, opcode, rest := binary.BigEndian, byte(7), data[index*fpgaMTU:]
	var reth []byte
	if index == 0 {
		opcode, reth = 6, be.AppendUint32(be.AppendUint32(be.AppendUint64(nil, f.address), f.key), uint32(len(data)))
	} else if len(rest) <= fpgaMTU {
		opcode = 8
	}
	header := be.AppendUint32(be.AppendUint32([]byte{opcode, 0, 0xFF, 0xFF}, f.qpn), 1<<31|(f.psn+uint32(index))&0xFFFFFF)
	return f.enclose(slices.Concat(header, reth, rest[:min(len(rest), fpgaMTU)]), toMAC)
}

// enclose puts a packet in a frame, with its ICRC.
func (f *fpga) enclose(packet []byte, toMAC net.HardwareAddr) []byte {
	buffer := gopacket.NewSerializeBuffer()
	ip := &layers.IPv4{Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: layers.IPProtocolUDP, SrcIP: f.A.IPv4.AsSlice(), DstIP: f.B.IPv4.AsSlice()}
	udp := &layers.UDP{SrcPort: 0x2123, DstPort: 4791}
	must(f.t, udp.SetNetworkLayerForChecksum(ip))
	must(f.t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: toMAC, EthernetType: layers.EthernetTypeIPv4}, ip, udp,
		gopacket.Payload(slices.Concat(packet, make([]byte, 4)))))
	frame := buffer.Bytes()
	clear(frame[40:42])
	masked := slices.Concat(bytes.Repeat([]byte{0xFF}, 8), frame[14:len(frame)-4])
	for _, i := range []int{1, 8, 10, 11, 26, 27, 32} {
		masked[8+i] = 0xFF
	}
	binary.LittleEndian.PutUint32(frame[len(frame)-4:], crc32.ChecksumIEEE(masked))
	return frame
}

// write sends the data at once, without the packets that lose picks.
func (f *fpga) write(data []byte, lose func(index int) bool) {
	theirs, err := f.B.Netlink().LinkByName(testbed.Interface)
	must(f.t, err)
	var frames [][]byte
	for index := 0; index*fpgaMTU < len(data); index++ {
		if lose == nil || !lose(index) {
			frames = append(frames, f.frame(data, index, theirs.Attrs().HardwareAddr))
		}
	}
	f.transmit(frames)
}

func (f *fpga) transmit(frames [][]byte) {
	ours, err := f.A.Netlink().LinkByName(testbed.Interface)
	must(f.t, err)
	must(f.t, f.A.Do(func() error {
		socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		defer unix.Close(socket)
		for i := 0; err == nil && i < len(frames); i++ {
			err = unix.Sendto(socket, frames[i], 0, &unix.SockaddrLinklayer{Ifindex: ours.Attrs().Index})
		}
		return err
	}))
}

func (f *fpga) expectFiles(want map[string][]byte) {
	f.t.Helper()
	entries, err := os.ReadDir(filepath.Dir(f.out))
	must(f.t, err)
	equal(f.t, "the number of files", len(entries), len(want))
	for suffix, content := range want {
		got, err := os.ReadFile(f.out + suffix)
		must(f.t, err)
		testenv.SameBytes(f.t, "data"+suffix, got, content)
	}
}

func TestReceiveFromAnFPGA(t *testing.T) {
	for i, bits := range []int{64, 512} {
		f, data := newFPGA(t), fpgaPattern(bits/8)
		acks := f.A.Capture()
		receive := f.receive("--verify", "--pattern", fmt.Sprint(bits), "--backend", backends[i], "--loc-qpn", "0x77")
		f.awaitStart()
		f.write(data, nil)
		contains(t, receive.Succeed(), "every byte matches")
		f.expectFiles(map[string][]byte{"": data})
		frames := acks.Frames()
		last := frames[len(frames)-1][42:]
		equal(t, "the last ACK", fmt.Sprintf("%x %x %x %x", last[0], last[5:8], last[9:12], last[12]),
			fmt.Sprintf("11 000077 %06x 1f", (f.psn+transferSize/fpgaMTU)&0xFFFFFF))
	}
}

func TestWaitPrintsWhatTheFPGAsScriptNeeds(t *testing.T) {
	f := newFPGA(t)
	receive := f.receive("--wait")
	receive.AwaitOutput("\naddr ")
	var ip string
	_, err := fmt.Sscanf(receive.Stdout(), "ip %s\nqpn %d\npsn %d\nrkey %d\naddr %d\n", &ip, &f.qpn, &f.psn, &f.key, &f.address)
	must(t, err)
	data := testenv.Noise(1, transferSize)
	f.write(data, nil)
	receive.Succeed()
	f.expectFiles(map[string][]byte{"": data})
	must(t, f.control.SetDeadline(time.Now().Add(time.Millisecond)))
	if _, _, err := f.control.ReadFrom(make([]byte, 100)); err == nil {
		t.Error("a datagram was sent")
	}
}

func TestALostPacketFailsCleanly(t *testing.T) {
	for _, lost := range []int{0, 300, transferSize / fpgaMTU} {
		f, data := newFPGA(t), fpgaPattern(8)
		receive := f.receive("--timeout", "700ms")
		f.awaitStart()
		f.write(data, func(index int) bool { return index == lost })
		equal(t, "the exit status", receive.Wait(), 1)
		contains(t, receive.Stderr(), "without progress", "lost", fmt.Sprintf("first missing offset is %d,", lost*fpgaMTU))
		want := map[string][]byte{"": []byte("precious"), ".partial": data[:lost*fpgaMTU]}
		if lost == 0 {
			delete(want, ".partial")
		}
		f.expectFiles(want)
	}
}

func TestASignalKeepsWhatArrived(t *testing.T) {
	f, data := newFPGA(t), fpgaPattern(8)
	acks := f.A.Capture()
	receive := f.receive()
	f.awaitStart()
	f.write(data, func(index int) bool { return index >= 5 })
	receive.Await("the fifth ACK", func() bool {
		return slices.ContainsFunc(acks.Frames(), func(b []byte) bool {
			return b[42] == 0x11 && binary.BigEndian.Uint32(b[50:]) == (f.psn+4)&0xFFFFFF
		})
	})
	receive.Signal(syscall.SIGTERM)
	equal(t, "the exit status", receive.Wait(), 1)
	contains(t, receive.Stderr(), "terminated", "first missing offset is 10240,", "data.partial")
	f.expectFiles(map[string][]byte{"": []byte("precious"), ".partial": data[:5*fpgaMTU]})
}

func TestAFullDiskKeepsWhatFitted(t *testing.T) {
	f, data, disk := newFPGA(t), fpgaPattern(8), t.TempDir()
	must(t, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=1m"))
	defer func() { must(t, unix.Unmount(disk, unix.MNT_DETACH)) }()
	f.out = filepath.Join(disk, "data")
	receive := f.receive()
	f.awaitStart()
	f.write(data, nil)
	equal(t, "the exit status", receive.Wait(), 1)
	contains(t, receive.Stderr(), "no space left", "first missing offset is 1048576,")
	f.expectFiles(map[string][]byte{".partial": data[:1<<20]})
}

func TestAWrongByteIsNamedAndReplacesNothing(t *testing.T) {
	f, data := newFPGA(t), fpgaPattern(8)
	receive := f.receive("--verify")
	f.awaitStart()
	data[1_000_001] ^= 1
	f.write(data, nil)
	equal(t, "the exit status", receive.Wait(), 1)
	contains(t, receive.Stderr(), "first wrong offset is 1000001,")
	f.expectFiles(map[string][]byte{"": []byte("precious"), ".partial": data})
}

func TestARepeatedWriteIsStoppedWithoutComplaint(t *testing.T) {
	f, data := newFPGA(t), fpgaPattern(8)
	acks := f.A.Capture()
	receive := f.receive("--verify", "--format", "44", "--time-scale", "4")
	f.awaitStart()
	f.write(data, nil)
	f.psn, f.address = f.psn+transferSize/fpgaMTU+1, f.address+transferSize
	f.write(data, func(index int) bool { return index > 0 })
	contains(t, receive.Succeed(), "every byte matches")
	equal(t, "the complaint", receive.Stderr(), "")
	frames := acks.Frames()
	equal(t, "the last answer's syndrome", frames[len(frames)-1][54], 0x62)
}

func TestARefusedRangeIsNamed(t *testing.T) {
	f := newFPGA(t)
	receive := f.receive("--format", "44")
	f.awaitStart()
	f.address += 8
	f.write(fpgaPattern(8), func(index int) bool { return index > 0 })
	equal(t, "the exit status", receive.Wait(), 1)
	contains(t, receive.Stderr(), "2097216 bytes at address 0x100000008", "has 2097216 bytes at 0x100000000")
}
