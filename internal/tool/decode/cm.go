package decode

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/google/gopacket"

	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/layers"
)

// cmMessage is a connection manager message, as its fields in the order of the text.
type cmMessage []cmField

type cmField struct {
	key    string
	format string // for the text; with none, only JSON has the field
	value  any
}

func (m *cmMessage) add(key, format string, value any) { *m = append(*m, cmField{key, format, value}) }

func (m cmMessage) MarshalJSON() ([]byte, error) {
	object := map[string]any{}
	for _, f := range m {
		object[f.key] = f.value
	}
	return json.Marshal(object)
}

// cmOf returns the message in a packet, or nil.
func cmOf(t *layers.BTH) (m cmMessage) {
	var cm layers.CM
	if t.NextLayerType() != layers.LayerTypeCM || cm.DecodeFromBytes(t.Payload, gopacket.NilDecodeFeedback) != nil {
		return nil
	}
	m.add("message", "%s", cm.Name())
	m.add("transaction", "", hex64(cm.TransactionID))
	var private []byte
	switch c := cm.Message.(type) {
	case *layers.CMREQ:
		m.add("local_id", "%#x", c.LocalID)
		private = m.addService(c.ServiceID, c.Private[:])
		m.addOffer(c.GUID, c.QPN, c.StartingPSN, c.ResponderResources, c.InitiatorDepth, c.RNRRetryCount, c.SRQ)
		m.addPath(c)
	case *layers.CMREP:
		m.addIDs(c.LocalID, c.RemoteID)
		m.addOffer(c.GUID, c.QPN, c.StartingPSN, c.ResponderResources, c.InitiatorDepth, c.RNRRetryCount, c.SRQ)
		m.add("ack_delay", "", c.AckDelay)
		private = c.Private[:]
	case *layers.CMMRA:
		m.addIDs(c.LocalID, c.RemoteID)
		m.add("answers", "", c.Answers)
		m.add("service_timeout", "%d", c.ServiceTimeout)
		private = c.Private[:]
	case *layers.CMREJ:
		m.addIDs(c.LocalID, c.RemoteID)
		m.add("answers", "", c.Answers)
		m.add("reason", "%d", c.Reason)
		m.add("reason_name", "%q", mad.Reason(c.Reason).String())
		private = c.Private[:]
	case *layers.CMRTU:
		m.addIDs(c.LocalID, c.RemoteID)
		private = c.Private[:]
	case *layers.CMDREQ:
		m.addIDs(c.LocalID, c.RemoteID)
		m.add("remote_qpn", "0x%06x", c.RemoteQPN)
		private = c.Private[:]
	case *layers.CMDREP:
		m.addIDs(c.LocalID, c.RemoteID)
		private = c.Private[:]
	case *layers.CMSIDRREQ:
		m.add("request_id", "%#x", c.RequestID)
		private = m.addService(c.ServiceID, c.Private[:])
	case *layers.CMSIDRREP:
		m.add("request_id", "%#x", c.RequestID)
		m.addService(c.ServiceID, nil)
		m.add("status", "%d", c.Status)
		m.add("status_name", "%q", mad.Status(c.Status).String())
		m.add("qpn", "0x%06x", c.QPN)
		m.add("q_key", "%#x", c.QKey)
		private = c.Private[:]
	}
	private = bytes.TrimRight(private, "\x00")
	if len(private) > 0 {
		m.add("private", "%s", hex.EncodeToString(private))
	}
	return m
}

func (m *cmMessage) addIDs(local, remote uint32) {
	m.add("local_id", "%#x", local)
	m.add("remote_id", "%#x", remote)
}

// addService returns the private data that is the program's.
func (m *cmMessage) addService(id uint64, private []byte) []byte {
	space, port, known := mad.SplitService(id)
	if !known {
		m.add("service_id", "%#x", hex64(id))
		return private
	}
	m.add("service_id", "", hex64(id))
	m.add("port_space", "%s", space.String())
	m.add("port", "%d", port)
	header, ok := mad.ParseIPHeader(private)
	if !ok {
		return private
	}
	m.add("src", "", header.Source.Addr())
	m.add("src_port", "%d", header.Source.Port())
	m.add("dst", "", header.Destination)
	return private[mad.IPHeaderSize:]
}

func (m *cmMessage) addOffer(guid uint64, qpn, psn uint32, responder, initiator, rnrRetry uint8, srq bool) {
	m.add("guid", "", hex64(guid))
	m.add("qpn", "0x%06x", qpn)
	m.add("starting_psn", "%d", psn)
	m.add("responder_resources", "%d", responder)
	m.add("initiator_depth", "%d", initiator)
	m.add("rnr_retry", "%d", rnrRetry)
	m.add("srq", "", srq)
}

func (m *cmMessage) addPath(c *layers.CMREQ) {
	m.add("transport", "%s", [...]string{"RC", "UC", "RD", "extended"}[c.Transport])
	if mtu := mad.MTUOf(c.MTU); mtu.Valid() {
		m.add("path_mtu", "%d", mtu)
	} else {
		m.add("error", "%q", fmt.Sprintf("no path MTU has the code %d", c.MTU))
	}
	m.add("retry", "%d", c.RetryCount)
	m.add("ack_timeout", "%d", c.AckTimeout)
	m.add("local_cm_timeout", "", c.LocalTimeout)
	m.add("remote_cm_timeout", "", c.RemoteTimeout)
	m.add("max_cm_retries", "", c.MaxRetries)
	m.add("local_gid", "", c.LocalGID)
	m.add("remote_gid", "", c.RemoteGID)
	m.add("traffic_class", "", c.TrafficClass)
	m.add("flow_label", "", c.FlowLabel)
}
