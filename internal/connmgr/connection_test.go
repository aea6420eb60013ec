package connmgr

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"testing"
	"time"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
)

func (b *bench) request(request datagram.Request, local datagram.Endpoint, qpn bth.QPN) datagram.Datagram64 {
	d := datagram.Datagram64{QPValid: true, Request: request, Local: local, Remote: datagram.Endpoint{QPN: qpn}, ListenPort: 17186}
	return b.Exchange(netip.AddrPortFrom(theirs, 40000), ours, d.Append(nil)).Datagram
}

// open connects a queue pair of the host to one of the pool, whose number it returns.
func (b *bench) open() bth.QPN {
	q := must(b.domain.CreateQP(rdma.QPConfig{SendCQ: must(b.host.CreateCQ(1)), ReceiveDepth: 1}))
	qpn := b.request(datagram.RequestOpen, datagram.Endpoint{QPN: q.Number(), PSN: 100, RKey: b.region.Key, BaseAddr: b.region.Addr}, 0).Local.QPN
	a := rdma.Defaults()
	a.Address.Destination, a.RemoteQPN, a.ReceivePSN = ours, qpn, 100
	must(0, q.Connect(b.t.Context(), a))
	return qpn
}

func (b *bench) start64(qpn bth.QPN, m datagram.Messages) (id uint64) {
	b.Deliver(theirs, ours, datagram.Datagram64{TransferValid: true, Start: true, Remote: datagram.Endpoint{QPN: qpn}, Messages: m}.Append(nil))
	return b.Status().Counters.Starts
}

func words(first, count uint32) (b []byte) {
	for i := range count {
		b = binary.LittleEndian.AppendUint32(b, first+i)
	}
	return b
}

func TestWordsAndPSNsContinueAcrossStartsUntilAnOpen(t *testing.T) {
	b := newBench(t, Config{Format: Format64, PoolSize: 1})
	for range 2 {
		qpn := b.open()
		for i := range uint32(2) {
			ended := b.expect(b.start64(qpn, datagram.Messages{Write: true, Length: 2048 + 3*i, Count: 1000}), Complete, "")
			if ended.FirstPSN != bth.PSN(100+2000*i) || ended.Bytes != ended.Total() {
				t.Errorf("start %d: %+v", i, ended)
			}
			must(b.host.Status())
			// Message 992 is the last to go to the base.
			testenv.SameBytes(t, "the region", b.memory[:8*2048], words((1000*i+992)*512, 8*512))
		}
		b.request(datagram.RequestClose, datagram.Endpoint{}, qpn)
	}
	if !bytes.Equal(b.memory[datagram.AddressWrap:][:4096], make([]byte, 4096)) {
		t.Error("a message went past the wrap")
	}
}

func TestABusyQPIgnoresAStartAndACloseCancels(t *testing.T) {
	b := newBench(t, Config{Format: Format64})
	qpn := b.open()
	slow := datagram.Messages{Write: true, Length: 4, Count: 100, Gap: 1<<32 - 1}
	id := b.start64(qpn, slow)
	b.start64(qpn, slow)
	b.request(datagram.RequestClose, datagram.Endpoint{}, qpn)
	b.expect(id, Cancelled, "its QP was closed")
	if s := b.Status(); s.Refused[policy.QPBusy] != 1 || s.Counters.Starts != 1 || s.OpenQPs != 0 || s.Counters.Closed != 1 {
		t.Errorf("the status is %+v", s)
	}
}

func TestOddStartsEndWithTheirCause(t *testing.T) {
	b := newBench(t, Config{Format: Format64})
	b.stallLimit = time.Second
	qpn := b.open()
	b.expect(b.start64(qpn, datagram.Messages{Length: 4}), Complete, "")
	b.expect(b.start64(qpn, datagram.Messages{Write: true, Count: 3}), Complete, "")
	b.expect(b.start64(qpn, datagram.Messages{Write: true, Length: regionSize + 4, Count: 1}), Failed, "check that r_key")
	b.expect(b.start64(qpn, datagram.Messages{Write: true, Length: 4, Count: 1}), Failed, "close it and open another")
	b.expect(b.start64(b.open(), datagram.Messages{Length: 1<<31 + 4, Count: 1}), Failed, "at most 2 GiB")
	b.expect(b.start64(b.open(), datagram.Messages{Length: 4, Count: 1}), Failed, "must post a receive")
}

func TestTheFormatsShareTheDevice(t *testing.T) {
	b := newBench(t, Config{Format: FormatBoth})
	b.connect(datagram.FirstQPN)
	b.expect(b.start(datagram.Transfer{Length: 1}), Complete, "")
	if qpn := b.open(); qpn != datagram.FirstQPN+1 {
		t.Errorf("the open took QP %d", qpn)
	}
	for format, refusal := range map[Format]policy.Refusal{Format44: policy.NewerFormat, Format64: policy.OlderFormat} {
		b.Reconfigure(Config{Format: format})
		b.Deliver(theirs, ours, make([]byte, datagram.Size))
		b.Deliver(theirs, ours, make([]byte, datagram.Size64))
		if n := b.Status().Refused[refusal]; n != 1 {
			t.Errorf("format %s: %s is %d", format, refusal, n)
		}
	}
}
