package netlab_test

import (
	"encoding/binary"
	"net"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/roced/roced/internal/netlab"
	"github.com/roced/roced/internal/testenv"
)

// crossing is a path with a UDP socket at each end.
type crossing struct {
	*netlab.Switch
	t        *testing.T
	from, to *net.UDPConn
}

func newCrossing(t *testing.T, path netlab.Path) *crossing {
	t.Helper()
	a, b := newHost(t), newHost(t)
	between, err := netlab.ConnectThrough(
		netlab.End{Host: a, Name: "wire", Addresses: []string{"192.0.2.1/24"}},
		netlab.End{Host: b, Name: "wire", Addresses: []string{"192.0.2.2/24"}}, netlab.Wire{}, path)
	must(t, err)
	t.Cleanup(func() { must(t, between.Close()) })
	c, address := &crossing{Switch: between, t: t}, &net.UDPAddr{IP: net.IPv4(192, 0, 2, 2), Port: 7}
	must(t, b.Do(func() (err error) { c.to, err = net.ListenUDP("udp", address); return err }))
	t.Cleanup(func() { c.to.Close() })
	must(t, a.Do(func() (err error) { c.from, err = net.DialUDP("udp", nil, address); return err }))
	t.Cleanup(func() { c.from.Close() })
	must(t, c.to.SetReadDeadline(time.Now().Add(testenv.Deadline)))
	return c
}

// send sends datagrams that are numbered from zero.
func (c *crossing) send(count, size int) {
	c.t.Helper()
	datagram := make([]byte, size)
	for i := range count {
		binary.BigEndian.PutUint16(datagram, uint16(i))
		_, err := c.from.Write(datagram)
		must(c.t, err)
	}
}

func (c *crossing) receive(count int) (numbers []uint16) {
	c.t.Helper()
	for range count {
		var number [2]byte
		_, err := c.to.Read(number[:])
		must(c.t, err)
		numbers = append(numbers, binary.BigEndian.Uint16(number[:]))
	}
	return numbers
}

func delayed(t *testing.T, impairment netlab.Impairment) *crossing {
	t.Helper()
	testenv.NeedRoot(t)
	if _, err := os.Stat("/dev/net/tun"); err != nil {
		testenv.Lacks(t, "/dev/net/tun")
	}
	return newCrossing(t, netlab.Path{Impairment: impairment})
}

func TestABottleneckDropsWhatItCannotHold(t *testing.T) {
	testenv.NeedTools(t, "tc")
	c := newCrossing(t, netlab.Path{Bottleneck: netlab.Bottleneck{Megabits: 1, Buffer: 4 << 10}})
	c.send(1, 2)
	c.receive(1)
	testenv.Eventually(t, "an overflow", func() bool {
		c.send(100, 1000)
		drops, err := c.Overflows()
		must(t, err)
		return drops > 0
	})
}

func TestADelayLineDeliversEachFrameOnceAndNeverEarly(t *testing.T) {
	const count, least = 100, 20 * time.Millisecond
	for _, jitter := range []time.Duration{0, 50 * time.Millisecond} {
		c := delayed(t, netlab.Impairment{Delay: least + jitter, Jitter: jitter})
		began := time.Now()
		c.send(count, 2)
		numbers := c.receive(1)
		if took := time.Since(began); took < least {
			t.Errorf("jitter %v: a frame took %v", jitter, took)
		}
		numbers = append(numbers, c.receive(count-1)...)
		if jitter > 0 && slices.IsSorted(numbers) {
			t.Error("no frame overtook another")
		}
		if slices.Sort(numbers); len(slices.Compact(numbers)) != count {
			t.Errorf("jitter %v: a frame came twice", jitter)
		}
	}
}

func TestADelayLineLosesItsShare(t *testing.T) {
	c := delayed(t, netlab.Impairment{Loss: 0.5, Seed: 1})
	c.send(300, 2)
	if last := slices.Max(c.receive(100)); last < 160 || last > 240 {
		t.Errorf("the first 100 to arrive reach to number %d, want about 200", last)
	}
}
