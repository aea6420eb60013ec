//go:build interop

package interop

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link/fault"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/test/testbed"
)

// forgedLength is eight packets.
const forgedLength = 8 * 1024

// forging is a pair with fault rules, in which rxe never times out: only an answer makes it repeat.
type forging struct {
	*pair
	injector *fault.Injector
}

func forge(t *testing.T, backend string, ipv6 bool, direction fault.Direction, rules ...fault.Rule) forging {
	n := testbed.New(t, testbed.Options{MTU: 1500})
	nic := n.A.OpenNIC(device.Config{Backend: backend, Offload: "off"}, regionSize)
	f := forging{connectNIC(t, n, nic, bth.RC, ipv6, "timeout=0"), fault.NewInjector(nic.Device)}
	for _, r := range rules {
		r.Direction, r.Probability = direction, 1
		_, err := f.injector.Add(r)
		must(t, err)
	}
	return f
}

func (f forging) expectOneHitEach() {
	f.t.Helper()
	rules, err := f.injector.List()
	must(f.t, err)
	for _, r := range rules {
		equal(f.t, fmt.Sprint("the hits of rule ", r.ID), r.Hits, 1)
	}
}

func at(relative bth.PSN, round uint32, action fault.Action, syndrome bth.Syndrome) fault.Rule {
	return fault.Rule{Action: action, RelativePSN: &relative, Round: round, Syndrome: syndrome}
}

func TestRxeWaitsOutForgedRNRNaks(t *testing.T) {
	rnr := bth.RNRNak(24)
	for _, backend := range []string{"xdp", "packet", "udp"} {
		for _, ipv6 := range []bool{false, true} {
			t.Run(fmt.Sprint(backend, "/ipv6=", ipv6), func(t *testing.T) {
				f := forge(t, backend, ipv6, fault.In, at(0, 1, fault.RNRNak, rnr), at(0, 2, fault.RNRNak, rnr))
				began := time.Now()
				f.serve(testbed.Send, forgedLength)
				if took := time.Since(began); took < 2*rnr.RNRWait() {
					t.Errorf("the SEND took %v, with two waits of %v", took, rnr.RNRWait())
				}
				f.expectOneHitEach()
				c := f.rxe.Close()
				equal(t, "rxe's RNR NAKs", c.ReceivedRNRNaks, 2)
				equal(t, "rxe's sequence NAKs", c.ReceivedSeqNaks, 0)
				equal(t, "rxe's bad ICRCs", c.ICRCErrors, 0)
			})
		}
	}
}

var fatalNaks = map[bth.Syndrome]queue.Status{
	bth.NakInvalidRequest: queue.RemoteInvalidRequest, bth.NakRemoteAccess: queue.RemoteAccessError,
	bth.NakRemoteOperational: queue.RemoteOperationError,
}

func TestRxeFailsOnAForgedFatalNak(t *testing.T) {
	for syndrome, status := range map[bth.Syndrome]int{bth.NakInvalidRequest: 9, bth.NakRemoteAccess: 10, bth.NakRemoteOperational: 11} {
		t.Run(syndrome.String(), func(t *testing.T) {
			f := forge(t, "packet", false, fault.In, at(8, 1, fault.Nak, syndrome))
			f.serve(testbed.Write, forgedLength)
			f.rxe.Post(testbed.Request{Operation: testbed.Write, Length: forgedLength, Address: f.nic.Region.Addr, RKey: f.nic.Region.Key})
			c, _ := f.rxe.Poll(testbed.Deadline)
			equal(t, "the status", c.Status, status)
		})
	}
}

func TestTsharkAndRxeReadForgedAnswers(t *testing.T) {
	f := forge(t, "packet", false, fault.In,
		at(3, 1, fault.Nak, bth.NakSequence), at(16, 1, fault.StaleAck, 0), at(17, 1, fault.CNP, 0), at(24, 1, fault.RNRNak, bth.RNRNak(5)))
	capture := f.B.Capture()
	for range 4 {
		f.serve(testbed.Write, forgedLength)
	}
	f.expectOneHitEach()
	lines := strings.Split(f.B.Run("tshark", "-r", capture.Save(), "-Y", "ip.src == "+f.A.IPv4.String(), "-T", "fields", "-E", "separator=,",
		"-e", "infiniband.bth.opcode", "-e", "infiniband.bth.destqp", "-e", "infiniband.bth.psn", "-e", "infiniband.aeth.syndrome"), "\n")
	answer := func(relative uint32, syndrome int) string {
		return fmt.Sprintf("17,0x%06x,%d,%d", f.rxe.QPN, uint32(bth.PSN(firstPSN).Add(relative)), syndrome)
	}
	for _, want := range []string{answer(3, 0x60), answer(24, 0x25), fmt.Sprintf("129,0x%06x,0,", f.rxe.QPN)} {
		if !slices.Contains(lines, want) {
			t.Errorf("tshark shows no %s among %q", want, lines)
		}
	}
	if second := slices.Index(lines, answer(15, 0x1F)); second < 0 || !slices.Contains(lines[second:], answer(7, 0x1F)) {
		t.Errorf("the first WRITE's ACK does not follow the second's in %q", lines)
	}
	c := f.rxe.Close()
	equal(t, "rxe's sequence NAKs", c.ReceivedSeqNaks, 1)
	equal(t, "rxe's bad ICRCs", c.ICRCErrors, 0)
}

func TestOurRequesterTakesAnswersForgedInRxesName(t *testing.T) {
	for _, backend := range []string{"xdp", "packet", "udp"} {
		for syndrome, status := range fatalNaks {
			t.Run(fmt.Sprint(backend, "/", syndrome), func(t *testing.T) {
				f := forge(t, backend, false, fault.Out,
					at(8, 1, fault.RNRNak, bth.RNRNak(5)), at(1, 1, fault.CNP, 0), at(16, 0, fault.Nak, syndrome))
				f.request(testbed.Write, forgedLength)
				f.request(testbed.Send, forgedLength)
				must(t, f.qp.PostSend(&queue.Send{Op: queue.OpWrite, RemoteAddr: f.rxe.Address, RKey: f.rxe.RKey}, f.thirds(0, 99)...))
				equal(t, "the status", f.nic.Next().Status, status)
				equal(t, "the CNPs taken", f.nic.Counters().CNPHandled, 1)
				f.expectOneHitEach()
			})
		}
	}
}
