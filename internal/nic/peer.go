package nic

import (
	"net/netip"

	"github.com/roced/roced/internal/qp"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/route"
)

// peer is what the paths to one host share.
type peer struct {
	*qp.Peer
	address netip.Addr
	local   bool
	paths   int

	pushing, fetching, answering gate
	clients                      map[*Bell]*lanes

	trains
}

// lanes are one client's at a peer's gates. Queue pairs that the peer has not lately answered have lanes of their own,
// since they may be dead, and there may be thousands.
type lanes struct {
	endpoints                     int
	pushes, fetches, answers      lane
	doubtedPushes, doubtedFetches lane
}

func (n *NIC) peerAt(hop route.Hop) *peer {
	p := n.peers[hop.Destination]
	if p == nil {
		p = &peer{Peer: n.Engine.NewPeer(n.lossless(hop.Local)), address: hop.Destination, local: hop.Local, trains: n.newTrains(hop)}
		n.initGate(&p.pushing, pushGate)
		n.initGate(&p.fetching, fetchGate)
		n.initGate(&p.answering, answerGate)
		p.pushing.window, p.fetching.window, p.answering.pace = &p.Pushes, &p.Fetches, &p.Answers
		n.peers[hop.Destination] = p
	}
	p.paths++
	return p
}

func (n *NIC) releasePeer(p *peer) {
	p.paths--
	if p.paths > 0 {
		return
	}
	for _, g := range []*gate{&p.pushing, &p.fetching, &p.answering} {
		g.place.leave()
		n.Engine.Timers.Stop(&g.timer)
	}
	delete(n.peers, p.address)
}

// join returns a client's lanes for one more of its queue pairs.
func (p *peer) join(client *Bell) *lanes {
	l := p.clients[client]
	if l == nil {
		l = &lanes{}
		l.pushes.init(&p.pushing)
		l.doubtedPushes.init(&p.pushing)
		l.fetches.init(&p.fetching)
		l.doubtedFetches.init(&p.fetching)
		l.answers.init(&p.answering)
		if p.clients == nil {
			p.clients = map[*Bell]*lanes{}
		}
		p.clients[client] = l
	}
	l.endpoints++
	return l
}

func (p *peer) leave(client *Bell) {
	l := p.clients[client]
	if l.endpoints--; l.endpoints == 0 {
		delete(p.clients, client)
	}
}

// laneFor returns where a queue pair's requests wait.
func (e *Endpoint) laneFor(wants qp.Wants) *lane {
	trusted, fetching := e.Heard() && !e.Silent(), wants&qp.WantsFetch != 0
	switch l := e.lanes; {
	case l == nil || e.State() == queue.Error:
		return &e.bell.open
	case trusted && fetching:
		return &l.fetches
	case trusted:
		return &l.pushes
	case fetching:
		return &l.doubtedFetches
	default:
		return &l.doubtedPushes
	}
}
