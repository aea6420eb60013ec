package session

import (
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
)

var pageSize = uint64(os.Getpagesize())

func newPool(t *testing.T, seals int) *os.File {
	file := os.NewFile(uintptr(must(unix.MemfdCreate("pool", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING))), "pool")
	t.Cleanup(func() { file.Close() })
	check(file.Truncate(1 << 40))
	must(unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, seals))
	return file
}

func (u *user) grantPool(file *os.File) error {
	return errOf(u.CallWithFiles(protocol.CallGrantPool, nil, nil, 0, file))
}

// registerPooled uses the user's domain, which is the first object of its session.
func (u *user) registerPooled(address, length uint64, extents ...protocol.Extent) (region protocol.Region, err error) {
	request := protocol.RegisterPooled{
		Region: protocol.Register{Domain: 1, Access: uint32(mr.LocalWrite | mr.Remote), Address: address, Length: length},
		Count:  uint64(len(extents)),
	}
	copy(request.Extents[:], extents)
	err = u.Call(protocol.CallRegisterPooled, request, &region)
	return region, err
}

func pageAt(index uint64) protocol.Extent {
	return protocol.Extent{Offset: index * pageSize, Length: pageSize}
}

func TestOnlySealedMemoryIsAPool(t *testing.T) {
	u := newUser(t, newService(t), stranger)
	onDisk := must(os.Create(filepath.Join(t.TempDir(), "pool")))
	defer onDisk.Close()
	wantErrno(t, "no pool yet", errOf(u.registerPooled(0, 1, pageAt(0))), unix.EINVAL)
	wantErrno(t, "no descriptor", u.Call(protocol.CallGrantPool, nil, nil), unix.EBADF)
	wantErrno(t, "a file", u.grantPool(onDisk), unix.EBADF)
	wantErrno(t, "no seal", u.grantPool(newPool(t, unix.F_SEAL_GROW)), unix.EBADF)
	if fd, err := unix.MemfdCreate("huge", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING|unix.MFD_HUGETLB); err == nil {
		huge := os.NewFile(uintptr(fd), "huge")
		defer huge.Close()
		must(unix.FcntlInt(huge.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK))
		wantErrno(t, "huge pages", u.grantPool(huge), unix.EBADF)
	}
	check(u.grantPool(newPool(t, unix.F_SEAL_SHRINK|unix.F_SEAL_WRITE)))
	wantErrno(t, "a pool that cannot be written", errOf(u.registerPooled(0, 1, pageAt(0))), unix.EPERM)
	wantErrno(t, "a second pool", u.grantPool(newPool(t, unix.F_SEAL_SHRINK)), unix.EEXIST)
}

func TestARegionStaysInsideThePool(t *testing.T) {
	u := newUser(t, newService(t), stranger)
	check(u.grantPool(newPool(t, unix.F_SEAL_SHRINK)))
	for name, extents := range map[string][]protocol.Extent{
		"none": nil, "too many": make([]protocol.Extent, protocol.MaxExtents+1), "empty": {pageAt(0), {}},
		"unaligned": {{Offset: 1, Length: pageSize}}, "past the end": {pageAt(1 << 40 / pageSize)},
		"a sum that wraps": {{Offset: pageSize, Length: -pageSize}},
	} {
		wantErrno(t, name, errOf(u.registerPooled(0, 1, extents...)), unix.EINVAL)
	}
	wantErrno(t, "one byte past", errOf(u.registerPooled(1, pageSize, pageAt(0))), unix.EFAULT)
	wantErrno(t, "a length that wraps", errOf(u.registerPooled(1, 1<<64-1, pageAt(0))), unix.EINVAL)
	wantErrno(t, "too large", errOf(u.registerPooled(0, 1, protocol.Extent{Length: 1 << 39})), unix.ENOMEM)
	u.works(t)
}

func TestExtentsLieSideBySideAndSurviveHoles(t *testing.T) {
	u, pool := newUser(t, newService(t), stranger), newPool(t, unix.F_SEAL_SHRINK)
	check(u.grantPool(pool))
	region := must(u.registerPooled(pageSize-1, 2, pageAt(7), pageAt(3)))
	check(unix.Fallocate(int(pool.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, 1<<40))
	copy(u.memory, "ab")
	status := u.complete(u.a, queue.Send{Op: queue.OpWrite, RKey: region.Key}, u.region.Segment(0, 2))
	got := make([]byte, 2)
	must(pool.ReadAt(got[:1], int64(8*pageSize-1)))
	must(pool.ReadAt(got[1:], int64(3*pageSize)))
	if status != queue.Success || string(got) != "ab" {
		t.Errorf("%v, and the pool has %q", status, got)
	}
}

func TestExtentsAreLimitedAndGivenBack(t *testing.T) {
	v := newService(t)
	v.Limits.Extents, v.Limits.ExtentsOfSession = 3, 2
	first, second := newUser(t, v, stranger), newUser(t, v, stranger)
	check(first.grantPool(newPool(t, unix.F_SEAL_SHRINK)))
	check(second.grantPool(newPool(t, unix.F_SEAL_SHRINK)))
	region := must(first.registerPooled(0, 1, pageAt(0), pageAt(1)))
	wantErrno(t, "the session's limit", errOf(first.registerPooled(0, 1, pageAt(0))), unix.ENOMEM)
	wantErrno(t, "the daemon's limit", errOf(second.registerPooled(0, 1, pageAt(0), pageAt(1))), unix.ENOMEM)
	check(first.Call(protocol.CallClose, region.Object, nil))
	must(second.registerPooled(0, 1, pageAt(0), pageAt(1)))
	must(first.registerPooled(0, 1, pageAt(0)))
}

func TestAPauseHoldsOnlyItsOwnSession(t *testing.T) {
	v := newService(t)
	paused, other := newUser(t, v, stranger), newUser(t, v, stranger)
	check(paused.Call(protocol.CallSetMemoryState, protocol.Setting{Value: protocol.MemoryPaused}, nil))
	paused.memory[0] = 1
	check(paused.a.PostSend(&queue.Send{Op: queue.OpWrite, RemoteAddr: paused.region.Addr + 8, RKey: paused.region.Key}, paused.region.Segment(0, 1)))
	other.works(t)
	paused.memory[0] = 2
	check(paused.Call(protocol.CallSetMemoryState, protocol.Setting{Value: protocol.MemoryRunning}, nil))
	var c [1]queue.Completion
	must(paused.cq.Wait(t.Context(), c[:]))
	if c[0].Status != queue.Success || paused.memory[8] != 2 {
		t.Errorf("%v, with the byte %d", c[0].Status, paused.memory[8])
	}
}
