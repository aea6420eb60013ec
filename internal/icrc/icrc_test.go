package icrc

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"flag"
	"hash/crc32"
	"math/rand/v2"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil { // the command line may choose another
		panic(err)
	}
	m.Run()
}

// eachKernel runs body as a subtest or sub-benchmark with each kernel that the processor has.
func eachKernel[T interface{ Run(string, func(T)) bool }](t T, body func(T)) {
	defer func(k kernel) { chosen = k }(chosen)
	for _, chosen = range supportedKernels() {
		t.Run(Kernel(), body)
	}
}

func randomBytes(n int) []byte {
	p := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(p)
	return p
}

func referenceUpdate(s State, p []byte) State {
	return State(^crc32.Update(s.Sum(), crc32.IEEETable, p))
}

// variantBits gives the bits that the ICRC ignores, by offset from the IP header.
var variantBits = map[int]map[int]byte{
	ipv4NetworkSize: {1: 0xff, 8: 0xff, 10: 0xff, 11: 0xff, 26: 0xff, 27: 0xff, 32: 0xff},
	ipv6NetworkSize: {0: 0x0f, 1: 0xff, 2: 0xff, 3: 0xff, 7: 0xff, 46: 0xff, 47: 0xff, 52: 0xff},
}

func referenceSum(network int, packet []byte) uint32 {
	masked := append(bytes.Repeat([]byte{0xff}, 8), packet...)
	for offset, bits := range variantBits[network] {
		masked[8+offset] |= bits
	}
	return crc32.ChecksumIEEE(masked)
}

var vectors = []struct {
	name    string
	network int
	hex     string
}{
	{"CNP of a ConnectX-4 Lx", ipv4NetworkSize, `45c2003c718c4000401191610a0011010a001201 000012b700280000
		8100ffff4000011800000000 00000000000000000000000000000000 82fd002a`},
	{"padded UC SEND", ipv4NetworkSize, `45010040047840004011b4d5c0a80007c0a80007 c00012b7002c0000
		2460ffff000000d300cf1710 4630818be28935d90e9a95505401be885e500000 78f353f3`},
	{"IPv6 ACK", ipv6NetworkSize, `60000000001c1140 20010db8000000000000000000000001
		20010db8000000000000000000000002 c00012b7001c0000 1100ffff0000001100000005 1f000001 d32f3885`},
}

func unhex(t testing.TB, text string) []byte {
	t.Helper()
	p, err := hex.DecodeString(strings.Join(strings.Fields(text), ""))
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestVectorsSurviveOnlyVariantBitsChanging(t *testing.T) {
	eachKernel(t, func(t *testing.T) {
		for _, vector := range vectors {
			packet := unhex(t, vector.hex)
			if !valid(packet) {
				t.Fatalf("%s is refused", vector.name)
			}
			for offset := range packet {
				if valid(packet[:offset]) {
					t.Errorf("%s is accepted when cut to %d bytes", vector.name, offset)
				}
				for bit := byte(1); bit != 0; bit <<= 1 {
					packet[offset] ^= bit
					if want := variantBits[vector.network][offset]&bit != 0; valid(packet) != want {
						t.Errorf("%s, bit %#x of byte %d flipped: want valid = %v", vector.name, bit, offset, want)
					}
					packet[offset] ^= bit
				}
			}
		}
	})
}

func TestEveryLengthAndAlignment(t *testing.T) {
	const longest, line = 4096 + 300, 64
	data := randomBytes(longest + line)
	poison := bytes.Repeat([]byte{0xa5}, longest+2*line)
	frame := bytes.Clone(poison)
	eachKernel(t, func(t *testing.T) {
		for offset := range line {
			start := State(binary.LittleEndian.Uint32(data[100+offset:]))
			want := start
			for n := range longest {
				// Past three strides of the widest kernel, the alignments share the lengths out.
				if n < 800 || n%16 == offset%16 {
					src, at := data[offset:offset+n], (offset*7+n)%line
					if got := start.Update(src); got != want {
						t.Fatalf("Update of %d bytes at %d = %#x, want %#x", n, offset, got, want)
					}
					if got := start.Copy(frame[at:], src); got != want || !bytes.Equal(frame[at:at+n], src) {
						t.Fatalf("Copy of %d bytes from %d to %d = %#x, want %#x and equal bytes", n, offset, at, got, want)
					}
					if copy(frame[at:at+n], poison); !bytes.Equal(frame, poison) {
						t.Fatalf("Copy of %d bytes to %d wrote elsewhere", n, at)
					}
				}
				want = referenceUpdate(want, data[offset+n:][:1])
			}
		}
	})
}

func TestBeginAtEveryLength(t *testing.T) {
	data := randomBytes(1200)
	eachKernel(t, func(t *testing.T) {
		for network := range variantBits {
			for n := network + bthSize; n < 1100; n++ {
				packet := data[n%67:][:n]
				got := Begin(bytes.Clone(packet[:network]), packet[network:]).Sum()
				if want := referenceSum(network, packet); got != want {
					t.Fatalf("Begin of %d and %d bytes = %#x, want %#x", network, n-network, got, want)
				}
			}
		}
		if !bytes.Equal(data, randomBytes(len(data))) {
			t.Error("Begin changed its argument")
		}
	})
}

func TestAnySplitGivesTheSameSum(t *testing.T) {
	data, frame := randomBytes(70000), make([]byte, 70000)
	eachKernel(t, func(t *testing.T) {
		rapid.Check(t, func(t *rapid.T) {
			network := rapid.SampledFrom([]int{ipv4NetworkSize, ipv6NetworkSize}).Draw(t, "network")
			end := network + rapid.IntRange(bthSize, 600).Draw(t, "headers")
			s := Begin(data[:network], data[network:end])
			for _, n := range rapid.SliceOfN(rapid.IntRange(0, 8000), 0, 8).Draw(t, "pieces") {
				if rapid.Bool().Draw(t, "copy") {
					s = s.Copy(frame[end:], data[end:end+n])
				} else {
					s = s.Update(data[end : end+n])
				}
				end += n
			}
			if want := referenceSum(network, data[:end]); s.Sum() != want {
				t.Fatalf("sum = %#x, want %#x", s.Sum(), want)
			}
		})
	})
}

func TestStackBuffersStayOnTheStack(t *testing.T) {
	eachKernel(t, func(t *testing.T) {
		allocations := testing.AllocsPerRun(10, func() {
			var src, dst [512]byte
			sink = Begin(src[:28], src[28:]).Update(src[:]).Copy(dst[:], src[:])
			valid(dst[:])
		})
		if allocations != 0 {
			t.Errorf("%v allocations", allocations)
		}
	})
}

func TestWrongLengthsPanic(t *testing.T) {
	p := make([]byte, 128)
	for name, misuse := range map[string]func(){
		"IP header alone":   func() { Begin(p[:20], p) },
		"short BTH":         func() { Begin(p[:28], p[:11]) },
		"short destination": func() { State(0).Copy(p[:63], p[64:]) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if recover() == nil {
					t.Error("no panic")
				}
			}()
			misuse()
		})
	}
}

func FuzzKernels(f *testing.F) {
	for _, vector := range vectors {
		f.Add(unhex(f, vector.hex), uint32(afterPrefix))
	}
	f.Add(append([]byte{0x45}, randomBytes(700)...), uint32(0))
	f.Fuzz(func(t *testing.T, p []byte, state uint32) {
		network := 0
		if len(p) > 0 && p[0] == 0x45 {
			network = ipv4NetworkSize
		} else if len(p) > 0 && p[0]>>4 == 6 {
			network = ipv6NetworkSize
		}
		whole := network != 0 && len(p) >= network+bthSize
		var sum uint32
		if whole {
			sum = referenceSum(network, p)
		}
		s, want := State(state), referenceUpdate(State(state), p)
		eachKernel(t, func(t *testing.T) {
			dst := make([]byte, len(p))
			if s.Update(p) != want || s.Copy(dst, p) != want || !bytes.Equal(dst, p) {
				t.Error("Update or Copy differs from hash/crc32")
			}
			if valid(binary.LittleEndian.AppendUint32(dst, sum)) != whole {
				t.Errorf("want valid = %v", whole)
			}
			if valid(binary.LittleEndian.AppendUint32(dst, sum+1)) {
				t.Error("a wrong ICRC is accepted")
			}
		})
	})
}

// valid reports whether a packet, from its IP header to the end of its ICRC, ends in the right ICRC.
// One that is too short, has IPv4 options or is of another IP version is not valid.
func valid(packet []byte) bool {
	var network int
	switch {
	case len(packet) == 0:
		return false
	case packet[0] == 0x45:
		network = ipv4NetworkSize
	case packet[0]>>4 == 6:
		network = ipv6NetworkSize
	default:
		return false
	}
	return len(packet) >= network+bthSize+Size && Holds(packet[:network], packet[network:])
}
