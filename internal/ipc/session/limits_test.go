package session

import (
	"net/netip"
	"os"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
)

func errOf[T any](_ T, err error) error { return err }

// makers make one object of each kind.
func (u *user) makers() [protocol.Kinds]func() error {
	return [...]func() error{
		protocol.KindQP:     func() error { return errOf(u.pd.CreateQP(rdma.QPConfig{SendCQ: u.cq})) },
		protocol.KindHandle: func() error { return errOf(u.pd.CreateAddressHandle(u.t.Context(), localhost)) },
		protocol.KindWindow: func() error { return errOf(u.pd.Allocate(mr.Window1)) },
		protocol.KindRegion: func() error { return errOf(u.pd.Register(u.memory, 0)) },
		protocol.KindSRQ:    func() error { return errOf(u.pd.CreateSRQ(1, 1)) },
		protocol.KindCQ:     func() error { return errOf(u.CreateCQ(1)) },
		protocol.KindDomain: func() error { return errOf(u.NewDomain()) },
		protocol.KindMemory: func() error { return errOf(u.Map(1)) },
		protocol.KindChannel: func() error {
			files, err := u.CallWithFiles(protocol.CallOpenChannel, nil, nil, 1)
			(&protocol.Frame{Files: files}).CloseFiles()
			return err
		},
	}
}

func TestOneObjectPastEachLimit(t *testing.T) {
	v := newService(t)
	v.Limits.Objects = [...]uint32{3, 4, 5, 6, 7, 8, 9, 10, 11}
	greedy, modest := newUser(t, v, stranger), newUser(t, v, stranger)
	had := [protocol.Kinds]uint32{protocol.KindQP: 2, protocol.KindRegion: 1, protocol.KindCQ: 1, protocol.KindDomain: 1}
	for kind, create := range greedy.makers() {
		for range v.Limits.Objects[kind] - had[kind] {
			check(create())
		}
		wantErrno(t, kindNames[kind], create(), unix.ENOMEM)
		check(modest.makers()[kind]())
	}
	check(greedy.b.Close())
	check(greedy.makers()[protocol.KindQP]())
}

func TestSpareChannelsAreSharedAndComeBack(t *testing.T) {
	v := newService(t)
	v.Limits.SpareChannels = 3
	greedy, modest := newUser(t, v, stranger), newUser(t, v, stranger)
	fill := func(u *user, channels int) {
		open := u.makers()[protocol.KindChannel]
		for range channels {
			check(open())
		}
		wantErrno(t, "one channel too many", open(), unix.ENOMEM)
	}
	fill(greedy, ownChannels+3)
	fill(modest, ownChannels)
	check(greedy.Close())
	testenv.Eventually(t, "the session to end", func() bool { return v.Sessions() == 1 })
	fill(modest, 3)
}

func TestMemoryAndGroupLimits(t *testing.T) {
	v := newService(t)
	v.Limits.SharedBytes = 10000
	u := newUser(t, v, stranger)
	first := must(u.Map(9999))
	wantErrno(t, "shared memory", errOf(u.Map(2)), unix.ENOMEM)
	must(u.Map(1))
	check(first.Close())
	must(u.Map(9999))

	var last rdma.CQ
	for range 7 { // each is a page more than an eighth
		last = must(u.CreateCQ(queue.MaxCompletions))
	}
	wantErrno(t, "ring memory", errOf(u.CreateCQ(queue.MaxCompletions)), unix.ENOMEM)
	check(last.Close())
	must(u.CreateCQ(queue.MaxCompletions))

	q := must(u.pd.CreateQP(rdma.QPConfig{Transport: bth.UD, SendCQ: u.cq}))
	for i := range v.Limits.Groups {
		check(q.Join(netip.AddrFrom4([4]byte{239, 0, 0, byte(i)})))
	}
	extra := netip.MustParseAddr("239.1.1.1")
	wantErrno(t, "groups", q.Join(extra), unix.ENOMEM)
	check(q.Close())
	check(must(u.pd.CreateQP(rdma.QPConfig{Transport: bth.UD, SendCQ: u.cq})).Join(extra))
}

func TestOneSessionTooMany(t *testing.T) {
	v := newService(t)
	open := func(peer admin.Peer) error {
		conn, _ := dial(t, v, peer)
		return errOf(client.Over(t.Context(), conn))
	}
	for range v.Limits.SessionsOfUser {
		check(open(stranger))
	}
	wantErrno(t, "one user's", open(stranger), unix.EUSERS)
	for range v.Limits.Sessions - v.Limits.SessionsOfUser {
		check(open(owner))
	}
	wantErrno(t, "all users'", open(owner), unix.EUSERS)
}

func TestAClientThatReadsNothingStallsNobody(t *testing.T) {
	v := newService(t)
	bystander := newUser(t, v, owner)
	conn, hangUp := dial(t, v, stranger)
	greet(conn)
	for request := frame(protocol.CallPort, nil); ; { // until both directions are full
		var err error
		check(must(conn.SyscallConn()).Control(func(fd uintptr) { _, err = unix.Write(int(fd), request) }))
		if err != nil {
			break
		}
	}
	bystander.works(t)
	hangUp()
	bystander.holdsOnly(t, v)
}

func TestAFullChannelLosesTheNewestAndKeepsTheOrder(t *testing.T) {
	s := &Session{}
	c, reader := must(s.newChannel(eventBacklog)), s.attached[0]
	defer reader.Close()
	var sent uint32
	for c.Send(protocol.Encode(sent)) {
		sent++
	}
	c.mutex.Lock()
	waiting := len(c.backlog)
	c.mutex.Unlock()
	if waiting != eventBacklog {
		t.Fatalf("%d messages wait", waiting)
	}
	for want := range sent {
		var got uint32
		message := make([]byte, 100)
		if check(protocol.Decode(message[:must(reader.Read(message))], &got)); got != want {
			t.Fatalf("message %d is %d", want, got)
		}
	}
	if c.conn.Close(); c.Send([]byte{1}) && errOf(reader.Read(make([]byte, 1))) == nil {
		t.Error("a closed channel carries messages")
	}
}

func TestSessionsLeaveNothingBehind(t *testing.T) {
	v := newService(t)
	bystander := newUser(t, v, owner)
	held := func() [2]int { return [2]int{len(must(os.ReadDir("/proc/self/fd"))), runtime.NumGoroutine()} }
	before := held()
	for range 20 {
		u := newUser(t, v, stranger)
		for _, create := range u.makers() {
			check(create())
		}
		window := must(u.pd.Allocate(mr.Window1))
		u.complete(u.a, queue.Send{Op: queue.OpBindWindow, RKey: window.Key, Immediate: mr.NextKey(window.Key)}, u.region.Segment(0, 8))
		check(u.a.PostSend(&queue.Send{Op: queue.OpSend})) // which waits for a receive
		u.hangUp()
		if event := <-u.Events(); event.Kind != rdma.DeviceFatal {
			t.Errorf("the client hears %+v", event)
		}
		if _, err := u.cq.Wait(t.Context(), make([]queue.Completion, 1)); err != rdma.ErrClosed { //nolint:errorlint // bare
			t.Errorf("a wait ends with %v", err)
		}
	}
	bystander.holdsOnly(t, v)
	testenv.Eventually(t, "descriptors and goroutines to go", func() bool { now := held(); return now[0] <= before[0] && now[1] <= before[1] })
}

func TestArenaHandsOutZeroedPagesOnce(t *testing.T) {
	const pages = 32
	s := &Session{}
	memory := must(s.share("test", pages*os.Getpagesize()))
	defer s.attached[0].Close()
	rapid.Check(t, func(t *rapid.T) {
		a := newArena(memory)
		var taken []queue.Place
		for range 50 {
			if i := rapid.IntRange(-len(taken)-1, len(taken)-1).Draw(t, "give"); i >= 0 {
				a.Give(taken[i])
				taken = slices.Delete(taken, i, i+1)
			} else if place, err := a.Take(queue.CompletionShape(rapid.IntRange(1, 512).Draw(t, "depth"))); err == nil {
				for i := range place.Memory {
					if place.Memory[i]++; place.Memory[i] != 1 {
						t.Fatal("the memory is in use, or was not cleared")
					}
				}
				taken = append(taken, place)
			}
		}
		for _, place := range taken {
			a.Give(place)
		}
		if !slices.Equal(a.free, []extent{{0, len(memory)}}) {
			t.Fatalf("the free extents are %v", a.free)
		}
	})
}

func TestAnAddressKeepsItsGIDIndex(t *testing.T) {
	var table gidTable
	v6, first, second, linkLocal := netip.MustParsePrefix("2001:db8::1/64"), netip.MustParsePrefix("192.0.2.1/24"),
		netip.MustParsePrefix("192.0.2.2/24"), netip.MustParsePrefix("fe80::1/64")
	for _, step := range [][2][]netip.Prefix{
		{{linkLocal, v6, first}, {first, v6, linkLocal, {}}},
		{{linkLocal, v6}, {{}, v6, linkLocal, {}}},
		{{linkLocal, second, v6, first}, {second, v6, linkLocal, first}},
	} {
		if got := table.update(step[0]); !slices.Equal(got[:4], step[1]) {
			t.Errorf("got %v, want %v", got[:4], step[1])
		}
	}
	var many []netip.Prefix
	for i := range protocol.MaxGIDs + 1 {
		many = append(many, netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}), 8))
	}
	if got := table.update(many); !slices.Equal(got[:], many[:protocol.MaxGIDs]) {
		t.Errorf("one address too many gives %v", got)
	}
}
