//go:build interop

package interop

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
	"github.com/roced/roced/test/testbed"
)

// countingWords is written from the FPGA's description, apart from roced's own.
func countingWords(offset, length int) (b []byte) {
	for n := uint32(offset / 4); len(b) < length; n++ {
		b = binary.LittleEndian.AppendUint32(b, n)
	}
	return b
}

func newTarget64(t *testing.T, network testbed.Options) *target {
	g := &target{t: t, Network: testbed.New(t, network)}
	g.daemon = g.A.StartDaemon("--control-format", "64")
	g.rxe = g.B.StartEndpoint(testbed.EndpointOptions{Size: 1 << 20})
	return g
}

// open64 opens the pool's first QP, and connects Soft-RoCE to it.
func (g *target) open64(psn uint32) {
	g.t.Helper()
	g.trigger("--format 64 --request open --loc-qpn %d --loc-psn %d --r-key %d --addr %d", g.rxe.QPN, psn, g.rxe.RKey, g.rxe.Address)
	g.rxe.Connect(testbed.Peer{IP: g.A.IPv4, QPN: 256, ReceivePSN: psn})
}

func (g *target) start64(flags string) {
	g.t.Helper()
	g.trigger("--format 64 --start --rem-qpn 256 %s", flags)
	g.starts++
	transfer := g.daemon.AwaitTransfer(g.starts)
	equal(g.t, "the outcome", string(transfer.Outcome)+transfer.Error, string(connmgr.Complete))
}

func TestEach64ByteOperationReachesSoftRoCEThroughLoss(t *testing.T) {
	t.Parallel()
	const length, count = 16384, 4
	g := newTarget64(t, testbed.Options{})
	g.open64(firstPSN)
	g.B.Lose(testbed.Arriving, 3)
	for i, flags := range []string{"--opcode write", "--opcode write --immediate", "--opcode send", "--opcode send --immediate"} {
		send, immediate := strings.Contains(flags, "send"), strings.Contains(flags, "immediate")
		for k := 0; k < count && (send || immediate); k++ {
			g.rxe.PostReceive(uint64(k), k*length, length)
		}
		g.start64(fmt.Sprintf("--length %d --count %d %s", length, count, flags))
		testenv.SameBytes(t, flags, g.rxe.Get(0, count*length), countingWords(i*count*length, count*length))
		for k := 0; k < count && (send || immediate); k++ {
			c := g.rxe.Complete()
			if c.Length != length || (c.Opcode == "recv") != send || (c.Immediate != nil) != immediate || immediate && *c.Immediate != 12345678 {
				t.Errorf("%s: the completion is %+v", flags, c)
			}
		}
	}
}

func TestTriggerPrintsEachReplyAndNoneGoesToAThirdHost(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{})
	daemon := n.A.StartDaemon("--control-format", "both", "--control-qps", "1")
	for _, c := range []struct {
		host, flags, want string
		status            int
	}{
		{n.A.IPv4.String(), "open --loc-qpn 5 --timeout 100ms --loc-ip " + n.B.IPv4.Next().String(), "no reply in 100ms", 1},
		{n.A.IPv4.String(), "open --loc-qpn 5", "opened QP 256", 0},
		{n.A.IPv4.String(), "open --loc-qpn 6", "reply no QP to open", 1},
		{n.A.IPv4.String(), "rts --rem-qpn 256", "reply error to rts", 1},
		{n.A.IPv4.String(), "close --rem-qpn 257", "reply NAK to close", 1},
		{n.A.IPv4.String(), "close --rem-qpn 256", "reply ACK to close", 0},
		{n.A.IPv4.String(), "close --rem-qpn 256", "reply error to close", 1},
		{n.A.IPv6.String(), "open --loc-qpn 5", "opened QP 256", 0},
	} {
		p := n.B.StartRoced(strings.Fields("trigger " + c.host + " --format 64 --request " + c.flags)...)
		if status := p.Wait(); status != c.status || !strings.Contains(p.Output(), c.want) {
			t.Errorf("%s: status %d: %s", c.flags, status, p.Output())
		}
	}
	daemon.Await("the count of replies", func() bool { return daemon.Status().Control.Counters.Replies == 7 })
	s := daemon.Status().Control
	equal(t, "the counts", [3]uint64{s.Refused[policy.DestinationNotAllowed], s.Counters.Opened, uint64(s.OpenQPs)}, [3]uint64{1, 2, 1})
}

// exchange is what a capture shows of one open and one start.
type exchange struct {
	open, start *layers.Control64
	replyPort   base.UDPPort
	data        []*layers.BTH
}

func readExchange(frames [][]byte) (e exchange) {
	for _, frame := range frames {
		p := gopacket.NewPacket(frame, base.LayerTypeEthernet, gopacket.Default)
		if h, ok := p.Layer(layers.LayerTypeBTH).(*layers.BTH); ok && !h.Opcode.Has(layers.ExtAETH) {
			if !slices.ContainsFunc(e.data, func(seen *layers.BTH) bool { return seen.PSN == h.PSN }) {
				e.data = append(e.data, h)
			}
		}
		switch c, ok := p.Layer(layers.LayerTypeControl64).(*layers.Control64); {
		case !ok:
		case c.AckValid:
			e.replyPort = p.Layer(base.LayerTypeUDP).(*base.UDP).SrcPort
		case c.Start:
			e.start = c
		case c.Request == layers.ControlOpen:
			e.open = c
		}
	}
	return e
}

// headers describes a data packet, with the values that the host chose as differences from them.
func (e exchange) headers(i int) string {
	h, host := e.data[i], e.open.Local
	text := fmt.Sprint(h.Opcode, h.PSN, h.DestQP-host.QPN, h.PKey, h.Solicited, h.PadCount, h.ImmDt)
	if h.Opcode.Has(layers.ExtRETH) {
		text += fmt.Sprint(" ", h.RETH.Addr-host.BaseAddr, h.RETH.RKey-host.RKey, h.RETH.Length)
	}
	return text
}

func TestDataPacketsAgreeWithTheVerilogsCaptures(t *testing.T) {
	for _, name := range []string{"new-write", "new-write-immediate-wraps", "new-send-refused"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			file, err := os.Open(testenv.Shared(t, "data/fpga/"+name+".pcap"))
			must(t, err)
			defer file.Close()
			reader, err := pcapgo.NewReader(file)
			must(t, err)
			var frames [][]byte
			for frame, _, err := reader.ReadPacketData(); err == nil; frame, _, err = reader.ReadPacketData() {
				frames = append(frames, frame)
			}
			want := readExchange(frames)

			g := newTarget64(t, testbed.Options{MTU: 4200})
			capture := g.B.Capture()
			g.open64(want.open.Local.PSN)
			for k := range want.start.Count {
				g.rxe.PostReceive(uint64(k), 0, int(want.start.Length))
			}
			g.B.SendControl(g.A.IPv4, want.start.Contents)
			equal(t, "the outcome", g.daemon.AwaitTransfer(1).Outcome, connmgr.Complete)

			got := readExchange(capture.Frames())
			equal(t, "the reply's port", got.replyPort, want.replyPort)
			if cut := name == "new-send-refused"; len(want.data) == 0 || len(got.data) < len(want.data) || !cut && len(got.data) != len(want.data) {
				t.Fatalf("%d packets, and the FPGA sent %d", len(got.data), len(want.data))
			}
			for i := range want.data {
				equal(t, fmt.Sprint("the headers of packet ", i), got.headers(i), want.headers(i))
				testenv.SameBytes(t, fmt.Sprint("the payload of packet ", i), got.data[i].Payload, want.data[i].Payload)
			}
		})
	}
}
