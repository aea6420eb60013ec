package link_test

import (
	"fmt"
	"net"
	"net/netip"
	"runtime"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/google/gopacket/layers"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed/deaf"
)

var likelyCauses = map[deaf.Way]string{deaf.Passing: "past the XDP program", deaf.Misdirected: "reach no socket"}

func TestADeafLinkMovesToThePacketBackend(t *testing.T) {
	for way, cause := range likelyCauses {
		for _, d := range []datagram{{payload: noise(64)}, {to: b6, checksum: true, payload: noise(64)}} {
			t.Run(fmt.Sprint(way, " ", d.to.Is6()), func(t *testing.T) {
				t.Parallel()
				core, logged := observer.New(zap.WarnLevel)
				a, b := newLab(t, netlab.Wire{})
				from, to := packet.on(t, a), planned(zap.New(core), mode.Copy, mode.Packet).on(t, b)
				deaf.Plant(t, b, "wire", way)
				lost := uint64(0)
				testenv.Eventually(t, "a frame", func() bool {
					send(t, from, d.frame())
					lost++
					return to.Receive(make([]link.Frame, 1)) > 0
				})
				<-to.Info().Moved
				info, missed := to.Info(), to.Drops().RxMissed
				if info.Backend != "packet" || !strings.Contains(info.Reason, cause) || missed < 2 || missed > lost {
					t.Errorf("%d of %d were missed, and the link is %+v", missed, lost, info)
				}
				if lines := logged.All(); len(lines) != 1 || !strings.Contains(fmt.Sprint(lines[0].ContextMap()), cause) {
					t.Errorf("the log has %v", lines)
				}
				if wire, err := b.Netlink().LinkByName("wire"); err != nil || !wire.Attrs().Xdp.Attached {
					t.Errorf("the program was detached, which resets a real port (%v)", err)
				}
				d.mac = macA
				send(t, to, d.frame())
				expect(t, from, d.received())
			})
		}
	}
}

func TestADeafLinkThatMustStayCountsAndSaysWhy(t *testing.T) {
	for way, cause := range likelyCauses {
		core, logged := observer.New(zap.WarnLevel)
		a, b := newLab(t, netlab.Wire{})
		from, to := packet.on(t, a), planned(zap.New(core), mode.Copy).on(t, b)
		deaf.Plant(t, b, "wire", way)
		for sent := range uint64(4) {
			send(t, from, datagram{payload: noise(64)}.frame())
			testenv.Eventually(t, "the count", func() bool { return to.Drops().RxMissed == sent+1 })
		}
		lines := logged.All()
		if len(lines) != 1 || !strings.Contains(fmt.Sprint(lines[0].ContextMap()), cause) || to.Info().Backend != "xdp" {
			t.Errorf("%s: the link is %+v, and the log has %v", way, to.Info(), lines)
		}
	}
}

func TestWhatXDPRightlyPassesIsCountedAndMovesNothing(t *testing.T) {
	core, logged := observer.New(zap.WarnLevel)
	a, b := newLab(t, netlab.Wire{})
	from, to := packet.on(t, a), planned(zap.New(core), mode.Copy, mode.Packet).on(t, b)
	sendUDP := func(host *netlab.Host, address string, size int, options string) {
		must(t, host.Do(func() error {
			conn, err := net.Dial("udp", net.JoinHostPort(address, "4791"))
			if err != nil {
				return err
			}
			defer conn.Close()
			if raw, _ := conn.(*net.UDPConn).SyscallConn(); options != "" {
				must(t, raw.Control(func(fd uintptr) { must(t, unix.SetsockoptString(int(fd), unix.IPPROTO_IP, unix.IP_OPTIONS, options)) }))
			}
			_, err = conn.Write(noise(size))
			return err
		}))
	}
	sent := uint64(0)
	for _, oddity := range []func(){
		func() { sendUDP(a, b4.String(), 2000, "") }, // in fragments
		func() { sendUDP(a, b6.String(), 2000, "") },
		func() { sendUDP(a, b4.String(), 64, "\x01\x01\x01\x00") },
		func() { sendUDP(b, b4.String(), 64, "") }, // from the host itself
		func() {
			send(t, from, datagram{to: netip.MustParseAddr("192.0.2.255"), mac: layers.EthernetBroadcast, payload: noise(64)}.frame())
		},
	} {
		for range 3 {
			oddity()
			sent++
			testenv.Eventually(t, "the count", func() bool { return to.Drops().RxMissed == sent })
		}
	}
	d := datagram{payload: noise(64)}
	send(t, from, d.frame())
	expect(t, to, d.received())
	if to.Info().Backend != "xdp" || logged.Len() > 0 {
		t.Errorf("the link is %+v, and the log has %v", to.Info(), logged.All())
	}
}

// With XPS each CPU has its own queue. Both are slow, so that a frame in the emptier one would overtake.
func TestFramesKeepTheirOrderWhenTheSenderChangesCPU(t *testing.T) {
	if runtime.NumCPU() < 2 {
		t.Skip("this test needs two CPUs")
	}
	a, b := newLab(t, netlab.Wire{Queues: 2})
	must(t, a.ShapeQueuesByCPU("wire", "20mbit"))
	must(t, b.ReceiveInOrder("wire"))
	from, to := packet.on(t, a), packet.on(t, b)
	var want []link.Frame
	var before, during, after unix.CPUSet
	must(t, a.Do(func() error {
		must(t, unix.SchedGetaffinity(0, &before))
		for id := range uint16(200) {
			want = append(want, datagram{id: id, payload: noise(1000)}.received())
			send(t, from, want[id].Data)
			must(t, unix.SchedGetaffinity(0, &during))
			if id%10 == 9 {
				hop(t, during)
			}
		}
		expect(t, to, want...)
		from.Wait(clock.Now().Add(time.Millisecond))
		return unix.SchedGetaffinity(0, &after)
	}))
	if after != before {
		t.Errorf("the thread may run on %d CPUs of its %d", after.Count(), before.Count())
	}
}

// hop does what the scheduler may: it moves the thread to another CPU, if that is allowed.
func hop(t *testing.T, allowed unix.CPUSet) {
	var cpu uint32
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&cpu)), 0, 0)
	if others := allowed; others.Count() > 1 {
		others.Clear(int(cpu))
		must(t, unix.SchedSetaffinity(0, &others))
		must(t, unix.SchedSetaffinity(0, &allowed))
	}
}
