package session

import (
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ipc/client"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/testenv"
)

func frame(call protocol.Call, body any) []byte {
	b := protocol.Encode(body)
	return append(protocol.Encode(protocol.Header{Mark: protocol.Mark, Version: protocol.Version, Code: uint16(call), Length: uint32(len(b))}), b...)
}

func TestBadFramesAreExplained(t *testing.T) {
	v := newService(t)
	hello := frame(protocol.CallHello, protocol.Hello{})
	for _, c := range []struct {
		greets bool
		bytes  []byte
		errno  unix.Errno
		reason string
	}{
		{false, frame(protocol.CallPort, nil), unix.EPROTO, "starts with one hello"},
		{false, append([]byte{protocol.Mark, 1}, hello[2:]...), unix.EPROTONOSUPPORT, "client speaks session version 1 and the daemon version 4"},
		{true, hello, unix.EPROTO, "starts with one hello"},
		{true, frame(0xFFFF, nil), unix.EOPNOTSUPP, "no call 0xffff"},
		{true, frame(protocol.CallPort, make([]byte, protocol.MaxRequest)), unix.EINVAL, "the body has 4096 bytes"},
		{true, frame(protocol.CallPort, make([]byte, protocol.MaxRequest+1)), unix.EPROTO, "the most is 4096"},
		{true, []byte("GET / HTTP/1.1\r\n"), unix.EPROTO, "not a session frame"},
	} {
		conn, _ := dial(t, v, stranger)
		if c.greets {
			greet(conn)
		}
		must(conn.Write(c.bytes))
		if reply := must(protocol.Read(conn, protocol.MaxReply)); unix.Errno(reply.Code) != c.errno || !strings.Contains(string(reply.Body), c.reason) {
			t.Errorf("got %v, %q; want %v, %q", unix.Errno(reply.Code), reply.Body, c.errno, c.reason)
		}
	}
}

// FuzzSocket sends any bytes after the greeting.
func FuzzSocket(f *testing.F) {
	f.Add(frame(protocol.CallNewDomain, nil))
	f.Add(append(frame(protocol.CallOpenChannel, nil), frame(protocol.CallCreateCQ, protocol.CreateCQ{Depth: 1, Channel: 1})...))
	f.Add(frame(protocol.CallMapMemory, protocol.Size{Bytes: 1 << 63}))
	f.Add(frame(protocol.CallClose, protocol.Object{Kind: protocol.Kinds})[:11])
	v := newService(f)
	bystander := newUser(f, v, owner)
	f.Fuzz(func(t *testing.T, garbage []byte) {
		conn, hangUp := dial(t, v, stranger)
		files := protocol.Frame{Files: greet(conn)}
		defer files.CloseFiles()
		go func() { _, _ = conn.Write(garbage); _ = conn.CloseWrite() }()
		_, _ = io.Copy(io.Discard, conn)
		hangUp()
		bystander.works(t)
		bystander.holdsOnly(t, v)
	})
}

// requests has a body of the right size for each call that takes one.
var requests = map[protocol.Call]any{
	protocol.CallResolve: protocol.Address{}, protocol.CallClose: protocol.Object{}, protocol.CallMapMemory: protocol.Size{},
	protocol.CallRegister: protocol.Register{}, protocol.CallReregister: protocol.Reregister{}, protocol.CallCreateCQ: protocol.CreateCQ{},
	protocol.CallResizeCQ: protocol.Setting{}, protocol.CallModerateCQ: protocol.Moderation{}, protocol.CallCreateSRQ: protocol.CreateSRQ{},
	protocol.CallSetSRQLimit: protocol.Setting{}, protocol.CallSRQLimit: protocol.Object{}, protocol.CallCreateQP: protocol.CreateQP{},
	protocol.CallModifyQP: protocol.ModifyQP{}, protocol.CallConnectQP: protocol.ModifyQP{}, protocol.CallQueryQP: protocol.Object{},
	protocol.CallQPStatus: protocol.Object{}, protocol.CallSetRateLimit: protocol.Setting{}, protocol.CallJoin: protocol.Membership{},
	protocol.CallLeave: protocol.Membership{}, protocol.CallCreateHandle: protocol.CreateHandle{},
}

// vandal makes well-framed calls and writes to its rings, with words that are likely to mean something.
type vandal struct {
	*user
	random *rand.Rand
	words  []uint32
}

func (u *vandal) word() uint32 {
	switch u.random.IntN(8) {
	case 0:
		return u.random.Uint32() >> u.random.IntN(32)
	case 1, 2:
		return 0
	case 3, 4:
		return u.random.Uint32N(10)
	default:
		return u.words[u.random.IntN(len(u.words))]
	}
}

func (u *vandal) call() {
	call, body := protocol.Call(2+u.random.IntN(int(protocol.CallReregister))), []byte{}
	for len(body) < binary.Size(requests[call]) {
		body = binary.NativeEndian.AppendUint32(body, u.word())
	}
	var reply []byte
	// A reply with a descriptor fails here too, after its object was made.
	if err := u.Call(call, body, &reply); errors.Is(err, unix.ENODEV) {
		u.t.Fatal(err)
	}
	for ; len(reply) >= 4 && len(reply) < 64; reply = reply[4:] {
		u.words = append(u.words, binary.NativeEndian.Uint32(reply))
	}
}

func (u *vandal) scribble(memory []byte) {
	// The indexes, the signal and the first entries are what the engine reads.
	at := []int{0, 64, 128, 192 + 4*u.random.IntN(64), 4 * u.random.IntN(len(memory)/4)}[u.random.IntN(5)]
	binary.NativeEndian.PutUint32(memory[at:], u.word())
}

func (u *vandal) post(pair *queue.Pair) {
	r := u.region
	_ = pair.PostRecv(0, r.Segment(0, 1<<16))
	op := queue.Op(u.random.IntN(10))
	_ = pair.PostSend(&queue.Send{Op: op, RemoteAddr: r.Addr + 8, RKey: r.Key}, r.Segment(0, []int{0, 8, 40000}[u.random.IntN(3)]))
}

// FuzzCallsAndRings mixes calls, requests and garbage in every shared word, while the engine runs. The
// vandal lends no memory, since its process is the test's.
func FuzzCallsAndRings(f *testing.F) {
	for seed := range uint64(100) {
		f.Add(seed, uint8(seed%4))
	}
	v := newService(f)
	bystander := newUser(f, v, owner)
	f.Fuzz(func(t *testing.T, seed uint64, callsInFour uint8) {
		mapped := func(d *client.Device) []byte {
			memory := must(d.Map(1 << 16))
			t.Cleanup(func() { _ = memory.Close() })
			return memory.Bytes
		}
		u := &vandal{user: newUserOn(t, v, stranger, mapped), random: rand.New(rand.NewPCG(seed, 0))}
		u.words = []uint32{
			uint32(u.a.Number()), uint32(u.b.Number()), u.cq.Number(), u.region.Key, uint32(u.region.Addr), 1<<32 - 1, 1 << 31,
			uint32(bystander.a.Number()), bystander.cq.Number(), bystander.region.Key,
		}
		memories := [][]byte{
			u.a.Sends.Place().Memory, u.b.Sends.Place().Memory, u.b.Receives.Place().Memory, u.cq.(interface{ Place() queue.Place }).Place().Memory,
			unsafe.Slice((*byte)(unsafe.Pointer(u.a.Doorbell)), queue.DoorbellSize),
		}
		for range 200 {
			switch pair := []*queue.Pair{u.a.Pair, u.b.Pair}[u.random.IntN(2)]; {
			case u.random.IntN(4) < int(callsInFour):
				u.call()
			case u.random.IntN(2) == 0:
				u.post(pair)
			default:
				u.scribble(memories[u.random.IntN(len(memories))])
				pair.Doorbell.Ring(pair.Slot)
				pair.Wake()
			}
		}
		for _, memory := range memories {
			copy(memory, testenv.Noise(int(seed), len(memory)))
		}
		u.a.Wake()
		bystander.works(t)
		u.hangUp()
		bystander.holdsOnly(t, v)
	})
}
