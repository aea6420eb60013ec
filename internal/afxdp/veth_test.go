package afxdp_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/afxdp/model"
	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

func realPair(t *testing.T) (kernels [2]afxdp.Kernel, hosts [2]*netlab.Host) {
	testenv.NeedRoot(t)
	var ends [2]netlab.End
	for i := range hosts {
		host, err := netlab.NewHost()
		must(t, err)
		t.Cleanup(func() { host.Close() })
		hosts[i], ends[i] = host, netlab.End{Host: host, Name: "wire"}
	}
	must(t, netlab.Connect(ends[0], ends[1], netlab.Wire{MTU: 4200}))
	for i, host := range hosts {
		must(t, host.Do(func() error {
			wire, err := net.InterfaceByName("wire")
			if err == nil {
				kernels[i], err = afxdp.OpenLinux(afxdp.Config{Index: wire.Index, MaxQueues: 1, Mode: mode.Copy, Port: 4791})
			}
			return err
		}))
	}
	return kernels, hosts
}

func roceFrame(t *testing.T, size int) []byte {
	buffer := gopacket.NewSerializeBuffer()
	must(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true},
		&layers.Ethernet{SrcMAC: make([]byte, 6), DstMAC: make([]byte, 6), EthernetType: layers.EthernetTypeIPv4},
		&layers.IPv4{Version: 4, Protocol: layers.IPProtocolUDP, SrcIP: net.IP{192, 0, 2, 1}, DstIP: net.IP{192, 0, 2, 2}},
		&layers.UDP{DstPort: 4791}, gopacket.Payload(filler[:size-42])))
	return buffer.Bytes()
}

// transcript drives the rings by hand, past a call's budget and past the last chunk, and tells all that it sees.
func transcript(t *testing.T, kernels [2]afxdp.Kernel, within func(side int, f func() error) error) (seen []string) {
	const chunks = 64
	var sockets [2]*afxdp.Socket
	for side, kernel := range kernels {
		must(t, within(side, func() (err error) {
			if sockets[side], err = kernel.NewSocket(afxdp.Layout{ReceiveChunks: chunks, SendChunks: 128}); err != nil {
				return err
			}
			return errors.Join(sockets[side].Bind(0, true), kernel.Attach(), kernel.Claim([]netip.Addr{netip.MustParseAddr("192.0.2.2")}))
		}))
		t.Cleanup(func() { must(t, errors.Join(kernel.Close(), sockets[side].Close())) })
	}
	from, to := sockets[0], sockets[1]
	for chunk := range uint64(chunks) {
		*to.Fill.At(to.Fill.Producer.Load()) = (chunks - 1 - chunk) * afxdp.ChunkSize
		to.Fill.Producer.Add(1)
	}
	const frames = 80
	for i := range uint64(frames) {
		frame := roceFrame(t, []int{3840, 3841, 4096, 100}[min(i, 3)])
		address := (chunks + i) * afxdp.ChunkSize
		copy(from.UMEM[address:], frame)
		*from.TX.At(from.TX.Producer.Load()) = unix.XDPDesc{Addr: address, Len: uint32(len(frame))}
		from.TX.Producer.Add(1)
	}
	for range 3 {
		seen = append(seen, fmt.Sprint("kick: ", int(from.KickSend())))
	}
	testenv.Eventually(t, "the frames", func() bool {
		arrived := to.RX.Producer.Load() - to.RX.Consumer.Load()
		return arrived == chunks && to.Statistics().Rx_dropped == frames+2-chunks && from.Completion.Producer.Load()-from.Completion.Consumer.Load() == frames
	})
	for index := from.Completion.Consumer.Load(); index != from.Completion.Producer.Load(); index++ {
		seen = append(seen, fmt.Sprint("completed: ", *from.Completion.At(index)))
	}
	for index := to.RX.Consumer.Load(); index != to.RX.Producer.Load(); index++ {
		part := *to.RX.At(index)
		seen = append(seen, fmt.Sprintf("received: %+v ending %x", part, to.UMEM[part.Addr+uint64(part.Len)-1]))
	}
	stats := to.Statistics()
	stats.Tx_ring_empty_descs = 0 // counts looks at an empty ring, and nothing reads it
	return append(seen, fmt.Sprintf("%+v %+v; flags %d %d; all taken: %t", stats, kernels[1].Steered(0),
		to.Fill.Flags.Load(), from.TX.Flags.Load(), from.TX.Consumer.Load() == from.TX.Producer.Load()))
}

func TestTheVethRowMatchesTheKernel(t *testing.T) {
	kernels, hosts := realPair(t)
	want := transcript(t, kernels, func(side int, f func() error) error { return hosts[side].Do(f) })
	world, err := model.New(model.Config{Driver: model.Veth})
	must(t, err)
	got := transcript(t, [2]afxdp.Kernel{world.A, world.B}, func(_ int, f func() error) error { return f() })
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("the model gave\n%s\nand the kernel\n%s", got[i], want[i])
		}
	}
}
