package link_test

import (
	"net"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/roced/roced/internal/link/mode"
	"github.com/roced/roced/internal/netlab"
)

var inReceives = regexp.MustCompile(`(?m)^Ip: \d+ \d+ (\d+) `)

func TestTheHostIsSparedOnlyTheFramesOfClaimedAddresses(t *testing.T) {
	a, b := newLab(t, netlab.Wire{})
	core, logged := observer.New(zap.InfoLevel)
	from, to := packet.on(t, a), planned(zap.New(core), mode.Packet).on(t, b)
	if without := logged.FilterMessageSnippet("IP stack").All(); len(without) > 0 {
		t.Skip("this kernel takes no sink: ", without[0].ContextMap()["error"])
	}
	var other net.PacketConn
	must(t, b.Do(func() (err error) { other, err = net.ListenPacket("udp4", ":4790"); return err }))
	defer other.Close()
	received := func() (count int) {
		var table []byte
		must(t, b.Do(func() (err error) { table, err = os.ReadFile("/proc/thread-self/net/snmp"); return err }))
		count, err := strconv.Atoi(string(inReceives.FindSubmatch(table)[1]))
		must(t, err)
		return count
	}

	roce := datagram{payload: noise(64)}
	reachesIP := func() bool {
		before := received()
		queue(t, from, roce.frame(), 0, 0)
		queue(t, from, datagram{port: 4790, payload: noise(8)}.frame(), 0, 0) // follows it, and shows that it has been dealt with
		flush(t, from)
		must(t, other.SetReadDeadline(time.Now().Add(patience)))
		_, _, err := other.ReadFrom(make([]byte, 8))
		must(t, err)
		return received()-before > 1
	}
	if reachesIP() {
		t.Error("a frame for a claimed address reached the host's IP")
	}
	expect(t, to, roce.received())
	must(t, to.Claim([]netip.Addr{b6}))
	if !reachesIP() {
		t.Error("the host lost a frame for an address that was given up")
	}
	must(t, to.Claim([]netip.Addr{b4}))
	must(t, to.Close())
	if !reachesIP() {
		t.Error("the host lost a frame after the link had closed")
	}
}
