package session

import (
	"encoding/json"
	"errors"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
)

// queuePair is a device's with the groups that count against the session.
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

// QP returns one of the client's queue pairs. Its rings are the client's to write and may go at any call:
// use only its control verbs.
func (s *Session) QP(number uint32) (*rdma.QP, error) {
	q, err := find[*queuePair](s, protocol.KindQP, number)
	if err != nil {
		return nil, err
	}
	return q.QP, nil
}

func (s *Session) createQP(r protocol.CreateQP) (reply protocol.QP, err error) {
	if r.Number != 0 && !s.Peer.Privileged() {
		return reply, Refuse(unix.EPERM, "only root or the daemon's user may choose a queue pair's number")
	}
	config := rdma.QPConfig{
		Transport: bth.Transport(r.Transport), Number: bth.QPN(r.Number), SignalAll: r.SignalAll, AdoptMTU: r.AdoptMTU,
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

// toModify refuses a controlled Q_Key, as Linux does: with one, a client could forge management datagrams.
func (s *Session) toModify(r *protocol.ModifyQP, mask rdma.Mask) (*rdma.QP, rdma.Attributes, error) {
	a := r.Attributes.Unpack()
	if mask&rdma.SetQKey != 0 && a.QKey>>31 != 0 && !s.Peer.Privileged() {
		return nil, a, Refuse(unix.EPERM, "only root or the daemon's user may set a Q_Key with its top bit")
	}
	q, err := s.QP(r.Number)
	return q, a, err
}

func (s *Session) modifyQP(r protocol.ModifyQP) (None, error) {
	q, a, err := s.toModify(&r, rdma.Mask(r.Mask))
	if err != nil {
		return None{}, err
	}
	return None{}, q.Modify(s.ctx, a, rdma.Mask(r.Mask))
}

func (s *Session) connectQP(r protocol.ModifyQP) (None, error) {
	q, a, err := s.toModify(&r, rdma.SetQKey)
	if err != nil {
		return None{}, err
	}
	return None{}, q.Connect(s.ctx, a)
}

func (s *Session) queryQP(r protocol.Object) (protocol.Attributes, error) {
	q, err := s.QP(r.Number)
	if err != nil {
		return protocol.Attributes{}, err
	}
	a, err := q.Query()
	return protocol.AttributesOf(a), err
}

func (s *Session) qpStatus(r protocol.Object) ([]byte, error) {
	q, err := s.QP(r.Number)
	if err != nil {
		return nil, err
	}
	status, err := q.Status()
	if err != nil {
		return nil, err
	}
	return json.Marshal(status)
}

func (s *Session) setRateLimit(r protocol.Setting) (None, error) {
	q, err := s.QP(r.Number)
	if err != nil {
		return None{}, err
	}
	limit := float64(r.Value)
	if most := s.service.device.RateLimit(); most != 0 && !s.Peer.Privileged() && (limit == 0 || limit > most) {
		limit = most // the operator's cap stays
	}
	return None{}, q.SetRateLimit(limit)
}

func (s *Session) join(r protocol.Membership) (None, error) {
	q, err := find[*queuePair](s, protocol.KindQP, r.Number)
	switch group := r.Group.Addr(); {
	case err != nil, q.groups[group]:
	case s.groups >= s.service.Limits.Groups:
		err = Refuse(unix.ENOMEM, "the session has its limit of %d multicast memberships: leave some", s.groups)
	default:
		if err = q.Join(group); err == nil {
			q.groups[group] = true
			s.groups++
		}
	}
	return None{}, err
}

func (s *Session) leave(r protocol.Membership) (None, error) {
	q, err := find[*queuePair](s, protocol.KindQP, r.Number)
	if err != nil {
		return None{}, err
	}
	group := r.Group.Addr()
	if q.groups[group] {
		delete(q.groups, group)
		s.groups--
	}
	return None{}, q.Leave(group)
}
