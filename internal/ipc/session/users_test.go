package session

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"testing"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/testenv"
)

var (
	owner     = admin.Peer{UID: uint32(os.Geteuid())}
	stranger  = admin.Peer{UID: uint32(os.Geteuid()) + 1}
	localhost = rdma.Address{Destination: netip.MustParseAddr("127.0.0.1")}
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantErrno(t testing.TB, what any, err error, want unix.Errno) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Errorf("%v: got %v, want %v", what, err, unix.ErrnoName(want))
	}
}

func newService(t testing.TB) *Service {
	d := must(device.OpenLocal(device.Config{}))
	t.Cleanup(func() { check(d.Close()) })
	return New(d, zap.NewNop())
}

// dial returns a connection that has said nothing yet, and a function that ends it and waits for the daemon.
func dial(t testing.TB, v *Service, peer admin.Peer) (conn *net.UnixConn, hangUp func()) {
	ours, theirs, err := socketPair(unix.SOCK_STREAM)
	check(err)
	conn, done := must(protocol.ConnOf(theirs)), make(chan struct{})
	go func() { v.Serve(context.Background(), peer, ours); close(done) }()
	hangUp = func() { conn.Close(); <-done }
	t.Cleanup(hangUp)
	return conn, hangUp
}

// user is a client with two connected queue pairs and a region.
type user struct {
	*client.Device
	t      testing.TB
	hangUp func()
	pd     rdma.Domain
	cq     rdma.CQ
	a, b   *rdma.QP
	memory []byte
	region *rdma.Region
}

func newUser(t testing.TB, v *Service, peer admin.Peer) *user {
	return newUserOn(t, v, peer, func(*client.Device) []byte { return make([]byte, 1<<16) })
}

func newUserOn(t testing.TB, v *Service, peer admin.Peer, allocate func(*client.Device) []byte) *user {
	conn, hangUp := dial(t, v, peer)
	u := &user{Device: must(client.Over(t.Context(), conn)), t: t, hangUp: hangUp}
	u.memory = allocate(u.Device)
	u.pd, u.cq = must(u.NewDomain()), must(u.CreateCQ(64))
	u.region = must(u.pd.Register(u.memory, mr.LocalWrite|mr.Remote|mr.WindowBind))
	u.a, u.b = u.newPair()
	return u
}

func (u *user) newPair() (a, b *rdma.QP) {
	config := rdma.QPConfig{SendCQ: u.cq, SendDepth: 8, ReceiveDepth: 8, Segments: 2, SignalAll: true}
	a, b = must(u.pd.CreateQP(config)), must(u.pd.CreateQP(config))
	for _, ends := range [][2]*rdma.QP{{a, b}, {b, a}} {
		attributes := rdma.Defaults()
		attributes.Address, attributes.RemoteQPN = localhost, ends[1].Number()
		check(ends[0].Connect(u.t.Context(), attributes))
	}
	return a, b
}

func (u *user) complete(q *rdma.QP, request queue.Send, segments ...queue.Segment) queue.Status {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Deadline)
	defer cancel()
	var c [1]queue.Completion
	check(q.PostSend(&request, segments...))
	must(u.cq.Wait(ctx, c[:]))
	return c[0].Status
}

// works fails the test unless the user can still move data.
func (u *user) works(t testing.TB) {
	t.Helper()
	const half = 1 << 15
	want := testenv.Noise(int(u.memory[0])+1, half)
	copy(u.memory, want)
	if status := u.complete(u.a, queue.Send{Op: queue.OpWrite, RemoteAddr: u.region.Addr + half, RKey: u.region.Key}, u.region.Segment(0, half)); status != queue.Success {
		t.Fatalf("a bystander's WRITE: %v", status)
	}
	testenv.SameBytes(t, "a bystander's memory", u.memory[half:], want)
}

// holdsOnly fails the test unless the device has nothing but one user's objects.
func (u *user) holdsOnly(t testing.TB, v *Service) {
	t.Helper()
	if s := must(v.device.Status()); len(s.QPs) != 2 || s.Regions != 1 || v.Sessions() != 1 {
		t.Fatalf("%d queue pairs, %d regions and %d sessions remain", len(s.QPs), s.Regions, v.Sessions())
	}
}

// greet says hello without the client package, and returns the ring memory's file and the event channel.
func greet(conn *net.UnixConn) []*os.File {
	check(protocol.Write(conn, uint16(protocol.CallHello), protocol.Encode(protocol.Hello{})))
	return must(protocol.Read(conn, protocol.MaxReply)).Files
}
