package perftest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
)

var errOtherTest = errors.New("the target serves only ib_write_bw, ib_read_bw and ib_atomic_bw, one way and on RC: " +
	"run roced perftest for the others")

// PassiveSpan backs each queue pair of a client that does not say its message size.
const PassiveSpan = largestOfAllSizes

// Client is a standing server's account of one client.
type Client interface {
	// Reserve charges it for a buffer.
	Reserve(size uint64) error
	MarkActive()
	CheckGID(gid, local netip.Addr) error
	// ExpectRequests delivers its host's connection requests, until done.
	ExpectRequests() (requests <-chan *ibcm.Request, done func(), err error)
}

// Outcome is what a client reported.
type Outcome struct {
	Result
	Version fmt.Stringer
	QPs     int
}

// passiveEnd serves a one-way bandwidth test without knowing its flags: it only offers memory.
type passiveEnd struct {
	ctx     context.Context
	device  rdma.Device
	account Client
	local   netip.Addr
	scale   clock.Scale
	plan
	channel *channel

	pd     rdma.Domain
	cq     rdma.CQ
	pairs  []passiveQP
	undo   cleanup
	result Result
}

type passiveQP struct {
	qp           *rdma.QP
	ours, theirs keys
}

// ServeTCP is the passive end of one client's test. It leaves nothing on the device.
func ServeTCP(ctx context.Context, d rdma.Device, client Client, conn net.Conn, local netip.Addr) (Outcome, error) {
	e := &passiveEnd{ctx: ctx, device: d, account: client, scale: scaleOf(d), local: local, channel: newChannel(conn, false)}
	return e.finish(e.serve(false))
}

// scaleOf returns the time scale of a device in this process, which a standing server's is.
func scaleOf(d rdma.Device) clock.Scale {
	if own, ok := d.(interface{ TimeScale() clock.Scale }); ok {
		return own.TimeScale()
	}
	return 1
}

func (e *passiveEnd) finish(err error) (Outcome, error) {
	defer e.undo.run()
	return Outcome{e.result, e.peerVersion, len(e.pairs)}, e.explain(err)
}

func (e *passiveEnd) serve(overCM bool) error {
	e.channel.scale = e.scale
	if err := e.begin(overCM); err != nil {
		return err
	}
	first, err := e.readKeys()
	if err != nil {
		return err
	}
	if !overCM || first.qpn != 0 { // with -z only the messages go through the connection manager
		err = e.meetQPs(first)
	} else {
		err = e.acceptQPs()
		if err == nil {
			err = e.swapKeys(slices.Concat(e.pairs, e.pairs, e.pairs[:1])...)
		}
	}
	if err != nil {
		return err
	}
	return e.awaitReport()
}

// begin performs the opening, and takes the test from a client that names it.
func (e *passiveEnd) begin(overCM bool) (err error) {
	options := Options{Test: Test{Verb: Write}, Size: PassiveSpan, ExchangeOverCM: overCM}
	e.plan, err = greet(e.ctx, e.channel, options, e.device.MTU())
	if err != nil || e.peerVersion < negotiatingVersion {
		return err
	}
	theirs, size, err := readParameters(e.ctx, e.channel, e.peerVersion)
	if err != nil {
		return err
	}
	followed := e.plan
	if test := theirs.test(); test.Latency || theirs.Connection != RC || test.Verb != Write && !test.Verb.fetches() {
		err = fmt.Errorf("it runs %v on %v, and %w", test, theirs.Connection, errOtherTest)
	} else {
		followed.Test = test
		followed, err = followed.following(theirs)
	}
	if err == nil {
		e.plan = followed
	}
	// After a refusal our own parameters make the client name the difference too.
	return errors.Join(err, e.channel.write(negotiationStep, e.parameters().encode(size)))
}

// meetQPs makes a queue pair for each of the client's, and connects them. The client names each twice,
// so the first to come again ends the list.
func (e *passiveEnd) meetQPs(theirs keys) error {
	for len(e.pairs) == 0 || theirs.qpn != e.pairs[0].theirs.qpn {
		local, err := e.addressFor(theirs)
		if err == nil {
			err = e.addQP(local)
		}
		if err != nil {
			return err
		}
		pair := &e.pairs[len(e.pairs)-1]
		pair.theirs = theirs
		if err := e.writeKeys(pair.ours); err != nil {
			return err
		}
		if theirs, err = e.readKeys(); err != nil {
			return err
		}
	}
	for _, pair := range e.pairs {
		a := rdma.Defaults()
		a.Address = rdma.Address{Destination: pair.theirs.gid, Source: pair.ours.gid}
		a.Access, a.MTU = e.rights(), e.mtu
		a.RemoteQPN, a.SendPSN, a.ReceivePSN = pair.theirs.qpn, pair.ours.psn, pair.theirs.psn
		if err := pair.qp.Connect(e.ctx, a); err != nil {
			return fmt.Errorf("connect to its queue pair at %v: %w", pair.theirs.gid, err)
		}
	}
	if err := e.writeKeys(e.pairs[0].ours); err != nil {
		return err
	}
	return e.swapKeys(slices.Concat(e.pairs[1:], e.pairs[:1])...)
}

// awaitReport waits while the client sends, and takes its report.
func (e *passiveEnd) awaitReport() error {
	var seen uint64
	e.channel.progress = func() uint64 {
		if received, _ := e.packets(); received != seen {
			seen = received
			e.account.MarkActive()
		}
		return seen
	}
	if _, err := e.readKeys(); err != nil {
		return err
	}
	e.channel.progress = nil
	// Every other test has one more barrier before its first packet, and fails if that is not answered.
	if _, answered := e.packets(); answered == 0 {
		return fmt.Errorf("it sent no RC request before its next barrier, and %w", errOtherTest)
	}
	if err := e.writeKeys(e.pairs[0].ours); err != nil {
		return err
	}
	s := sequence{plan: e.plan, ctx: e.ctx, channel: e.channel}
	e.result = s.swapResults(Result{})
	if s.err != nil {
		return s.err
	}
	if err := e.swapKeys(e.pairs[0]); err != nil {
		return err
	}
	e.channel.linger()
	return nil
}

func (e *passiveEnd) readKeys() (keys, error) {
	codec := e.keysCodec()
	message, err := e.channel.read(e.ctx, "the keys", codec.size, codec.size)
	if err != nil {
		return keys{}, err
	}
	e.account.MarkActive()
	return codec.parse(message)
}

func (e *passiveEnd) writeKeys(ours keys) error {
	return e.channel.write("the keys", e.keysCodec().encode(ours))
}

func (e *passiveEnd) swapKeys(pairs ...passiveQP) error {
	for _, pair := range pairs {
		if _, err := e.readKeys(); err != nil {
			return err
		}
		if err := e.writeKeys(pair.ours); err != nil {
			return err
		}
	}
	return nil
}

// addressFor picks our GID. Old clients have TCP only over IPv4, whichever GID they use. A link-local one
// is a card's RoCEv1 default far more often than a choice.
func (e *passiveEnd) addressFor(theirs keys) (netip.Addr, error) {
	local := e.local
	if theirs.gid.Is6() && theirs.gid.IsGlobalUnicast() {
		if ipv6, err := (Options{IPv6: true}).localAddress(e.device.Port(), local); err == nil && ipv6.IsGlobalUnicast() {
			local = ipv6
		}
	}
	if theirs.gid.Is4() != local.Is4() {
		return local, fmt.Errorf("its GID %v and ours, %v, are of different families: give its perftest -x with the index of a RoCEv2 GID like ours",
			netip.AddrFrom16(theirs.gid.As16()), netip.AddrFrom16(local.As16()))
	}
	if err := theirs.reachableFrom(local); err != nil {
		return local, err
	}
	return local, e.account.CheckGID(theirs.gid, local)
}

// rights are those of the test's verb, if the client has named it.
func (e *passiveEnd) rights() mr.Access {
	if e.peerVersion < negotiatingVersion {
		return mr.RemoteWrite | mr.RemoteRead | mr.RemoteAtomic
	}
	return e.plan.rights()
}

// addQP makes a queue pair with a buffer and a key of its own. The kernel zeroes the buffer as it is used.
func (e *passiveEnd) addQP(local netip.Addr) (err error) {
	d, size := e.device, e.span()
	if err := e.account.Reserve(uint64(size)); err != nil {
		return err
	}
	if e.pd == nil {
		if e.pd, err = d.NewDomain(); err != nil {
			return err
		}
		if e.cq, err = d.CreateCQ(1); err != nil {
			return err
		}
		e.undo.add(e.pd.Close, e.cq.Close)
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("allocate a buffer of %d bytes: %w", size, err)
	}
	e.undo.add(func() error { return unix.Munmap(memory) })
	// Not at its own address, which would tell the client how the daemon's memory is laid out.
	region, err := e.pd.RegisterAt(memory, targetAddress, mr.LocalWrite|e.rights())
	if err != nil {
		return err
	}
	e.undo.add(region.Close)
	q, err := e.pd.CreateQP(rdma.QPConfig{SendCQ: e.cq})
	if err != nil {
		return err
	}
	e.undo.add(q.Close)
	e.pairs = append(e.pairs, passiveQP{qp: q, ours: keys{
		outstanding: MaxOutstanding, qpn: q.Number(), psn: d.RandomPSN(), rkey: region.Key, address: region.Addr, gid: local,
	}})
	return nil
}

const targetAddress = 1 << 32

func (e *passiveEnd) packets() (received, sent uint64) {
	for _, pair := range e.pairs {
		status, _ := pair.qp.Status() // a closed device has none
		received, sent = received+status.ReceivedPackets, sent+status.SentPackets
	}
	return received, sent
}

// explain replaces what the side channel saw with the cause, where that is known.
func (e *passiveEnd) explain(err error) error {
	if err == nil {
		return nil
	} else if e.ctx.Err() != nil {
		return context.Cause(e.ctx)
	}
	for _, pair := range e.pairs {
		if failure := pair.qp.Err(); errors.Is(failure, mr.ErrBounds) {
			return fmt.Errorf("%w (each queue pair has %d bytes, so -s cannot be more)", failure, e.span())
		} else if failure != nil {
			return failure
		}
	}
	if errors.Is(err, errPeerLeft) {
		return errors.New("it left before the end of its test")
	}
	return err
}
