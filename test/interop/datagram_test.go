//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

const (
	locQPN   = 0x12
	firstPSN = 0xFFFFFE
	guard    = 4096
	poison   = 0xA5
	largest  = 8 << 20
)

// counterPattern is written from the FPGA's description, apart from roced's own.
func counterPattern(length int) (b []byte) {
	for n := uint32(0); len(b) < length; n += 8 {
		b = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(b, n), ^n)
	}
	return b[:length]
}

// target is a Soft-RoCE region in host B that the daemon in host A has been told about.
type target struct {
	t *testing.T
	*testbed.Network
	daemon *testbed.Daemon
	rxe    *testbed.Endpoint
	starts uint64
}

func newTarget(t *testing.T, network testbed.Options, peerMTU int, flags ...string) *target {
	t.Helper()
	g := &target{t: t, Network: testbed.New(t, network)}
	g.daemon = g.A.StartDaemon(flags...)
	g.rxe = g.B.StartEndpoint(testbed.EndpointOptions{Size: largest + 2*guard})
	g.rxe.Connect(testbed.Peer{IP: g.A.IPv4, QPN: locQPN, ReceivePSN: firstPSN, MTU: peerMTU})
	g.inform(firstPSN, g.rxe.RKey)
	return g
}

func (g *target) trigger(format string, arguments ...any) {
	g.t.Helper()
	g.B.Run(testbed.Roced(g.t), append([]string{"trigger", g.A.IPv4.String()}, strings.Fields(fmt.Sprintf(format, arguments...))...)...)
}

func (g *target) inform(psn, key uint32) {
	g.t.Helper()
	g.trigger("--rem-qpn %d --loc-qpn %d --rem-psn %d --r-key %d --rem-base-addr %d", g.rxe.QPN, locQPN, psn, key, g.rxe.Address)
}

// start poisons the region, asks for a transfer to just after the first guard, and waits for its end.
func (g *target) start(length int, flags string) connmgr.Transfer {
	g.t.Helper()
	g.rxe.Put(0, bytes.Repeat([]byte{poison}, length+2*guard))
	g.trigger("--start --length %d --offset %d %s", length, guard, flags)
	g.starts++
	return g.daemon.AwaitTransfer(g.starts)
}

func (g *target) expectRegion(want []byte) {
	g.t.Helper()
	guards := bytes.Repeat([]byte{poison}, guard)
	testenv.SameBytes(g.t, "the region", g.rxe.Get(0, len(want)+2*guard), bytes.Join([][]byte{guards, want, guards}, nil))
}

func (g *target) write(length int) connmgr.Transfer {
	g.t.Helper()
	transfer := g.start(length, "")
	equal(g.t, "the outcome", string(transfer.Outcome)+transfer.Error, string(connmgr.Complete))
	g.expectRegion(counterPattern(length))
	return transfer
}

func TestADatagramWritesIntoSoftRoCE(t *testing.T) {
	for _, backend := range withUDP {
		for mtu, linkMTU := range linkMTUs {
			for _, loss := range []float64{0, 1} {
				t.Run(fmt.Sprintf("%s MTU %d loss %v%%", backend, mtu, loss), func(t *testing.T) {
					t.Parallel()
					g := newTarget(t, testbed.Options{MTU: linkMTU}, mtu, "--backend", backend)
					if loss > 0 {
						g.B.Lose(testbed.Arriving, loss)
						g.B.Lose(testbed.Leaving, loss)
					}
					var resent uint64
					for _, length := range []int{1, 3, 1025, 65536, largest} {
						resent += g.write(length).Retransmitted
					}
					status := g.daemon.Status()
					equal(t, "the backend and path MTU", fmt.Sprint(status.Backend, status.MTU), fmt.Sprint(backend, mtu))
					equal(t, "the ICRC errors", status.Counters.ICRCErrors+g.rxe.Close().ICRCErrors, 0)
					if loss > 0 && (resent == 0 || status.Counters.PacketSeqErr == 0) {
						t.Errorf("%d packets were sent again after %d NAKs", resent, status.Counters.PacketSeqErr)
					}
				})
			}
		}
	}
}

func TestACorruptedPacketRaisesTheICRCCounterOfEachSide(t *testing.T) {
	for _, backend := range withUDP {
		t.Run(backend, func(t *testing.T) {
			g := newTarget(t, testbed.Options{}, 1024, "--backend", backend)
			g.B.CorruptOne(testbed.Arriving, 7)
			g.B.CorruptOne(testbed.Leaving, 1)
			g.write(65536)
			equal(t, "roced's ICRC errors", g.daemon.Status().Counters.ICRCErrors, 1)
			equal(t, "rxe's ICRC errors", g.rxe.Close().ICRCErrors, 1)
		})
	}
}

func TestASplitTransferHasOnePatternAndOneImmediate(t *testing.T) {
	g := newTarget(t, testbed.Options{}, 1024, "--max-message", "3001")
	g.rxe.PostReceive(1, 0, 0)
	g.rxe.PostReceive(2, 0, 0)
	equal(t, "the outcome", g.start(1_000_000, "--immediate").Outcome, connmgr.Complete)
	g.expectRegion(counterPattern(1_000_000))
	c := g.rxe.Complete()
	equal(t, "the completion", fmt.Sprint(c.Opcode, c.Length, *c.Immediate), fmt.Sprint("recv_write_imm", 1_000_000%3001, 0xDEADBEEF))
	if c, again := g.rxe.Poll(0); again {
		t.Errorf("a second completion came: %+v", c)
	}
}

func TestASourceFileReachesSoftRoCEThroughARouter(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "source"), testenv.Noise(1, guard+largest)
	must(t, os.WriteFile(path, content, 0o600))
	g := newTarget(t, testbed.Options{Routed: true}, 1024, "--source", path, "--allow", "198.51.100.0/24")
	g.Router.Lose(testbed.Forwarded, 1)
	equal(t, "the outcome", g.start(largest, "").Outcome, connmgr.Complete)
	g.expectRegion(content[guard:])
}

func TestNewQPInformationRevivesAFailedQP(t *testing.T) {
	g := newTarget(t, testbed.Options{}, 1024)
	g.inform(firstPSN, g.rxe.RKey+1)
	for _, want := range []string{"remote access error", "needs new QP information"} {
		if transfer := g.start(100, ""); transfer.Outcome != connmgr.Failed || !strings.Contains(transfer.Error, want) {
			t.Fatalf("the transfer is %+v, want it failed with %q", transfer, want)
		}
		g.expectRegion(bytes.Repeat([]byte{poison}, 100))
	}
	g.rxe.Open(testbed.EndpointOptions{Size: largest})
	g.rxe.Connect(testbed.Peer{IP: g.A.IPv4, QPN: locQPN, ReceivePSN: 7})
	g.inform(7, g.rxe.RKey)
	g.write(5000)
}

func TestReloadedPSNsAreNeverAPlainSuccess(t *testing.T) {
	g := newTarget(t, testbed.Options{}, 1024, "--reload-psn")
	g.write(5000)
	equal(t, "the outcome", g.start(5000, "").Outcome, connmgr.PossiblyDuplicate)
	g.expectRegion(bytes.Repeat([]byte{poison}, 5000)) // the peer did take them for duplicates
	g.daemon.AwaitOutput("transfer possibly duplicate")
}

func TestAPeerWithAnotherPathMTUIsNamed(t *testing.T) {
	g := newTarget(t, testbed.Options{MTU: 4200}, 2048)
	if transfer := g.start(65536, ""); transfer.Outcome != connmgr.Failed || !strings.Contains(transfer.Error, "--mtu") {
		t.Errorf("the transfer is %+v", transfer)
	}
	newTarget(t, testbed.Options{MTU: 4200}, 2048, "--mtu", "2048").write(65536)
}
