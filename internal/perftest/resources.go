package perftest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/pattern"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// qKey is the one that perftest uses on UD.
const qKey = 0x11111111

// resources are this end's queue pairs and their buffer: a source for each, then a target for each.
type resources struct {
	plan
	device    rdma.Device
	pd        rdma.Domain
	memory    []byte
	region    *rdma.Region
	sendCQ    rdma.CQ
	receiveCQ rdma.CQ
	pairs     []queuePair
	ours      []keys
	undo      cleanup
	// With -R, connector makes conns, one for each queue pair.
	connector *connector
	conns     []*ibcm.Conn

	completions [64]queue.Completion
}

// queuePair is a QP and its part of the buffer.
type queuePair struct {
	qp             *rdma.QP
	source, target int        // offsets in the buffer
	request        queue.Send // all but the ID and the flags, for the first slot at the peer
}

func openResources(d rdma.Device, p plan, local netip.Addr) (*resources, error) {
	pd, err := d.NewDomain()
	if err != nil {
		return nil, err
	}
	e := &resources{plan: p, device: d, pd: pd, undo: cleanup{pd.Close}}
	err = e.openBuffer()
	if err == nil {
		err = e.openQueues(local)
	}
	if err != nil {
		e.undo.run()
		return nil, err
	}
	return e, nil
}

func (e *resources) openBuffer() (err error) {
	size := 2*e.qps()*e.span() + rdma.GRHSize
	mapped, err := e.device.Map(size)
	if err != nil {
		return fmt.Errorf("allocate the buffer: %w (lower -s or -q)", err)
	}
	e.memory = mapped.Bytes
	e.undo.add(mapped.Close)
	// Every page is touched now, since an untouched one reads from the cache as the shared zero page.
	if e.Test == (Test{Write, true}) {
		clear(e.memory) // the ends poll for a count from 1
	} else {
		pattern.Width(64).Fill(e.memory, 0)
	}
	e.region, err = e.pd.Register(e.memory, mr.LocalWrite|e.rights())
	if err == nil {
		e.undo.add(e.region.Close)
	}
	return err
}

func (e *resources) openQueues(local netip.Addr) (err error) {
	config := rdma.QPConfig{Transport: e.Connection.transport()}
	if e.sends() {
		config.SendDepth = e.txDepth()
	}
	if e.receives() {
		config.ReceiveDepth = e.rxDepth()
	}
	if e.sendCQ, err = e.openCQ(config.SendDepth); err != nil {
		return err
	}
	if e.receiveCQ, err = e.openCQ(config.ReceiveDepth); err != nil {
		return err
	}
	config.SendCQ, config.ReceiveCQ = e.sendCQ, e.receiveCQ
	for i := range e.qps() {
		pair := queuePair{source: i * e.span(), target: (e.qps() + i) * e.span()}
		if pair.qp, err = e.pd.CreateQP(config); err != nil {
			return err
		}
		e.pairs = append(e.pairs, pair)
		e.undo.add(pair.qp.Close)
		e.ours = append(e.ours, keys{
			outstanding: e.outstanding(), qpn: pair.qp.Number(), psn: e.device.RandomPSN(),
			rkey: e.region.Key, address: e.region.Addr + uint64(pair.target), gid: local,
		})
	}
	return nil
}

func (e *resources) openCQ(depthOfEach int) (rdma.CQ, error) {
	cq, err := e.device.CreateCQ(max(1, depthOfEach*e.qps()))
	if err == nil {
		e.undo.add(cq.Close)
	}
	return cq, err
}

func (e *resources) keys() []keys { return e.ours }

func (e *resources) connect(ctx context.Context, peer []keys) error {
	for i := range e.pairs {
		pair := &e.pairs[i]
		pair.request.Op, pair.request.RemoteAddr, pair.request.RKey = e.operation(), peer[i].address, peer[i].rkey
		if pair.request.Op == queue.OpFetchAdd {
			pair.request.SwapOrAdd = 1
		}
		if !e.RDMACM {
			if err := e.connectQP(ctx, i, peer[i]); err != nil {
				return fmt.Errorf("connect to the peer's queue pair at %v: %w", peer[i].gid, err)
			}
		}
		for range e.rxDepth() * int(flag(e.receives())) {
			if err := e.postReceive(i); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *resources) connectQP(ctx context.Context, i int, peer keys) error {
	pair, ours := &e.pairs[i], e.ours[i]
	a := rdma.Defaults()
	a.Address = rdma.Address{Destination: peer.gid, Source: ours.gid}
	a.Address.TrafficClass, a.Address.HopLimit, a.Retry = e.TrafficClass, e.HopLimit, e.retries()
	if len(e.FlowLabels) > 0 {
		a.Address.FlowLabel = e.FlowLabels[i%len(e.FlowLabels)]
	}
	a.Access, a.QKey, a.MTU, a.Timeout = e.rights(), qKey, e.mtu, e.AckTimeout
	a.RemoteQPN, a.SendPSN, a.ReceivePSN = peer.qpn, ours.psn, peer.psn
	a.MaxRdAtomic = uint8(min(peer.outstanding, ours.outstanding))
	if e.Connection == UD {
		if err := e.addressQP(ctx, pair, a.Address, peer.qpn, qKey); err != nil {
			return err
		}
	}
	return pair.qp.Connect(ctx, a)
}

// addressQP says where a UD queue pair's messages go.
func (e *resources) addressQP(ctx context.Context, pair *queuePair, address rdma.Address, qpn bth.QPN, key uint32) error {
	handle, err := e.pd.CreateAddressHandle(ctx, address)
	if err != nil {
		return err
	}
	e.undo.add(handle.Close)
	pair.request.AddressHandle, pair.request.RemoteQPN, pair.request.QKey = handle.Number, uint32(qpn), key
	return nil
}

func (e *resources) operation() queue.Op {
	if e.Test.Verb == Atomic && e.CompareSwap {
		return queue.OpCompareSwap
	}
	if e.Immediate {
		return map[Verb]queue.Op{Send: queue.OpSendImm, Write: queue.OpWriteImm}[e.Test.Verb]
	}
	return map[Verb]queue.Op{Send: queue.OpSend, Write: queue.OpWrite, Read: queue.OpRead, Atomic: queue.OpFetchAdd}[e.Test.Verb]
}

// post sends one message from an offset in the queue pair's source to the same offset in the peer's target.
func (e *resources) post(i, offset, size int, flags queue.SendFlags) error {
	pair := &e.pairs[i]
	request := pair.request
	request.ID, request.Flags = uint64(i), flags
	request.RemoteAddr += uint64(offset)
	return pair.qp.PostSend(&request, e.region.Segment(pair.source+offset, size))
}

func (e *resources) postReceive(i int) error {
	size := e.largest() + rdma.GRHSize*int(flag(e.Connection == UD))
	return e.pairs[i].qp.PostRecv(uint64(i), e.region.Segment(e.pairs[i].target, size))
}

// completionError is a completion that was no success.
type completionError struct {
	index  int
	status queue.Status
}

func (f completionError) Error() string { return f.status.String() }

// poll returns up to most completions, which are valid until the next call.
func (e *resources) poll(cq rdma.CQ, most uint64) ([]queue.Completion, error) {
	completions := e.completions[:cq.Poll(e.completions[:min(most, uint64(len(e.completions)))])]
	for i := range completions {
		if c := &completions[i]; c.Status != queue.Success {
			return nil, completionError{int(c.ID), c.Status}
		}
	}
	return completions, nil
}

// takeReceives returns how many messages have arrived, up to most, and replaces their buffers.
func (e *resources) takeReceives(most uint64) (taken uint64, err error) {
	for {
		completions, err := e.poll(e.receiveCQ, most-taken)
		if len(completions) == 0 {
			return taken, err
		}
		for i := range completions {
			if err := e.postReceive(int(completions[i].ID)); err != nil {
				return taken, err
			}
		}
		taken += uint64(len(completions))
	}
}

// explain adds the queue pair's own reason to a failed completion.
func (e *resources) explain(err error) error {
	var failure completionError
	if !errors.As(err, &failure) {
		return err
	}
	if cause := e.pairs[failure.index].qp.Err(); cause != nil {
		err = cause
	}
	if failure.status == queue.RetryExceeded {
		return fmt.Errorf("a request failed: %w (check that UDP port 4791 gets through at path MTU %d, and the peer's -x)", err, e.mtu)
	}
	return fmt.Errorf("a request failed: %w (%s)", err, sameFlags)
}

// progress leaves NAKs and duplicates out, since they can go on for ever.
func (e *resources) progress() uint64 {
	status, _ := e.device.Status() // a closed device makes none
	sum := status.Counters.RxAtomicRequests
	for _, q := range status.QPs {
		sum += q.ReceivedBytes + q.SentBytes + q.AckedPackets
	}
	return sum
}
