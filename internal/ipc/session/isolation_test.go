package session

import (
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

func TestAnothersObjectsCannotBeNamed(t *testing.T) {
	v := newService(t)
	victim := newUser(t, v, owner)
	srq, handle := must(victim.pd.CreateSRQ(1, 1)), must(victim.pd.CreateAddressHandle(t.Context(), localhost))
	other := newUser(t, v, owner)
	var domain protocol.Object
	check(other.Call(protocol.CallNewDomain, nil, &domain))
	qpn, cq, own := uint32(victim.a.Number()), victim.cq.Number(), other.cq.Number()
	for _, c := range []struct {
		call    protocol.Call
		request any
	}{
		{protocol.CallClose, protocol.Object{Kind: protocol.KindQP, Number: qpn}},
		{protocol.CallClose, protocol.Object{Kind: protocol.KindCQ, Number: cq}},
		{protocol.CallClose, protocol.Object{Kind: protocol.KindSRQ, Number: srq.Number()}},
		{protocol.CallClose, protocol.Object{Kind: protocol.KindHandle, Number: handle.Number}},
		{protocol.CallModifyQP, protocol.ModifyQP{Number: qpn, Mask: uint32(rdma.SetState)}},
		{protocol.CallQueryQP, protocol.Object{Number: qpn}},
		{protocol.CallQPStatus, protocol.Object{Number: qpn}},
		{protocol.CallSetRateLimit, protocol.Setting{Number: qpn, Value: 1000}},
		{protocol.CallResizeCQ, protocol.Setting{Number: cq, Value: 1}},
		{protocol.CallModerateCQ, protocol.Moderation{Number: cq}},
		{protocol.CallSetSRQLimit, protocol.Setting{Number: srq.Number()}},
		{protocol.CallCreateQP, protocol.CreateQP{Domain: domain.Number, SendCQ: own, ReceiveCQ: cq}},
		{protocol.CallCreateQP, protocol.CreateQP{Domain: domain.Number, SendCQ: own, ReceiveCQ: own, SRQ: srq.Number()}},
	} {
		wantErrno(t, c, other.Call(c.call, c.request, nil), unix.EINVAL)
	}
	listed := must(other.Status()).QPs
	if len(listed) != 2 || slices.ContainsFunc(listed, func(q rdma.QPStatus) bool { return uint32(q.QPN) == qpn }) {
		t.Errorf("the other client sees %+v", listed)
	}
	victim.works(t)
}

func TestAnothersKeysAreUseless(t *testing.T) {
	v := newService(t)
	victim, other := newUser(t, v, owner), newUser(t, v, stranger)
	victim.memory[0], other.memory[0] = 1, 2
	theirs, ours := victim.region, other.region
	window := must(other.pd.Allocate(mr.Window2))
	for _, c := range []struct {
		request queue.Send
		segment queue.Segment
		want    queue.Status
	}{
		{queue.Send{Op: queue.OpWrite, RemoteAddr: theirs.Addr, RKey: theirs.Key}, ours.Segment(0, 1), queue.RemoteAccessError},
		{queue.Send{Op: queue.OpRead, RemoteAddr: theirs.Addr, RKey: theirs.Key}, ours.Segment(0, 1), queue.RemoteAccessError},
		{queue.Send{Op: queue.OpWrite, RemoteAddr: ours.Addr, RKey: ours.Key}, theirs.Segment(0, 1), queue.LocalProtectionError},
		{queue.Send{Op: queue.OpRead, RemoteAddr: ours.Addr, RKey: ours.Key}, theirs.Segment(0, 1), queue.LocalProtectionError},
		{queue.Send{Op: queue.OpBindWindow, RKey: window.Key, Immediate: window.Key}, theirs.Segment(0, 1), queue.BindError},
	} {
		a, _ := other.newPair()
		if got := other.complete(a, c.request, c.segment); got != c.want {
			t.Errorf("%+v: %v, want %v", c.request, got, c.want)
		}
	}
	if victim.memory[0] != 1 || other.memory[0] != 2 {
		t.Error("a byte crossed between the clients")
	}
	victim.works(t)
	if len(victim.Events()) != 0 {
		t.Errorf("the victim hears of %+v", <-victim.Events())
	}
}

func TestAnothersAddressHandleIsUseless(t *testing.T) {
	v := newService(t)
	victim, other := newUser(t, v, owner), newUser(t, v, stranger)
	handle := must(victim.pd.CreateAddressHandle(t.Context(), localhost))
	q := must(other.pd.CreateQP(rdma.QPConfig{Transport: bth.UD, SendCQ: other.cq}))
	check(q.Connect(t.Context(), rdma.Defaults()))
	if got := other.complete(q, queue.Send{Op: queue.OpSend, AddressHandle: handle.Number}); got != queue.LocalOperationError {
		t.Errorf("the request ended with %v", got)
	}
}

func TestKeysFollowNoPattern(t *testing.T) {
	const count = 1000
	var keys [2][]mr.Key
	for i := range keys {
		u := newUser(t, newService(t), stranger)
		for range count {
			keys[i] = append(keys[i], must(u.pd.Register(u.memory, 0)).Key)
		}
	}
	// Unrelated keys differ in 16 bits on average, with a deviation of 0.09 over this many.
	var fromLast, fromOtherRun int
	for i := range count {
		fromLast += bits.OnesCount32(keys[0][i] ^ keys[0][(i+1)%count])
		fromOtherRun += bits.OnesCount32(keys[0][i] ^ keys[1][i])
	}
	if min(fromLast, fromOtherRun) < 15*count {
		t.Errorf("%d keys differ in %d bits from their neighbours, and in %d from another device's", count, fromLast, fromOtherRun)
	}
}

func TestWhatNeedsPrivilege(t *testing.T) {
	d := must(device.OpenLocal(device.Config{RateLimit: 1e9}))
	t.Cleanup(func() { check(d.Close()) })
	v := New(d, nil)
	try := func(u *user) (rate float64, errNumber, errQKey error) {
		_, errNumber = u.pd.CreateQP(rdma.QPConfig{SendCQ: u.cq, Number: 0x12})
		attributes := rdma.Defaults()
		attributes.QKey = 0x80010000
		errQKey = must(u.pd.CreateQP(rdma.QPConfig{Transport: bth.UD, SendCQ: u.cq})).Connect(t.Context(), attributes)
		check(u.a.SetRateLimit(2e9))
		return must(u.a.Status()).Rate, errNumber, errQKey
	}
	rate, errNumber, errQKey := try(newUser(t, v, stranger))
	wantErrno(t, "a chosen QPN", errNumber, unix.EPERM)
	wantErrno(t, "a controlled Q_Key", errQKey, unix.EPERM)
	if rate != 1e9 {
		t.Errorf("a stranger's rate is %g", rate)
	}
	if rate, errNumber, errQKey = try(newUser(t, v, owner)); errNumber != nil || errQKey != nil || rate != 2e9 {
		t.Errorf("the owner gets %v, %v and a rate of %g", errNumber, errQKey, rate)
	}
}

func TestSharedMemoryCannotBeShrunk(t *testing.T) {
	v := newService(t)
	conn, _ := dial(t, v, stranger)
	rings := greet(conn)[0]
	wantErrno(t, "the rings", rings.Truncate(0), unix.EPERM)
	mapping := must(newUser(t, v, stranger).CallWithFiles(protocol.CallMapMemory, protocol.Size{Bytes: 4096}, nil, 1))[0]
	wantErrno(t, "a mapping", mapping.Truncate(0), unix.EPERM)
}

func TestOnlyAProcessCanBeLent(t *testing.T) {
	conn, _ := dial(t, newService(t), stranger)
	d := must(client.Over(t.Context(), conn))
	pipe, other, err := os.Pipe()
	check(err)
	defer other.Close()
	for _, file := range []*os.File{pipe, must(os.Create(filepath.Join(t.TempDir(), "mem"))), must(os.Open("/proc/self/comm"))} {
		_, err := d.CallWithFiles(protocol.CallGrantMemory, nil, nil, 0, file)
		wantErrno(t, file.Name(), err, unix.EBADF)
		file.Close()
	}
	wantErrno(t, "no descriptor", d.Call(protocol.CallGrantMemory, nil, nil), unix.EBADF)
}

func TestARegionStaysInsideItsMapping(t *testing.T) {
	u := newUser(t, newService(t), stranger)
	var domain, memory protocol.Object
	check(u.Call(protocol.CallNewDomain, nil, &domain))
	must(u.CallWithFiles(protocol.CallMapMemory, protocol.Size{Bytes: 100}, &memory, 1))[0].Close()
	register := func(offset, length uint64) error {
		return u.Call(protocol.CallRegister, protocol.Register{
			Domain: domain.Number, Source: protocol.SourceShared, Memory: memory.Number, Address: offset, Length: length,
		}, nil)
	}
	wantErrno(t, "one byte past", register(1, 100), unix.EFAULT)
	wantErrno(t, "a sum that wraps", register(1<<64-1, 2), unix.EINVAL)
	check(register(1, 99))
	wantErrno(t, "unmapping under a region", u.Call(protocol.CallClose, memory, nil), unix.EBUSY)
}
