package afxdp

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

var ours4, ours6 = netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("2001:db8::2")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// servedProgram is the program of a device on a veth, whose maps lead to a real socket.
func servedProgram(t *testing.T) *linux {
	testenv.NeedRoot(t)
	host, err := netlab.NewHost()
	check(t, err)
	t.Cleanup(func() { host.Close() })
	check(t, netlab.Connect(netlab.End{Host: host, Name: "wire"}, netlab.End{Host: host, Name: "peer"}, netlab.Wire{}))
	var device *Device
	check(t, host.Do(func() error {
		wire, err := net.InterfaceByName("wire")
		if err == nil {
			device, err = Open(Config{Index: wire.Index, MTU: 1500, MaxQueues: 2, Chunks: 64, Mode: mode.Copy, Port: 4791, MaxFrame: 4224})
		}
		return err
	}))
	t.Cleanup(func() { check(t, device.Close()) })
	check(t, device.Claim([]netip.Addr{ours4, ours6}))
	return device.kernel.(*linux)
}

// loadForTest returns the program that takes fragments, on a NIC that reports a stripped tag unless that is zero.
func (p *linux) loadForTest(t *testing.T, stripped uint16) *ebpf.Program {
	s := steering{port: 4791, addresses: p.addresses.FD(), sockets: p.sockets.FD(), counters: p.counters.FD(), fragments: true}
	if stripped != 0 { // a program that calls the real function cannot be run without its NIC
		s.readTag = asm.Instructions{
			asm.StoreImm(asm.R2, 0, int64(wire(unix.ETH_P_8021Q)), asm.Half),
			asm.StoreImm(asm.R3, 0, int64(stripped), asm.Half),
			asm.FnGetPrandomU32.Call(), // so that the verifier finds no dead code
			asm.And.Imm(asm.R0, 0),
		}
	}
	code, err := ebpf.NewProgram(s.spec())
	check(t, err)
	t.Cleanup(func() { code.Close() })
	return code
}

// run gives the program a frame of which only the first linear bytes are in the first buffer.
func run(t *testing.T, code *ebpf.Program, frame []byte, linear int) (verdict uint32, out []byte) {
	options := ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame)+256), Context: [6]uint32{1: uint32(linear)}}
	verdict, err := code.Run(&options)
	check(t, err)
	return verdict, options.DataOut
}

func frameTo(address netip.Addr, tag uint16, payload int) []byte {
	frame := testenv.Noise(2, 12)
	if tag != 0 {
		frame = binary.BigEndian.AppendUint16(append(frame, 0x81, 0), tag)
	}
	if address.Is4() {
		frame = append(frame, 0x08, 0x00, 0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, unix.IPPROTO_UDP, 0, 0, 192, 0, 2, 1)
	} else {
		frame = slices.Concat(frame, []byte{0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, unix.IPPROTO_UDP, 64}, make([]byte, 16))
	}
	return slices.Concat(frame, address.AsSlice(), []byte{0xc0, 0, 0x12, 0xb7, 0, 0, 0, 0}, testenv.Noise(3, payload))
}

func with(frame []byte, at int, value byte) []byte {
	frame[at] = value
	return frame
}

// The kernel's test run leaves at least 14 bytes in the first buffer. The program reads nothing from one that is
// shorter than 18, so it does the same with an empty one.
func TestTheProgramFindsHeadersWhereverTheyLie(t *testing.T) {
	code := servedProgram(t).loadForTest(t, 0)
	type frameCase struct {
		frame []byte
		want  uint32
	}
	cases := map[string]frameCase{
		"another address":      {frameTo(ours4.Next(), 0, 100), xdpPass},
		"another IPv6 address": {frameTo(ours6.Next(), 5, 100), xdpPass},
		"another port":         {with(frameTo(ours4, 0, 100), 37, 0xb8), xdpPass},
		"TCP":                  {with(frameTo(ours4, 0, 100), 23, unix.IPPROTO_TCP), xdpPass},
		"a fragment":           {with(frameTo(ours4, 0, 100), 20, 0x20), xdpPass},
		"IP options":           {with(frameTo(ours4, 0, 100), 14, 0x46), xdpPass},
		"an extension header":  {with(frameTo(ours6, 0, 100), 20, 0), xdpPass},
		"a forged prefix":      {with(with(frameTo(ours4, 5, 100), 16, 0x65), 17, 0x58), xdpPass},
		"a cut header":         {frameTo(ours6, 0, 0)[:55], xdpPass},
	}
	for _, address := range []netip.Addr{ours4, ours6} {
		for _, tag := range []uint16{0, 100} {
			for _, payload := range []int{16, 20, 1040} {
				cases[fmt.Sprint(address, " ", tag, " ", payload)] = frameCase{frameTo(address, tag, payload), xdpRedirect}
			}
		}
	}
	for name, c := range cases {
		for linear := 14; linear <= min(70, len(c.frame)); linear++ {
			if verdict, out := run(t, code, c.frame, linear); verdict != c.want || !bytes.Equal(out, c.frame) {
				t.Errorf("%s with %d linear bytes: verdict %d, want %d", name, linear, verdict, c.want)
			}
		}
	}
}

func TestAStrippedTagIsPutBackWhereverTheHeadersLie(t *testing.T) {
	const stripped = 3<<13 | 100
	code := servedProgram(t).loadForTest(t, stripped)
	for _, address := range []netip.Addr{ours4, ours6} {
		for _, linear := range []int{14, 41, 100} {
			frame := frameTo(address, 0, 1040)
			verdict, out := run(t, code, frame, linear)
			if got, tag := untag(out); verdict != xdpRedirect || tag != stripped || !bytes.Equal(got, frame) {
				t.Errorf("%s with %d linear bytes: verdict %d, tag %#x, frame %.40x", address, linear, verdict, tag, got)
			}
			if verdict, _ := run(t, code, frameTo(address, 7, 1040), linear); verdict != xdpPass {
				t.Errorf("a frame with two tags got verdict %d", verdict)
			}
		}
	}
}

func TestNoZeroCopyProgramTakesFragments(t *testing.T) {
	p := servedProgram(t)
	for m, want := range map[mode.Mode]bool{mode.ZeroCopy: false, mode.Copy: true} {
		p.config.Mode = m
		takes := slices.ContainsFunc(p.variants(), func(spec *ebpf.ProgramSpec) bool { return spec.Flags&unix.BPF_F_XDP_HAS_FRAGS != 0 })
		if takes != want {
			t.Errorf("in %s mode a program takes fragments: %t", m, takes)
		}
		for _, spec := range p.variants() {
			spec.Flags, spec.Ifindex = spec.Flags&^unix.BPF_F_XDP_DEV_BOUND_ONLY, 0
			if slices.ContainsFunc(spec.Instructions, func(i asm.Instruction) bool { return i.IsKfuncCall() }) {
				continue // that one loads only beside its interface, and the device has it
			}
			code, err := ebpf.NewProgram(spec)
			check(t, err)
			if verdict, _ := run(t, code, frameTo(ours6, 9, 100), 100); verdict != xdpRedirect {
				t.Errorf("a variant for %s gave verdict %d", m, verdict)
			}
			code.Close()
		}
	}
}
