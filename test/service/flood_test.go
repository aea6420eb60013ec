package service_test

import (
	"math"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/daemon/api"
	"github.com/roced/roced/internal/daemon/logs"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
	"github.com/roced/roced/test/testbed"
)

// flood is one kind of abuse, from a host on the test's own bridge.
type flood struct {
	// most bounds the pieces that are sent, and least is how many must arrive.
	least, most uint64
	// prepare returns what sends the ith piece.
	prepare func(p *rawPeer) func(i uint64)
	// arrived reads from the counters how many pieces the daemon saw.
	arrived func(s *api.Status) uint64
}

// frames builds its frames beforehand, so that they leave as fast as the kernel takes them.
func frames(build func(p *rawPeer, i int) []byte) func(*rawPeer) func(uint64) {
	return func(p *rawPeer) func(uint64) {
		var built [1 << 13][]byte
		for i := range built {
			built[i] = build(p, i)
		}
		return func(i uint64) { p.send(built[i%uint64(len(built))]) }
	}
}

func malformedPacket(p *rawPeer, i int) []byte {
	header := &layers.BTH{Opcode: layers.SendOnly, PKey: 0xFFFF, DestQP: uint32(i + 2), PSN: uint32(i)}
	switch noise := gopacket.Payload(testenv.Noise(i, i%200)); i % 4 {
	case 0:
		return p.frame(layers.PortRoCEv2, noise)
	case 1:
		frame := p.frame(layers.PortRoCEv2, header, noise)
		frame[14+i/4%28] ^= 0x10 // the IP or the UDP header
		return frame
	case 2:
		header.PKey = 1
		fallthrough
	default:
		return p.frame(layers.PortRoCEv2, header, noise)
	}
}

// controlDatagram alternates noise with starts that are obeyed, towards a queue pair that never answers.
func controlDatagram(p *rawPeer, i int) []byte {
	payload := testenv.Noise(i, 40+i%8)
	if i%2 == 0 {
		payload = datagram.Datagram{
			QPValid: true, QP: datagram.QPInfo{RemoteQPN: 0x11, LocalQPN: bth.QPN(2 + i%1000)},
			TransferValid: true, Start: true, Transfer: datagram.Transfer{Length: uint32(i % 3 << 20)},
		}.Append(nil)
	}
	return p.frame(datagram.Port, gopacket.Payload(payload))
}

// connectionRequest asks the standing target, or a port with no listener, and never confirms.
func connectionRequest(p *rawPeer, i int) []byte {
	request := &mad.REQ{
		LocalID: uint32(i + 1), ServiceID: mad.TCP.Service(perftest.DefaultPort + uint16(i%2)), GUID: 1, QPN: uint32(i + 2),
		RemoteTimeout: 20, LocalTimeout: 20, MaxRetries: 15, PKey: 0xFFFF, MTU: mad.MTUCode(1024),
		LocalGID: p.from.IPv4, RemoteGID: p.to.IPv4, HopLimit: 64,
	}
	mad.IPHeader{Source: netip.AddrPortFrom(p.from.IPv4, uint16(i)), Destination: p.to.IPv4}.Put(request.Private[:])
	var message mad.Datagram
	message.Write(uint64(i), request)
	header := &layers.BTH{Opcode: layers.UD | layers.SendOnly, PKey: 0xFFFF, DestQP: layers.QPNManagement}
	header.DETH = layers.DETH{QKey: layers.QKeyManagement, SourceQP: layers.QPNManagement}
	return p.frame(layers.PortRoCEv2, header, gopacket.Payload(message[:]))
}

func idleConnections(p *rawPeer) func(uint64) {
	connect := func() error {
		for _, port := range []string{":18515", ":9791"} {
			conn, err := net.DialTimeout("tcp", p.to.IPv4.String()+port, testbed.Deadline)
			if err != nil {
				return err
			}
			p.t.Cleanup(func() { conn.Close() })
		}
		return nil
	}
	return func(uint64) { must(p.t, p.from.Do(connect)) }
}

var floods = map[string]flood{
	"malformed RoCE packets": {10_000, 2_000_000, frames(malformedPacket), func(s *api.Status) uint64 {
		c := &s.Counters
		return c.ICRCErrors + c.ShortPacket + c.BadIPHeader + c.BadUDPLength + c.WrongPKey + c.UnknownQP
	}},
	"control datagrams": {10_000, 2_000_000, frames(controlDatagram), func(s *api.Status) uint64 {
		return s.Control.Counters.Datagrams + s.Control.Counters.SocketOverflow
	}},
	"CM requests":          {10_000, 2_000_000, frames(connectionRequest), func(s *api.Status) uint64 { return s.CM.Counters.Received }},
	"idle TCP connections": {500, 4000, idleConnections, func(s *api.Status) uint64 { return s.Perftest.Counters.Connections }},
}

func TestAFloodLeavesTheDaemonAnsweringAndATransferIntact(t *testing.T) {
	for name, f := range floods {
		t.Run(name, func(t *testing.T) {
			_, hosts := testbed.NewSwitch(t, 3)
			daemon := hosts[0].StartDaemon("--backend", "xdp", "--perftest", "--metrics", hosts[0].IPv4.String()+":9791", "--qp-rate", "0.05")
			next, began := f.prepare(openRawPeer(t, hosts[2], hosts[0])), time.Now()
			memory, lines := processField(t, daemon.Process, "VmRSS"), strings.Count(daemon.Stderr(), "\n")
			receive := hosts[1].StartRoced("receive", hosts[0].IPv4.String(), "--interface", testbed.Interface, "--verify", "--size", "16MiB")
			daemon.Await("the transfer", func() bool { return daemon.Status().Counters.RxPackets > 0 })

			floodBegan, stop := time.Now(), watchStatus(t, daemon)
			var sent uint64
			for ; sent < f.most && (!receive.Exited() || sent < 2*f.least); sent++ {
				next(sent)
			}
			flooded := time.Since(floodBegan)
			contains(t, receive.Succeed(), "every byte matches")
			slowest, status := stop(), daemon.Status()
			grown := processField(t, daemon.Process, "VmHWM") - memory
			lines = strings.Count(daemon.Stderr(), "\n") - lines
			t.Logf("%d of %d arrived in %v; status took at most %v; %d KiB more memory; %d log lines in %v",
				f.arrived(&status), sent, flooded, slowest, grown, lines, time.Since(began))
			if f.arrived(&status) < f.least || grown > 64<<10 ||
				lines > logs.MaxLinesPerSecond*(1+int(math.Ceil(time.Since(began).Seconds()))) {
				t.Errorf("one of these is past its bound\n%+v", status)
			}

			// What the flood still holds keeps nobody out.
			hosts[1].StartRoced("perftest", "write_bw", hosts[0].IPv4.String(), "--interface", testbed.Interface, "-n", "5").Succeed()
			_, err := scrape(hosts[1], hosts[0].IPv4.String()+":9791")
			must(t, err)
		})
	}
}

// watchStatus asks for the status again and again, and fails the test if one is not answered. Stop returns the longest that it took.
func watchStatus(t *testing.T, daemon *testbed.Daemon) (stop func() time.Duration) {
	stopping, longest := make(chan struct{}), make(chan time.Duration, 1)
	go func() {
		var slowest time.Duration
		defer func() { longest <- slowest }()
		for {
			asked := time.Now()
			if err := admin.Call(t.Context(), daemon.Socket, api.StatusCall, nil, new(api.Status)); err != nil {
				if t.Context().Err() == nil { // or else the test has ended
					t.Error("the status:", err)
				}
				return
			}
			slowest = max(slowest, time.Since(asked))
			select {
			case <-stopping:
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}()
	return func() time.Duration { close(stopping); return <-longest }
}
