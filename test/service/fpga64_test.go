package service_test

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

const (
	fpga64MTU  = 4096
	fpga64Pool = 4
)

// fpga64 plays the Verilog stack of the 64-byte format, faults included, with none of roced's code. What would hang
// that stack fails the test.
type fpga64 struct {
	*fpga
	replies, acks net.PacketConn

	free     []uint32          // first in, first out
	opens    map[uint32][]byte // the request that took each QPN
	poisoned bool              // by a "move to RTS"
	previous []byte            // reply, which a refusal repeats
	replyTo  netip.AddrPort

	slow    bool     // holds an open's reply until the next open
	held    [][]byte // replies
	mute    bool     // ignores starts
	started bool
	flags   byte // of the start
}

func newFPGA64(t *testing.T) *fpga64 {
	f := &fpga64{fpga: newFPGA(t), free: []uint32{258, 259, 256, 257}, opens: map[uint32][]byte{}}
	for address, conn := range map[string]*net.PacketConn{":34661": &f.replies, ":4791": &f.acks} {
		must(t, f.A.Do(func() (err error) { *conn, err = net.ListenPacket("udp4", address); return err }))
		t.Cleanup(func() { (*conn).Close() })
	}
	return f
}

func (f *fpga64) receive(arguments string) *testbed.Process {
	return startReceive(f.Network, append(strings.Fields(arguments), "--verify", "--out", f.out)...)
}

// serve answers datagrams until done.
func (f *fpga64) serve(p *testbed.Process, done func() bool) {
	deadline := time.Now().Add(testbed.Deadline)
	for b := make([]byte, 100); time.Now().Before(deadline); {
		finished := done()
		must(f.t, f.control.SetDeadline(time.Now().Add(10*time.Millisecond)))
		if n, _, err := f.control.ReadFrom(b); err == nil {
			equal(f.t, "the datagram's length", n, 64)
			f.take(slices.Clone(b[:n]))
		} else if finished {
			return
		}
	}
	f.t.Fatalf("the exchange did not end: %v", p)
}

// finish returns the exit status, once it has checked that the pool is as it was.
func (f *fpga64) finish(p *testbed.Process) int {
	f.serve(p, p.Exited)
	equal(f.t, "the number of QPs left open", len(f.opens), 0)
	return p.Wait()
}

func (f *fpga64) take(b []byte) {
	be := binary.BigEndian
	qpn := be.Uint32(b[25:])
	switch b[0] & 0x0F {
	case 0x03:
		if len(f.free) == 0 {
			f.send(append([]byte{0x53}, f.previous[1:]...))
			break
		}
		qpn, f.free = f.free[0], f.free[1:]
		f.opens[qpn] = b
		f.reply(map[bool]byte{false: 0x33, true: 0xF3}[f.poisoned], qpn, b)
	case 0x07:
		f.t.Fatal("a move to RTS came")
	case 0x09:
		code := byte(0xF9)
		if f.opens[qpn] != nil {
			delete(f.opens, qpn)
			code, f.free = 0x39, append(f.free, qpn)
		}
		f.poisoned = false
		f.reply(code, qpn, b)
	}
	if b[51]&3 == 3 && f.opens[qpn] != nil && !f.poisoned && !f.started {
		f.started, f.flags = true, b[51]
		if !f.mute {
			f.deliver(qpn, f.packets(f.opens[qpn], b))
		}
	}
}

func (f *fpga64) reply(code byte, qpn uint32, request []byte) {
	be := binary.BigEndian
	f.previous = slices.Concat(be.AppendUint32([]byte{code}, qpn), make([]byte, 16), f.A.IPv4.AsSlice(), request[1:25], []byte{0x43, 0x21}, make([]byte, 13))
	f.replyTo = netip.AddrPortFrom(netip.AddrFrom4([4]byte(request[21:])), be.Uint16(request[49:]))
	f.send(f.previous)
}

func (f *fpga64) send(reply []byte) {
	if f.held = append(f.held, reply); f.slow {
		f.slow = false
		return
	}
	for _, reply := range f.held {
		_, err := f.replies.WriteTo(reply, net.UDPAddrFromAddrPort(f.replyTo))
		must(f.t, err)
	}
	f.held = nil
}

func countingWords(size int) (b []byte) {
	for word := uint32(0); len(b) < size; word++ {
		b = binary.LittleEndian.AppendUint32(b, word)
	}
	return b[:size]
}

// packets has R_Key 0 in every WRITE, addresses that wrap at 64 KiB, and only whole words.
func (f *fpga64) packets(open, start []byte) (packets [][]byte) {
	be := binary.BigEndian
	f.qpn, f.psn, f.address = be.Uint32(open[1:]), be.Uint32(open[5:]), be.Uint64(open[13:])
	immediate, write, length, count := start[51]&4 != 0, start[51]&8 != 0, int(be.Uint32(start[52:]))&^3, int(be.Uint32(start[56:]))
	data := countingWords(length * count)
	for k := range count {
		for at := 0; at < length; at += fpga64MTU {
			first, last := at == 0, at+fpga64MTU >= length
			opcode := map[[2]bool]byte{{true, false}: 0, {false, false}: 1, {false, true}: 2, {true, true}: 4}[[2]bool{first, last}]
			var extended []byte
			if write {
				opcode += 6
			}
			if write && first {
				extended = be.AppendUint32(be.AppendUint32(be.AppendUint64(nil, f.address+uint64(k*length%65536)), 0), uint32(length))
			}
			if immediate && last {
				opcode, extended = opcode+1, be.AppendUint32(extended, 12345678)
			}
			header := be.AppendUint32(be.AppendUint32([]byte{opcode, 0, 0xFF, 0xFF}, f.qpn), 1<<31|(f.psn+uint32(len(packets)))&0xFFFFFF)
			packets = append(packets, slices.Concat(header, extended, data[k*length+at:k*length+min(at+fpga64MTU, length)]))
		}
	}
	return packets
}

// deliver sends each burst twice, as a time-out of 50 µs does, and loses the third packet in the first.
func (f *fpga64) deliver(qpn uint32, packets [][]byte) {
	const burst, retries = 16, 7
	theirs, err := f.B.Netlink().LinkByName(testbed.Interface)
	must(f.t, err)
	for acked, round, fruitless := 0, 0, 0; acked < len(packets) && fruitless <= retries; round++ {
		var frames [][]byte
		end := min(acked+burst, len(packets))
		for i := acked; i < end; i++ {
			if round > 0 || i != 2 {
				frames = append(frames, f.enclose(packets[i], theirs.Attrs().HardwareAddr))
			}
		}
		f.transmit(slices.Repeat(frames, 2))
		fruitless++
		for b := make([]byte, 100); acked < end; {
			must(f.t, f.acks.SetDeadline(time.Now().Add(time.Second)))
			if _, _, err := f.acks.ReadFrom(b); err != nil {
				break
			}
			equal(f.t, "the ACK's QPN", binary.BigEndian.Uint32(b[4:])&0xFFFFFF, qpn)
			index := int(int32((binary.BigEndian.Uint32(b[8:])-f.psn)<<8) >> 8)
			if syndrome := b[12]; syndrome > 0x60 {
				return
			} else if syndrome >= 0x20 {
				acked = max(acked, index)
				break
			}
			acked, fruitless = max(acked, index+1), 0
		}
	}
}

func TestReceiveFromA64ByteFPGA(t *testing.T) {
	for _, c := range []struct {
		arguments string
		size      int
		flags     byte
	}{
		{"", 300_000, 0x0B},
		{"--psn 0xfffffe --format 64", 70_001, 0x0B},
		{"--message-size 16KiB --immediate", 200_000, 0x0F},
		{"--opcode send", 100_000, 0x03},
		{"--opcode send --immediate --message-size 1000", 100_000, 0x07},
	} {
		t.Run(c.arguments, func(t *testing.T) {
			f := newFPGA64(t)
			receive := f.receive(fmt.Sprint(c.arguments, " --time-scale 2 --size ", c.size))
			f.finish(receive)
			contains(t, receive.Succeed(), "every byte matches the counting-words pattern")
			equal(t, "the start's flags", f.flags, c.flags)
			f.expectFiles(map[string][]byte{"": countingWords(c.size)})
			if strings.Contains(c.arguments, "--psn") {
				equal(t, "the first PSN", f.psn, 0xfffffe)
			}
		})
	}
}

func TestReceiveFromA64ByteFPGAThroughADaemon(t *testing.T) {
	for _, opcode := range []string{"write", "send"} {
		f := newFPGA64(t)
		daemon := f.B.StartDaemon()
		receive := f.B.StartRoced("receive", f.A.IPv4.String(), "--socket", daemon.Socket,
			"--size", "200000", "--out", f.out, "--message-size", "20000", "--opcode", opcode)
		f.finish(receive)
		receive.Succeed()
		f.expectFiles(map[string][]byte{"": countingWords(200_000)})
	}
}

func TestEveryQPThatReceiveTakesIsClosed(t *testing.T) {
	for name, c := range map[string]struct {
		prepare   func(*fpga64)
		arguments string
		status    int
		says      string
	}{
		"poisoned":   {func(f *fpga64) { f.poisoned = true }, "", 0, "using the 64-byte format; the sender's QPN is 259"},
		"late reply": {func(f *fpga64) { f.slow = true }, "", 0, "the sender's QPN is 258"},
		"no data":    {func(f *fpga64) { f.mute = true }, "--timeout 100ms", 1, "no packet came"},
		"wrong key":  {func(*fpga64) {}, "--r-key 0x1234", 1, "R_Key 0x0 for 8192 bytes at address 0x100000000, where R_Key 0x1234 was expected"},
		"offset":     {func(*fpga64) {}, "--offset 8", 1, "cannot express --offset"},
		"loc-qpn":    {func(*fpga64) {}, "--loc-qpn 18", 1, "cannot express --loc-qpn"},
		"empty pool": {func(f *fpga64) {
			f.free, f.previous, f.replyTo = nil, make([]byte, 64), netip.AddrPortFrom(f.B.IPv4, 17186)
		}, "", 1, "no free QP"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFPGA64(t)
			c.prepare(f)
			receive := f.receive("--size 8192 --time-scale 2 " + c.arguments)
			status := f.finish(receive)
			contains(t, receive.Stderr(), c.says)
			equal(t, "the exit status", status, c.status)
		})
	}
}

func TestASignalClosesTheFPGAsQP(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		f := newFPGA64(t)
		f.mute = true
		receive := f.receive("--size 8192 --time-scale 10")
		f.serve(receive, func() bool { return f.started })
		receive.Signal(signal)
		equal(t, "the exit status", f.finish(receive), 1)
		equal(t, "the free QPs", len(f.free), fpga64Pool)
	}
}

func TestReceiveFromADaemonThatSpeaks64(t *testing.T) {
	const size = 1_000_000
	n, out := testbed.New(t, testbed.Options{}), filepath.Join(t.TempDir(), "data")
	n.A.StartDaemon("--control-format", "64")
	for _, arguments := range []string{"", "--immediate --message-size 16KiB --r-key 7", "--opcode send --message-size 4KiB"} {
		receive := startReceive(n, append(strings.Fields(arguments), "--verify", "--size", fmt.Sprint(size), "--out", out)...)
		contains(t, receive.Succeed(), "counting-words")
		got, err := os.ReadFile(out)
		must(t, err)
		testenv.SameBytes(t, "the data with "+arguments, got, countingWords(size))
	}
}
