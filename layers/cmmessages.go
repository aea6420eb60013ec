package layers

import "github.com/roced/roced/internal/ibcm/mad"

// CMREQ asks for a connection.
type CMREQ mad.REQ

func (m *CMREQ) wire() mad.Message { return (*mad.REQ)(m) }

// CMMRA says that a message has arrived and its answer will take a while.
type CMMRA mad.MRA

func (m *CMMRA) wire() mad.Message { return (*mad.MRA)(m) }

// CMREJ refuses or abandons a connection.
type CMREJ mad.REJ

func (m *CMREJ) wire() mad.Message { return (*mad.REJ)(m) }

// CMREP accepts a REQ.
type CMREP mad.REP

func (m *CMREP) wire() mad.Message { return (*mad.REP)(m) }

// CMRTU confirms a REP: ready to use.
type CMRTU mad.RTU

func (m *CMRTU) wire() mad.Message { return (*mad.RTU)(m) }

// CMDREQ ends a connection.
type CMDREQ mad.DREQ

func (m *CMDREQ) wire() mad.Message { return (*mad.DREQ)(m) }

// CMDREP confirms a DREQ.
type CMDREP mad.DREP

func (m *CMDREP) wire() mad.Message { return (*mad.DREP)(m) }

// CMSIDRREQ asks for the UD queue pair behind a service ID.
type CMSIDRREQ mad.SIDRREQ

func (m *CMSIDRREQ) wire() mad.Message { return (*mad.SIDRREQ)(m) }

// CMSIDRREP answers a SIDR_REQ.
type CMSIDRREP mad.SIDRREP

func (m *CMSIDRREP) wire() mad.Message { return (*mad.SIDRREP)(m) }

// cmMessages makes an empty message of each kind, in their order.
var cmMessages = [...]func() CMMessage{
	empty[CMREQ], empty[CMMRA], empty[CMREJ], empty[CMREP], empty[CMRTU], empty[CMDREQ], empty[CMDREP], empty[CMSIDRREQ], empty[CMSIDRREP],
}

func empty[T any]() CMMessage { return any(new(T)).(CMMessage) }
