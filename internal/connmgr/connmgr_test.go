package connmgr

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
	"github.com/roced/roced/internal/testenv"
)

const regionSize = 16 << 20

var ours, theirs = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// bench is a manager, and across a memory link the host that asks it for data.
type bench struct {
	*Manager
	t      *testing.T
	host   *device.Device
	domain rdma.Domain
	memory []byte
	region *rdma.Region
	starts uint64
}

func newBench(t *testing.T, config Config) *bench {
	open := func(l link.Link, address netip.Addr) *device.Device {
		port := route.Port{MAC: route.StaticMAC(address), MTU: 1500, Up: true, Addresses: []netip.Prefix{netip.PrefixFrom(address, 24)}}
		d := must(device.New(l, route.Static(port), device.Config{}))
		t.Cleanup(func() { d.Close() })
		return d
	}
	near, far := link.NewMemoryPair(1 << 20)
	return benchBetween(t, config, open(near, ours), open(far, theirs))
}

func benchBetween(t *testing.T, config Config, sender, host *device.Device) *bench {
	config.MaxMessage = 1 << 30
	b := &bench{Manager: New(sender, config, zap.NewNop()), t: t, host: host, memory: make([]byte, regionSize)}
	t.Cleanup(b.Close)
	b.domain = must(b.host.NewDomain())
	b.region = must(b.domain.Register(b.memory, mr.LocalWrite|mr.RemoteWrite))
	return b
}

// connect opens a queue pair on the host and tells the manager of it.
func (b *bench) connect(locQPN bth.QPN) *rdma.QP {
	q := must(b.domain.CreateQP(rdma.QPConfig{SendCQ: must(b.host.CreateCQ(1)), ReceiveDepth: 1}))
	a := rdma.Defaults()
	a.Address.Destination, a.RemoteQPN, a.ReceivePSN = ours, locQPN, 100
	must(0, q.Connect(b.t.Context(), a))
	b.Deliver(theirs, ours, datagram.Datagram{QPValid: true, QP: datagram.QPInfo{
		RemoteQPN: q.Number(), LocalQPN: locQPN, RemotePSN: 100, RKey: b.region.Key, BaseAddr: b.region.Addr,
	}}.Append(nil))
	return q
}

func (b *bench) start(transfer datagram.Transfer) (id uint64) {
	b.Deliver(theirs, ours, datagram.Datagram{TransferValid: true, Start: true, Transfer: transfer}.Append(nil))
	b.starts++
	return b.starts
}

func (b *bench) expect(id uint64, outcome Outcome, cause string) (ended Transfer) {
	b.t.Helper()
	testenv.Eventually(b.t, "the transfer's end", func() bool {
		for _, transfer := range b.Status().Transfers {
			if transfer.ID == id {
				ended = transfer
			}
		}
		return ended.ID == id && ended.Outcome != Running
	})
	if ended.Outcome != outcome || !strings.Contains(ended.Error, cause) {
		b.t.Fatalf("the transfer is %+v, want %s with %q", ended, outcome, cause)
	}
	return ended
}

func TestAStartContinuesThePSNUnlessQPInformationCame(t *testing.T) {
	b := newBench(t, Config{})
	b.connect(2)
	for _, want := range []bth.PSN{100, 103, 106} {
		if first := b.expect(b.start(datagram.Transfer{Length: 2049}), Complete, "").FirstPSN; first != want {
			t.Errorf("the first PSN is %d, want %d", first, want)
		}
	}
	b.connect(2)
	if first := b.expect(b.start(datagram.Transfer{Length: 1}), Complete, "").FirstPSN; first != 100 {
		t.Errorf("after new QP information the first PSN is %d", first)
	}
}

func TestAStalledQPHoldsUpNoOtherAndEndsAtTheLimit(t *testing.T) {
	b := newBench(t, Config{})
	b.stallLimit = time.Second
	b.connect(2)
	stalled := b.start(datagram.Transfer{Length: 1, WithImmediate: true})
	b.connect(3)
	b.expect(b.start(datagram.Transfer{Length: 1}), Complete, "")
	b.expect(stalled, Failed, "must post a receive")
	if first := b.Status().Transfers[0]; first.ID == stalled {
		t.Error("the second transfer waited for the first")
	}
}

func TestAQPNOfAnotherUserOfTheDeviceIsRefused(t *testing.T) {
	b := newBench(t, Config{})
	must(must(b.device.NewDomain()).CreateQP(rdma.QPConfig{Number: 2, SendCQ: must(b.device.CreateCQ(1))}))
	b.connect(2)
	b.start(datagram.Transfer{Length: 1})
	if s := b.Status(); s.Refused[policy.QPNTaken] != 1 || s.Counters.Starts != 0 {
		t.Errorf("the status is %+v", s)
	}
}

func TestTheStatusListsOnlyTheLatestTransfers(t *testing.T) {
	b := newBench(t, Config{})
	b.connect(2)
	for range MaxRecent + 1 {
		b.expect(b.start(datagram.Transfer{}), Complete, "")
	}
	if transfers := b.Status().Transfers; len(transfers) != MaxRecent || transfers[0].ID != 2 {
		t.Errorf("%d transfers, from %d", len(transfers), transfers[0].ID)
	}
}

func TestAFaultOfTheSourceFailsOneTransferAlone(t *testing.T) {
	path, content := filepath.Join(t.TempDir(), "source"), testenv.Noise(1, regionSize)
	b := newBench(t, Config{Source: path})
	q := b.connect(2)
	b.expect(b.start(datagram.Transfer{Length: 1}), Failed, "no such file")
	must(0, os.WriteFile(path, content, 0o600))
	b.expect(b.start(datagram.Transfer{Offset: 1, Length: regionSize}), Failed, "pass its end")

	changed := b.start(datagram.Transfer{Length: 5000, WithImmediate: true}) // held up by the missing receive
	testenv.Eventually(t, "the first packets", func() bool { return must(q.Status()).ReceivedBytes > 0 })
	content = append(testenv.Noise(2, regionSize), 0)
	must(0, os.WriteFile(path, content, 0o600))
	must(0, q.PostRecv(0))
	b.expect(changed, Failed, "changed during the transfer")

	b.expect(b.start(datagram.Transfer{Length: regionSize}), Complete, "")
	if must(q.Status()); !bytes.Equal(b.memory, content[:regionSize]) {
		t.Error("the region differs from the file")
	}
}

func TestSettingsThatCannotWorkAreNamed(t *testing.T) {
	allow := policy.Rules{Allow: []netip.Prefix{netip.PrefixFrom(theirs, 32)}}
	for want, config := range map[string]Config{
		"--max-message is 0":          {},
		"--max-message is 2147483649": {MaxMessage: 1<<31 + 1},
		"--source needs --allow":      {MaxMessage: 1, Source: "file"},
		"not a regular file":          {MaxMessage: 1, Source: t.TempDir(), Rules: allow},
	} {
		if setting, err := config.Check(); err == nil || !strings.HasPrefix(err.Error(), "--"+setting) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHistoryKnowsEveryAcknowledgedPSNAcrossTheWrap(t *testing.T) {
	var h history
	first := remoteQP{theirs, 2}
	h.of(first).add(bth.MaxPSN-4, 10)
	for psn, want := range map[bth.PSN]bool{bth.MaxPSN - 7: false, bth.MaxPSN - 6: true, 0: true, 4: true, 5: false} {
		if h.of(first).overlaps(psn, 3) != want {
			t.Errorf("three packets from %#x: overlap is not %v", psn, want)
		}
	}
	for i := range bth.QPN(MaxRemembered) {
		h.of(remoteQP{theirs, 3 + i})
	}
	if len(h) != MaxRemembered || h.of(first).count != 0 {
		t.Errorf("%d queue pairs are remembered", len(h))
	}
}
