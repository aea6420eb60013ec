package session

import (
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// queuePair is a device's with the groups that count against the session. Its rings are the client's to
// write: use only its control verbs.
type queuePair struct {
	*rdma.QP
	session *Session
	groups  map[netip.Addr]bool
}

func (q *queuePair) Close() error {
	q.session.groups -= len(q.groups)
	q.session.service.owners.Delete(uint32(q.Number()))
	return q.QP.Close()
}

func (s *Session) createQP(r protocol.CreateQP) (reply protocol.QP, err error) {
	if r.Number != 0 && !s.Peer.Privileged() {
		return reply, Refuse(unix.EPERM, "only root or the daemon's user may choose a queue pair's number")
	}
	config := rdma.QPConfig{
		Number: bth.QPN(r.Number), Transport: bth.Transport(r.Transport), SignalAll: r.SignalAll, AdoptMTU: r.AdoptMTU, GoBackN: r.GoBackN,
		Intake:    rdma.Intake{Key: r.IntakeKey, PeerKey: r.IntakePeerKey, Length: r.IntakeLength},
		SendDepth: int(r.SendDepth), ReceiveDepth: int(r.ReceiveDepth), Segments: int(r.Segments), Inline: int(r.Inline),
	}
	var missing [3]error
	if r.SendCQ != 0 {
		config.SendCQ, missing[0] = s.cq(r.SendCQ)
	}
	if r.ReceiveCQ != 0 {
		config.ReceiveCQ, missing[1] = s.cq(r.ReceiveCQ)
	}
	if r.SRQ != 0 {
		config.SRQ, missing[2] = find[*device.SRQ](s, protocol.KindSRQ, r.SRQ)
	}
	pd, err := s.domainWithRoom(r.Domain, protocol.KindQP)
	if err = errors.Join(err, errors.Join(missing[:]...)); err != nil {
		return reply, err
	}
	s.offerPayloads()
	q, err := pd.CreateQP(config)
	if err != nil {
		return reply, err
	}
	reply = protocol.QP{Number: uint32(q.Number()), Slot: uint32(q.Slot), Sends: s.rings.describe(q.Sends.Place())}
	if q.Receives != nil {
		reply.Receives = s.rings.describe(q.Receives.Place())
	}
	s.service.owners.Store(reply.Number, s.Peer)
	s.keep(protocol.KindQP, reply.Number, &queuePair{QP: q, session: s, groups: map[netip.Addr]bool{}})
	return reply, nil
}

// checkQKey refuses a controlled Q_Key, as Linux does: with one, a client could forge management datagrams.
func (s *Session) checkQKey(qkey uint32, mask rdma.Mask) error {
	if mask&rdma.SetQKey != 0 && qkey>>31 != 0 && !s.Peer.Privileged() {
		return Refuse(unix.EPERM, "only root or the daemon's user may set a Q_Key with its top bit")
	}
	return nil
}

func (s *Session) modifyQP(q *queuePair, r protocol.ModifyQP) (None, error) {
	if err := s.checkQKey(r.Attributes.QKey, rdma.Mask(r.Mask)); err != nil {
		return None{}, err
	}
	return None{}, q.Modify(route.NoWait, r.Attributes.Unpack(), rdma.Mask(r.Mask))
}

func (s *Session) connectQP(q *queuePair, r protocol.ModifyQP) (None, error) {
	if err := s.checkQKey(r.Attributes.QKey, rdma.SetQKey); err != nil {
		return None{}, err
	}
	return None{}, q.Connect(route.NoWait, r.Attributes.Unpack())
}

func (*Session) queryQP(q *queuePair, _ protocol.Object) (protocol.Attributes, error) {
	a, err := q.Query()
	return protocol.AttributesOf(a), err
}

func (*Session) qpStatus(q *queuePair, _ protocol.Object) ([]byte, error) { return inJSON(q.Status()) }

func (s *Session) setRateLimit(q *queuePair, r protocol.Setting) (None, error) {
	limit := float64(r.Value)
	if most := s.service.device.RateLimit(); most != 0 && !s.Peer.Privileged() && (limit == 0 || limit > most) {
		limit = most // the operator's cap stays
	}
	return None{}, q.SetRateLimit(limit)
}

func (s *Session) join(q *queuePair, r protocol.Membership) (None, error) {
	group := r.Group.Addr()
	switch {
	case q.groups[group]:
		return None{}, nil
	case s.groups >= s.service.Limits.Groups:
		return None{}, Refuse(unix.ENOMEM, "the session has its limit of %d multicast memberships: leave some", s.groups)
	}
	err := q.Join(group)
	if err == nil {
		q.groups[group] = true
		s.groups++
	}
	return None{}, err
}

func (s *Session) leave(q *queuePair, r protocol.Membership) (None, error) {
	group := r.Group.Addr()
	if q.groups[group] {
		delete(q.groups, group)
		s.groups--
	}
	return None{}, q.Leave(group)
}
