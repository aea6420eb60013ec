package afxdp

import (
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/testenv"
)

func TestTheSinkEndsOnlyRoCEForAClaimedAddress(t *testing.T) {
	testenv.NeedRoot(t)
	addresses, err := newAddressSet()
	check(t, err)
	defer addresses.Close()
	check(t, addresses.claim([]netip.Addr{ours4, ours6}))
	program, err := ebpf.NewProgram(sinkSpec(4791, addresses.FD()))
	check(t, err)
	defer program.Close()

	// The kernel's test run has the frame arrive on loopback, whose MAC address is zero.
	toUs := func(frame []byte) []byte { clear(frame[:6]); return frame }
	for name, c := range map[string]struct {
		frame []byte
		want  int32
	}{
		"IPv4":                 {toUs(frameTo(ours4, 0, 100)), tcDrop},
		"IPv6":                 {toUs(frameTo(ours6, 0, 100)), tcDrop},
		"another station":      {with(toUs(frameTo(ours4, 0, 100)), 5, 1), tcNext},
		"another address":      {toUs(frameTo(ours4.Next(), 0, 100)), tcNext},
		"another IPv6 address": {toUs(frameTo(ours6.Next(), 0, 100)), tcNext},
		"another port":         {with(toUs(frameTo(ours4, 0, 100)), 37, 0xb8), tcNext},
		"TCP":                  {with(toUs(frameTo(ours4, 0, 100)), 23, unix.IPPROTO_TCP), tcNext},
		"a fragment":           {with(toUs(frameTo(ours4, 0, 100)), 20, 0x20), tcNext},
		"a cut header":         {toUs(frameTo(ours6, 0, 0))[:55], tcNext},
	} {
		verdict, err := program.Run(&ebpf.RunOptions{Data: c.frame})
		if err != nil || int32(verdict) != c.want {
			t.Errorf("%s: verdict %d, %v; want %d", name, int32(verdict), err, c.want)
		}
	}
}
