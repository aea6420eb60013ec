package rdma

import (
	"github.com/roced/roced/internal/drop"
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

	TransportCounters
	drop.Link
}

// TransportCounters add up over all queue pairs. Names that ConnectX uses keep its meaning.
type TransportCounters struct {
	drop.Counts

	// As responder.
	RxWriteRequests   uint64 `json:"rx_write_requests"`
	RxSendRequests    uint64 `json:"rx_send_requests"`
	RxReadRequests    uint64 `json:"rx_read_requests"`
	RxAtomicRequests  uint64 `json:"rx_atomic_requests"`
	RespCQEError      uint64 `json:"resp_cqe_error"`
	RespCQEFlushError uint64 `json:"resp_cqe_flush_error"`
	KeptPackets       uint64 `json:"kept_packets"` // early packets kept until the gap before them filled

	// As requester.
	RetransmittedPackets uint64 `json:"retransmitted_packets"`
	Probes               uint64 `json:"probes"`
	SelectiveRepairs     uint64 `json:"selective_repairs"`      // gaps mended by sending only what was missing
	WindowCuts           uint64 `json:"congestion_window_cuts"` // times that loss cut a path's window
	PacketSeqErr         uint64 `json:"packet_seq_err"`         // sequence NAKs received
	ImpliedNakSeqErr     uint64 `json:"implied_nak_seq_err"`    // gaps in READ and atomic responses
	RNRNakRetryErr       uint64 `json:"rnr_nak_retry_err"`      // RNR NAKs received
	LocalAckTimeoutErr   uint64 `json:"local_ack_timeout_err"`
	ReqCQEError          uint64 `json:"req_cqe_error"`
	ReqCQEFlushError     uint64 `json:"req_cqe_flush_error"`

	MTUMismatch uint64 `json:"mtu_mismatch"`
	CQOverflow  uint64 `json:"cq_overflow"`
}

// Stats count one queue pair's traffic. Bytes are payload, each counted once.
type Stats struct {
	SentPackets          uint64 `json:"sent_packets"`
	ReceivedPackets      uint64 `json:"received_packets"`
	RetransmittedPackets uint64 `json:"retransmitted_packets"`
	SentBytes            uint64 `json:"sent_bytes"`
	ReceivedBytes        uint64 `json:"received_bytes"`
	// AckedPackets counts the request PSNs that the peer has confirmed.
	AckedPackets uint64 `json:"acked_packets"`
	Timeouts     uint64 `json:"timeouts"`
}
