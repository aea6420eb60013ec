package perftest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
)

var errOtherTest = errors.New("the target serves only ib_write_bw, ib_read_bw and ib_atomic_bw, one way and on RC: " +
	"run roced perftest for the others")

// visit is one client's test on a Target.
type visit struct {
	*seat
	plan
	channel *channel
	codec   keysCodec
	overCM  bool

	pd     rdma.Domain
	cq     rdma.CQ
	lanes  []targetLane
	undo   cleanup
	result Result
}

type targetLane struct {
	qp           *rdma.QP
	ours, theirs keys
}

func (v *visit) serveTCP() error {
	v.codec = textKeys
	if err := v.begin(); err != nil {
		return err
	}
	first, err := v.hear()
	if err == nil {
		err = v.meetLanes(first)
	}
	if err != nil {
		return err
	}
	return v.attend()
}

// begin performs the opening, and takes the test from a client that names it.
func (v *visit) begin() (err error) {
	options := Options{Test: Test{Verb: Write}, Size: TargetSpan, ExchangeOverCM: v.overCM}
	if v.plan, err = greet(v.ctx, v.channel, options, v.target.device.MTU()); err != nil || v.peerVersion < negotiatingVersion {
		return err
	}
	record, err := v.channel.read(v.ctx, negotiationStep, shortNegotiationSize, negotiationSize)
	if err != nil {
		return err
	}
	theirs, err := parseParameters(record, v.peerVersion)
	if err != nil {
		return err
	}
	followed := v.plan
	if test := theirs.test(); test.Latency || theirs.Connection != RC || test.Verb != Write && !test.Verb.fetches() {
		err = fmt.Errorf("it runs %v on %v, and %w", test, theirs.Connection, errOtherTest)
	} else {
		followed.Test = test
		followed, err = followed.following(theirs)
	}
	if err == nil {
		v.plan = followed
	}
	// After a refusal our own parameters make the client name the difference too.
	return errors.Join(err, v.channel.write(negotiationStep, v.parameters().encode(len(record))))
}

// meetLanes makes a queue pair for each of the client's, and connects them. The client names each twice,
// so the first to come again ends the list.
func (v *visit) meetLanes(theirs keys) error {
	for len(v.lanes) == 0 || theirs.qpn != v.lanes[0].theirs.qpn {
		local, err := v.addressFor(theirs)
		if err == nil {
			err = v.addLane(local)
		}
		if err != nil {
			return err
		}
		l := &v.lanes[len(v.lanes)-1]
		l.theirs = theirs
		if err := v.tell(l.ours); err != nil {
			return err
		}
		if theirs, err = v.hear(); err != nil {
			return err
		}
	}
	for i := range v.lanes {
		if err := v.connect(&v.lanes[i]); err != nil {
			return err
		}
	}
	if err := v.tell(v.lanes[0].ours); err != nil {
		return err
	}
	return v.swapKeys(slices.Concat(v.lanes[1:], v.lanes[:1])...)
}

// attend waits while the client sends, and takes its report.
func (v *visit) attend() error {
	var seen uint64
	v.channel.progress = func() uint64 {
		if received, _ := v.packets(); received != seen {
			seen = received
			v.touch()
		}
		return seen
	}
	if _, err := v.hear(); err != nil {
		return err
	}
	v.channel.progress = nil
	// Every other test has one more barrier before its first packet, and fails if that is not answered.
	if _, answered := v.packets(); answered == 0 {
		return fmt.Errorf("it sent no RC request before its next barrier, and %w", errOtherTest)
	}
	if err := v.tell(v.lanes[0].ours); err != nil {
		return err
	}
	var words resultWords
	for i := range words {
		theirs, err := v.channel.swap(v.ctx, "the results", words[i][:])
		if err != nil {
			return err
		}
		copy(words[i][:], theirs)
	}
	v.result = words.result()
	if err := v.swapKeys(v.lanes[0]); err != nil {
		return err
	}
	v.channel.linger()
	return nil
}

func (v *visit) hear() (keys, error) {
	message, err := v.channel.read(v.ctx, "the keys", v.codec.size, v.codec.size)
	if err != nil {
		return keys{}, err
	}
	v.touch()
	return v.codec.parse(message)
}

func (v *visit) tell(ours keys) error { return v.channel.write("the keys", v.codec.encode(ours)) }

func (v *visit) swapKeys(lanes ...targetLane) error {
	for _, l := range lanes {
		if _, err := v.hear(); err != nil {
			return err
		}
		if err := v.tell(l.ours); err != nil {
			return err
		}
	}
	return nil
}

// addressFor picks our GID. Old clients have TCP only over IPv4, whichever GID they use. A link-local one
// is a card's RoCEv1 default far more often than a choice.
func (v *visit) addressFor(theirs keys) (netip.Addr, error) {
	local := v.local
	if theirs.gid.Is6() && theirs.gid.IsGlobalUnicast() {
		if ipv6, err := (Options{IPv6: true}).localAddress(v.target.device.Port(), local); err == nil && ipv6.IsGlobalUnicast() {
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
	if !v.mayReach(theirs.gid, local) {
		return local, fmt.Errorf("its GID is %v, and %w", theirs.gid, errNotAllowed)
	}
	return local, nil
}

// rights are those of the test's verb, if the client has named it.
func (v *visit) rights() mr.Access {
	if v.peerVersion < negotiatingVersion {
		return mr.RemoteWrite | mr.RemoteRead | mr.RemoteAtomic
	}
	return (&endpoint{plan: v.plan}).rights()
}

// addLane makes a queue pair with a buffer and a key of its own. The kernel zeroes the buffer as it is used.
func (v *visit) addLane(local netip.Addr) (err error) {
	d, size := v.target.device, v.span()
	if err := v.reserve(uint64(max(size, MinTargetCharge))); err != nil {
		return err
	}
	if v.pd == nil {
		if v.pd, err = d.NewDomain(); err != nil {
			return err
		}
		if v.cq, err = d.CreateCQ(1); err != nil {
			return err
		}
		v.undo.add(v.pd.Close, v.cq.Close)
	}
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return fmt.Errorf("allocate a buffer of %d bytes: %w", size, err)
	}
	v.undo.add(func() error { return unix.Munmap(memory) })
	// Not at its own address, which would tell the client how the daemon's memory is laid out.
	region, err := v.pd.RegisterAt(memory, targetAddress, mr.LocalWrite|v.rights())
	if err != nil {
		return err
	}
	v.undo.add(region.Close)
	q, err := v.pd.CreateQP(rdma.QPConfig{SendCQ: v.cq})
	if err != nil {
		return err
	}
	v.undo.add(q.Close)
	v.lanes = append(v.lanes, targetLane{qp: q, ours: keys{
		outstanding: MaxOutstanding, qpn: q.Number(), psn: d.RandomPSN(), rkey: region.Key, address: region.Addr, gid: local,
	}})
	return nil
}

const targetAddress = 1 << 32

func (v *visit) connect(l *targetLane) error {
	a := rdma.Defaults()
	a.Address = rdma.Address{Destination: l.theirs.gid, Source: l.ours.gid}
	a.Access, a.MTU = v.rights(), v.mtu
	a.RemoteQPN, a.SendPSN, a.ReceivePSN = l.theirs.qpn, l.ours.psn, l.theirs.psn
	if err := l.qp.Connect(v.ctx, a); err != nil {
		return fmt.Errorf("connect to its queue pair at %v: %w", l.theirs.gid, err)
	}
	return nil
}

func (v *visit) packets() (received, sent uint64) {
	for _, l := range v.lanes {
		status, _ := l.qp.Status() // a closed device has none
		received, sent = received+status.ReceivedPackets, sent+status.SentPackets
	}
	return received, sent
}

// explain replaces what the side channel saw with the cause, where that is known.
func (v *visit) explain(err error) error {
	if err == nil {
		return nil
	} else if v.ctx.Err() != nil {
		return context.Cause(v.ctx)
	}
	for _, l := range v.lanes {
		if failure := l.qp.Err(); errors.Is(failure, mr.ErrBounds) {
			return fmt.Errorf("%w (each queue pair has %d bytes, so -s cannot be more)", failure, v.span())
		} else if failure != nil {
			return failure
		}
	}
	if errors.Is(err, errPeerLeft) {
		return errors.New("it left before the end of its test")
	}
	return err
}
