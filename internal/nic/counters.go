package nic

import (
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/qp"
)

// Counters name every way in which a packet can be dropped, beside the traffic.
type Counters struct {
	RxPackets uint64 `json:"rx_packets"`
	RxBytes   uint64 `json:"rx_bytes"` // from the BTH to the ICRC
	RxTrains  uint64 `json:"rx_trains"`
	TxPackets uint64 `json:"tx_packets"`
	TxBytes   uint64 `json:"tx_bytes"`
	TxTrains  uint64 `json:"tx_trains"`

	TxStalled uint64 `json:"tx_stalled"` // dropped because the link stayed full

	ECNMarked      uint64 `json:"np_ecn_marked_roce_packets"`
	CNPSent        uint64 `json:"np_cnp_sent"`
	OverrunCNPSent uint64 `json:"overrun_cnp_sent"` // those of CNPSent that a filling receive ring caused
	CNPHandled     uint64 `json:"rp_cnp_handled"`
	OffloadRefused uint64 `json:"offload_refused"` // peers that take single packets but not trains

	qp.Counters
	link.Drops
}

// Counters returns the present counts.
func (n *NIC) Counters() Counters {
	c := n.counters
	c.Counters, c.Drops = n.Engine.Counters, n.wire.link.Drops()
	return c
}
