//go:build interop

package interop

import (
	"fmt"
	"io"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/roced/roced/test/testbed"
)

const cmPort = 7000

// cmSetting is one of the four ways in which roced meets Linux's connection manager.
type cmSetting struct{ rocedServes, ipv6 bool }

var cmSettings = []cmSetting{{true, false}, {true, true}, {false, false}, {false, true}}

func (s cmSetting) String() string {
	server, family := "Linux", "IPv4"
	if s.rocedServes {
		server = "roced"
	}
	if s.ipv6 {
		family = "IPv6"
	}
	return server + " serves over " + family
}

// cmRig is roced on host A and Linux's connection manager on host B.
type cmRig struct {
	*testbed.Network
	cmSetting
	t      *testing.T
	daemon *testbed.Daemon
}

func newCMRig(t *testing.T, setting cmSetting, options testbed.Options, daemonFlags ...string) *cmRig {
	t.Helper()
	n := testbed.New(t, options)
	return &cmRig{Network: n, cmSetting: setting, t: t, daemon: n.A.StartDaemon(daemonFlags...)}
}

func (r *cmRig) serverAddress() netip.Addr {
	if r.rocedServes {
		return r.A.IP(r.ipv6)
	}
	return r.B.IP(r.ipv6)
}

// start runs a command line, in which SERVER stands for the server's address.
func (r *cmRig) start(onRoced bool, line string, input io.Reader) *testbed.Process {
	r.t.Helper()
	words := strings.Fields(strings.ReplaceAll(line, "SERVER", r.serverAddress().String()))
	if onRoced {
		cmd := r.daemon.Runner().Command(words[0], words[1:]...)
		cmd.Stdin = input
		return r.A.StartCommand(cmd)
	}
	return r.B.StartRxeWithInput(input, words[0], words[1:]...).Process
}

func (r *cmRig) awaitListener(server *testbed.Process) {
	r.t.Helper()
	if r.rocedServes {
		server.Await("a listener", func() bool { return len(r.daemon.Status().CM.Listeners) > 0 })
	} else {
		server.AwaitOutput(testbed.RxeListens)
	}
}

// wantClean waits until roced holds nothing of the programs', and checks that it could read all that Linux sent.
func (r *cmRig) wantClean() {
	r.t.Helper()
	r.daemon.Await("the programs' leaving", func() bool {
		s := r.daemon.Status()
		return s.CM.IDs+len(s.QPs)+s.Regions == 0
	})
	s := r.daemon.Status()
	equal(r.t, "the malformed and bad messages", s.CM.Counters.Malformed+s.CM.Counters.BadRequest+s.Counters.ICRCErrors, 0)
}

// cmPeer drives the program cmpeer, which test/rxepeer/README.md describes.
type cmPeer struct {
	*testbed.Process
	rig     *cmRig
	onRoced bool
	input   *os.File
	replies int
}

func (r *cmRig) startPeer(onRoced bool) *cmPeer {
	r.t.Helper()
	theirs, ours, err := os.Pipe()
	must(r.t, err)
	defer theirs.Close()
	r.t.Cleanup(func() { ours.Close() })
	return &cmPeer{Process: r.start(onRoced, testbed.RxeProgram(r.t, "cmpeer"), theirs), rig: r, onRoced: onRoced, input: ours}
}

// startPeers returns a listening server and a client.
func (r *cmRig) startPeers() (server, client *cmPeer) {
	r.t.Helper()
	server, client = r.startPeer(r.rocedServes), r.startPeer(!r.rocedServes)
	server.listen()
	return server, client
}

// do sends a command and returns its reply.
func (p *cmPeer) do(command string) string {
	p.rig.t.Helper()
	_, err := fmt.Fprintln(p.input, command)
	must(p.rig.t, err)
	p.replies++
	p.Await("a reply to "+command, func() bool { return strings.Count(p.Stdout(), "\n") >= p.replies })
	return strings.TrimSpace(strings.Split(p.Stdout(), "\n")[p.replies-1])
}

func (p *cmPeer) want(command, reply string) {
	p.rig.t.Helper()
	equal(p.rig.t, fmt.Sprintf("the reply to %q from %v", command, p), p.do(command), reply)
}

func (p *cmPeer) listen() {
	p.rig.t.Helper()
	p.do(fmt.Sprintf("listen %v %d", p.rig.serverAddress(), cmPort))
}

func (p *cmPeer) connect(privateData string) {
	p.rig.t.Helper()
	p.do(fmt.Sprintf("connect %v %d %s", p.rig.serverAddress(), cmPort, privateData))
}

// letters returns private data of a length, in which a shift or a cut shows.
func letters(length int) string {
	var text strings.Builder
	for i := 0; text.Len() < length; i++ {
		fmt.Fprintf(&text, "%c%d", 'a'+i%26, i)
	}
	return text.String()[:length]
}

// The most private data that librdmacm takes for each message.
var (
	connectData, acceptData, rejectData = letters(56), letters(196), letters(148)
	lookupData, serviceData             = letters(180), letters(136)
)

func request(server, client *cmPeer) {
	server.rig.t.Helper()
	client.connect(connectData)
	server.want("event", "CONNECT_REQUEST 0 "+connectData)
}

// accept completes what request began. No data moves before both ends know, so only an RTU can tell the server.
func accept(server, client *cmPeer) {
	server.rig.t.Helper()
	server.want("accept "+acceptData, "")
	client.want("event", "ESTABLISHED 0 "+acceptData)
	server.want("event", "ESTABLISHED 0")
}

// exchangeData sends a message of several packets each way.
func exchangeData(a, b *cmPeer) {
	a.rig.t.Helper()
	for i, pair := range [][2]*cmPeer{{a, b}, {b, a}} {
		text := letters(3000 + i)
		pair[0].want("send "+text, "success")
		pair[1].want("recv", "success "+text)
	}
}

// disconnect wants status 0 at the end that begins, which only a DREP gives.
func disconnect(first, second *cmPeer) {
	first.rig.t.Helper()
	first.do("disconnect")
	second.want("event", "DISCONNECTED 0")
	second.do("disconnect")
	second.do("destroy") // after its time-wait, Linux ignores a repeated DREQ while the program holds the ID
	first.want("event", "DISCONNECTED 0")
}

// waitingTests runs subtests that spend their time waiting for a time-out, more at once than t.Parallel would.
type waitingTests struct {
	t      *testing.T
	group  sync.WaitGroup
	places chan struct{}
}

func newWaitingTests(t *testing.T) *waitingTests {
	return &waitingTests{t: t, places: make(chan struct{}, 18)}
}

func (w *waitingTests) run(name string, test func(*testing.T)) {
	w.places <- struct{}{}
	w.group.Go(func() {
		defer func() { <-w.places }()
		w.t.Run(name, test)
	})
}

func (w *waitingTests) wait() { w.group.Wait() }
