//go:build interop

package interop

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/test/testbed"
)

// connectedPeers returns the two ends of a new connection.
func (r *cmRig) connectedPeers() (server, client *cmPeer) {
	r.t.Helper()
	server, client = r.startPeers()
	request(server, client)
	accept(server, client)
	return server, client
}

func TestRejectsCrossBetweenRocedAndLinuxsCM(t *testing.T) {
	inEverySetting(t, func(t *testing.T, setting cmSetting) {
		r := newCMRig(t, setting, testbed.Options{})
		server, client := r.startPeers()
		client.do(fmt.Sprintf("connect %v %d", r.serverAddress(), cmPort+1))
		client.want("event", "REJECTED 8")

		request(server, client)
		server.do("reject " + rejectData)
		client.want("event", "REJECTED 28 "+rejectData)

		server.do("datagram")
		client.do("datagram")
		client.connect("")
		client.want("event", "UNREACHABLE 1")
		server.listen()
		client.connect(lookupData)
		server.want("event", "CONNECT_REQUEST 0 "+lookupData)
		server.do("reject " + serviceData)
		client.want("event", "UNREACHABLE 2 "+serviceData)
	})
}

// With Linux as the client, the table is checked against Linux's own REQ.
func TestTheAckTimeoutOptionActsAsInLinux(t *testing.T) {
	inEverySetting(t, func(t *testing.T, setting cmSetting) {
		server, client := newCMRig(t, setting, testbed.Options{}).startPeers()
		for option, servers := range map[int]int{0: 17, 8: 15, 14: 16, 16: 17, 20: 20} {
			client.do(fmt.Sprint("ack_timeout ", option))
			request(server, client)
			accept(server, client)
			client.want("qp", fmt.Sprint("mtu=1024 timeout=", option))
			server.want("qp", fmt.Sprint("mtu=1024 timeout=", servers))
		}
	})
}

func TestAKilledProgramsPeerIsTold(t *testing.T) {
	// rxepeer's kernel outlives SIGTERM for long enough to clean up, as a real one does any signal.
	kill := func(p *cmPeer) {
		if p.onRoced {
			p.Signal(syscall.SIGKILL)
		} else {
			p.Signal(syscall.SIGTERM)
		}
		equal(p.rig.t, "the exit status", p.Wait(), -1)
	}
	inEverySetting(t, func(t *testing.T, setting cmSetting) {
		r := newCMRig(t, setting, testbed.Options{})
		server, client := r.connectedPeers()
		kill(client)
		server.want("event", "DISCONNECTED 0")
		server.do("disconnect")

		client = r.startPeer(client.onRoced)
		request(server, client)
		kill(client)
		if server.onRoced {
			server.want("event", "REJECTED 4")
		} else {
			// Linux gives no event for a request that has yet to be accepted. It takes messages in order, so
			// it has had the REJ once it refuses a later request.
			r.daemon.Await("the withdrawal", func() bool { return r.daemon.Status().CM.IDs == 0 })
			prober := r.startPeer(true)
			prober.do(fmt.Sprintf("connect %v %d", r.serverAddress(), cmPort+1))
			prober.want("event", "REJECTED 8")
			kill(prober)
			server.want("accept", "Invalid argument")
		}

		client = r.startPeer(client.onRoced)
		request(server, client)
		accept(server, client)
		exchangeData(server, client)
		kill(server)
		client.want("event", "DISCONNECTED 0")

		server = r.startPeer(server.onRoced)
		server.listen()
		request(server, client)
		kill(server)
		client.want("event", "REJECTED 28")
		kill(client)
		r.wantClean()
	})
}

// A host that crashes says nothing. Its peer's requests fail, and once it is back it answers the DREQ.
func TestAConnectionToACrashedHostEnds(t *testing.T) {
	tests := newWaitingTests(t)
	defer tests.wait()
	for _, setting := range cmSettings {
		for _, crashed := range []string{"roced", "Linux"} {
			tests.run(fmt.Sprintf("%v and %s crashes", setting, crashed), func(t *testing.T) {
				r := newCMRig(t, setting, testbed.Options{})
				survivor, victim := r.connectedPeers()
				if survivor.onRoced == (crashed == "roced") {
					survivor, victim = victim, survivor
				}
				if victim.onRoced {
					r.daemon.Kill()
				}
				victim.Kill()
				survivor.want("send hello", "transport retry counter exceeded")

				if victim.onRoced {
					r.daemon = r.A.StartDaemon()
				}
				restarted := r.startPeer(victim.onRoced)
				restarted.do("datagram") // its reply says that the CM is up
				survivor.do("disconnect")
				survivor.want("event", "DISCONNECTED 0")
			})
		}
	}
}

// lossScript is a conversation that can end only if a message of its kind gets through.
type lossScript struct {
	kind       mad.Kind
	fromServer bool
	play       func(server, client *cmPeer, loss *messageLoss)
}

func wholeConnection(server, client *cmPeer, _ *messageLoss) {
	request(server, client)
	accept(server, client)
	exchangeData(server, client)
	disconnect(client, server)
}

// slowAccept waits for the repeated REQs that earn MRAs.
func slowAccept(server, client *cmPeer, loss *messageLoss) {
	request(server, client)
	server.Await("a second MRA", func() bool { return loss.passed.Hits() > 0 })
	accept(server, client)
	exchangeData(server, client)
}

// Linux keeps no final answer: it hands a repeated request to the program as a new one. roced answers again by itself.
func answerRequest(server *cmPeer, privateData, answer string) {
	times := 2
	if server.onRoced {
		times = 1
	}
	for range times {
		server.want("event", "CONNECT_REQUEST 0 "+privateData)
		server.do(answer)
	}
}

func lostReject(server, client *cmPeer, _ *messageLoss) {
	client.connect(connectData)
	answerRequest(server, connectData, "reject "+rejectData)
	client.want("event", "REJECTED 28 "+rejectData)
}

func listenForLookups(server, client *cmPeer) {
	client.do("datagram")
	server.do("datagram")
	server.listen()
}

func lostLookup(server, client *cmPeer, _ *messageLoss) {
	listenForLookups(server, client)
	client.connect(lookupData)
	server.want("event", "CONNECT_REQUEST 0 "+lookupData)
	server.want("accept "+serviceData, "")
	client.want("event", "ESTABLISHED 0 "+serviceData)
}

func lostLookupAnswer(server, client *cmPeer, _ *messageLoss) {
	listenForLookups(server, client)
	client.connect(lookupData)
	answerRequest(server, lookupData, "accept "+serviceData)
	client.want("event", "ESTABLISHED 0 "+serviceData)
}

// messageLoss drops the first CM message of a kind that passes Linux's host in one direction.
type messageLoss struct{ dropped, passed *testbed.Fault }

func loseFirst(h *testbed.Host, arriving bool, kind mad.Kind) *messageLoss {
	const destinationQP, attribute = "@th,104,24", "@th,352,16"
	match := fmt.Sprintf("%s 1 %s %d", destinationQP, attribute, kind)
	dropAt, countAt := testbed.Leaving, testbed.Direction("postrouting")
	if arriving {
		dropAt, countAt = "prerouting", testbed.Arriving
	}
	return &messageLoss{dropped: h.Filter(dropAt, match+" numgen inc mod 1000000 == 0", "drop"), passed: h.Filter(countAt, match, "")}
}

func TestEachCMMessageIsLostOnce(t *testing.T) {
	tests := newWaitingTests(t)
	defer tests.wait()
	for _, script := range []lossScript{
		{mad.KindMRA, true, slowAccept}, // the longest first
		{mad.KindREQ, false, wholeConnection},
		{mad.KindREP, true, wholeConnection},
		{mad.KindRTU, false, wholeConnection},
		{mad.KindDREQ, false, wholeConnection},
		{mad.KindDREP, true, wholeConnection},
		{mad.KindREJ, true, lostReject},
		{mad.KindSIDRREQ, false, lostLookup},
		{mad.KindSIDRREP, true, lostLookupAnswer},
	} {
		for _, setting := range cmSettings {
			tests.run(fmt.Sprintf("%v %v", script.kind, setting), func(t *testing.T) {
				r := newCMRig(t, setting, testbed.Options{}, "--backend", "packet")
				loss := loseFirst(r.B, script.fromServer == setting.rocedServes, script.kind)
				server, client := r.startPeers()
				script.play(server, client, loss)
				equal(t, "the messages dropped", loss.dropped.Hits(), 1)
				equal(t, "that another got through", loss.passed.Hits() > 0, true)
				equal(t, "roced's time-outs", r.daemon.Status().CM.Counters.TimedOut, 0)
			})
		}
	}
}
