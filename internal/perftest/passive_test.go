package perftest

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
)

func TestBinaryKeysHavePerftestsLayout(t *testing.T) {
	ours := keys{outstanding: 16, qpn: 0x123456, psn: 0xabcdef, rkey: 0x01020304, address: 1 << 32, gid: netip.MustParseAddr("192.0.2.1")}
	const head, tail = "00000000 00000010 00123456 00abcdef 01020304 00000000 0000000100000000", "00000000000000000000ffffc0000201 00000000 00000000"
	for peer, want := range map[version]string{606: head + tail, 628: head + tail, 629: head + "0000000000000000" + tail} {
		codec := binaryKeys(peer)
		message := codec.encode(ours)
		if got := hex.EncodeToString(message); got != strings.ReplaceAll(want, " ", "") || len(message) != codec.size {
			t.Errorf("version %v gets %s", peer, got)
		}
		if read, err := codec.parse(message); err != nil || read != ours {
			t.Errorf("version %v is read as %+v, %v", peer, read, err)
		}
		message[8] = 1
		_, err := codec.parse(message)
		wantError(t, err, "for its keys")
	}
}

// recording is a client that has said all it will.
type recording struct {
	net.Conn
	said io.Reader
}

func (r recording) Read(p []byte) (int, error) { return r.said.Read(p) }
func (recording) Write(p []byte) (int, error)  { return len(p), nil }

// quota is a client that may reach every host.
type quota struct {
	Client
	left uint64
}

func (*quota) MarkActive()                    {}
func (*quota) CheckGID(_, _ netip.Addr) error { return nil }

func (q *quota) Reserve(size uint64) error {
	size = max(size, 1<<20)
	if size > q.left {
		return errors.New("no room")
	}
	q.left -= size
	return nil
}

func FuzzAPassiveEndLeavesNothingBehind(f *testing.F) {
	opening := func(v version) []byte { return append(v.encode(), "\x00\x00\x10\x00\x00\x00\x00\x403\x00"...) }
	second := strings.Replace(ipv4Keys, "000011", "000012", 1)
	f.Add(slices.Concat(opening(606), []byte(strings.Repeat(ipv4Keys, 5))))
	f.Add(slices.Concat(opening(606), []byte(strings.Repeat(ipv4Keys+second, 3))))
	f.Add(slices.Concat(opening(606), []byte(ipv4Keys+second+second+second)))
	f.Add(slices.Concat(opening(629), record(nil), []byte(strings.Repeat(ipv4Keys, 5))))
	f.Add(slices.Concat(opening(629), record(map[int]uint64{32: 1 << 30}), []byte(ipv4Keys+ipv6Keys)))

	local := netip.MustParseAddr("192.0.2.2")
	port := route.Port{MAC: route.StaticMAC(local), MTU: 1500, Up: true, Addresses: []netip.Prefix{netip.PrefixFrom(local, 24)}}
	d, err := device.New(link.NewMemoryLoop(1<<16), route.Static(port), device.Config{})
	if err != nil {
		f.Fatal(err)
	}
	defer d.Close()
	f.Fuzz(func(t *testing.T, said []byte) {
		conn, _ := net.Pipe() // for its deadlines
		defer conn.Close()
		_, outcome := ServeTCP(t.Context(), d, &quota{left: 3 * PassiveSpan}, recording{conn, bytes.NewReader(said)}, local)
		if status, _ := d.Status(); outcome == nil || len(status.QPs)+status.Regions != 0 {
			t.Errorf("with no RDMA request the outcome is %v, and %+v is left", outcome, status)
		}
	})
}
