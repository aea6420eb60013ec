// Package client is a session with the daemon, as an rdma.Device.
package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

// ErrGone says that the daemon has stopped, or the session was closed.
var ErrGone = fmt.Errorf("the session with the daemon has ended: %w", rdma.ErrClosed)

// Device is the daemon's device.
type Device struct {
	conn     *net.UnixConn
	calling  sync.Mutex
	distrust error // why the daemon may not have this process's memory
	grant    func() error

	rings    []byte
	doorbell *queue.Doorbell
	channel  *net.UnixConn
	events   rdma.EventQueue
	gone     chan struct{}
	closing  atomic.Bool
	polled   atomic.Bool // a poll has found completions since Drive last looked

	pinned sync.Map // of open regions

	openingCM sync.Mutex
	cmChannel uint32 // on which all the connection manager's queues signal

	mutex    sync.Mutex
	waiters  map[protocol.Event]func()
	mappings map[*mapping]struct{}
}

var _ rdma.Device = (*Device)(nil)

func connect(path string) (*net.UnixConn, error) {
	conn, err := admin.Dial(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ECONNREFUSED):
		return nil, fmt.Errorf("no daemon listens on %q: start one with roced serve", path)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("no permission to use %q: run as root, or join the socket's group", path)
	case err != nil:
		return nil, fmt.Errorf("reach the daemon on %q: %w", path, err)
	}
	return conn, nil
}

// Dial opens a session with the daemon at path.
func Dial(ctx context.Context, path string) (*Device, error) {
	conn, err := connect(path)
	if err != nil {
		return nil, err
	}
	d, err := Over(ctx, conn)
	if err != nil {
		return nil, fmt.Errorf("open a session on %q: %w", path, err)
	}
	d.distrust = checkOwner(conn, path)
	return d, nil
}

// Over opens a session on a connection to a daemon that the caller trusts. It takes over the connection.
func Over(ctx context.Context, conn *net.UnixConn) (*Device, error) {
	d := &Device{
		conn: conn, events: make(chan rdma.Event, rdma.MaxEvents), gone: make(chan struct{}),
		waiters: map[protocol.Event]func(){}, mappings: map[*mapping]struct{}{},
	}
	d.grant = sync.OnceValue(d.grantMemory)
	_ = conn.SetDeadline(time.Now().Add(2 * admin.CallTimeout)) // fails only once closed
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	err := d.greet()
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		conn.Close()
		if d.channel != nil {
			d.channel.Close()
		}
		return nil, err
	}
	_ = conn.SetDeadline(time.Time{})
	go d.readEvents()
	return d, nil
}

func (d *Device) greet() error {
	var welcome protocol.Welcome
	files, err := d.CallWithFiles(protocol.CallHello, protocol.Hello{AllEvents: true}, &welcome, 2)
	if err != nil {
		return err
	}
	defer files[0].Close()
	if d.channel, err = protocol.ConnOf(files[1]); err != nil {
		return err
	}
	if d.rings, err = mapShared(files[0], int(welcome.RingBytes), 0); err != nil {
		return err
	}
	// Every queue holds the device, so one that is used after Close never meets unmapped memory.
	runtime.AddCleanup(d, func(rings []byte) { _ = unix.Munmap(rings) }, d.rings)
	d.doorbell = queue.DoorbellAt(d.rings[welcome.Doorbell:])
	return nil
}

func (d *Device) place(r protocol.Ring) queue.Place {
	shape := queue.Shape{Depth: int(r.Depth), Stride: int(r.Stride)}
	return queue.Place{Shape: shape, Memory: d.rings[r.Offset:][:shape.Size()]}
}

// Call makes one call. The request and the reply are as protocol.Encode and Decode take them, or nil.
func (d *Device) Call(call protocol.Call, request, reply any) error {
	_, err := d.CallWithFiles(call, request, reply, 0)
	return err
}

// CallWithFiles is Call for a reply that brings a number of descriptors, or a request that passes some.
func (d *Device) CallWithFiles(call protocol.Call, request, reply any, expected int, passed ...*os.File) ([]*os.File, error) {
	d.calling.Lock()
	defer d.calling.Unlock()
	// A daemon that refuses a session closes early, and its reply says why.
	_ = protocol.Write(d.conn, uint16(call), protocol.Encode(request), passed...)
	return readReply(d.conn, reply, expected)
}

func readReply(conn *net.UnixConn, reply any, expected int) ([]*os.File, error) {
	frame, err := protocol.Read(conn, protocol.MaxReply)
	switch {
	case errors.Is(err, protocol.ErrFraming):
		conn.Close()
		return nil, errors.New("the daemon takes no session now: it is busy, or older than the client")
	case err != nil:
		conn.Close()
		return nil, ErrGone
	case frame.Code != 0:
		err = &protocol.Error{Errno: unix.Errno(frame.Code), Reason: string(frame.Body)}
	case len(frame.Files) != expected:
		err = fmt.Errorf("%d of %d descriptors arrived: raise the limit on open files", len(frame.Files), expected)
	case reply != nil:
		err = protocol.Decode(frame.Body, reply)
	}
	if err != nil {
		frame.CloseFiles()
	}
	return frame.Files, err
}

// Gone is closed when the session has ended.
func (d *Device) Gone() <-chan struct{} { return d.gone }

// Close ends the session, and returns once the daemon has freed all that it made.
func (d *Device) Close() error {
	d.closing.Store(true)
	d.conn.Close()
	_ = d.channel.SetReadDeadline(time.Now().Add(2 * admin.CallTimeout)) // against a stopped daemon
	<-d.gone
	return nil
}

// object is the part of every object that closes it.
type object struct {
	device *Device
	name   protocol.Object
	closed atomic.Bool
}

func (o *object) call(call protocol.Call, request, reply any) error {
	if o.closed.Load() {
		return rdma.ErrClosed
	}
	return o.device.Call(call, request, reply)
}

func (o *object) Close() error {
	err := o.call(protocol.CallClose, o.name, nil)
	if !errors.Is(err, unix.EBUSY) {
		o.closed.Store(true)
	}
	return err
}
