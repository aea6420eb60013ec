package protocol

import (
	"strconv"

	"github.com/roced/roced/internal/rdma"
)

// PortFiles returns the text of the sysfs files that change while a program runs, by their paths under the port's
// directory. The counters have a ConnectX's names.
func PortFiles(up bool, c *rdma.Counters) map[string]string {
	files := map[string]string{"state": "4: ACTIVE", "phys_state": "5: LinkUp"}
	if !up {
		files = map[string]string{"state": "1: DOWN", "phys_state": "3: Disabled"}
	}
	const word = 4 // the unit of a port's data counters
	for path, count := range map[string]uint64{
		"counters/port_xmit_data":     c.TxBytes / word,
		"counters/port_rcv_data":      c.RxBytes / word,
		"counters/port_xmit_packets":  c.TxPackets,
		"counters/port_rcv_packets":   c.RxPackets,
		"counters/port_xmit_discards": c.TxStalled + c.TxRefused,
		"counters/port_rcv_errors":    c.ICRCErrors + c.BadIPHeader + c.BadUDPLength + c.ShortPacket,

		"hw_counters/duplicate_request":          c.DuplicateRequest,
		"hw_counters/implied_nak_seq_err":        c.ImpliedNakSeqErr,
		"hw_counters/local_ack_timeout_err":      c.LocalAckTimeoutErr,
		"hw_counters/np_cnp_sent":                c.CNPSent,
		"hw_counters/np_ecn_marked_roce_packets": c.ECNMarked,
		"hw_counters/out_of_buffer":              c.OutOfBuffer,
		"hw_counters/out_of_sequence":            c.OutOfSequence,
		"hw_counters/packet_seq_err":             c.PacketSeqErr,
		"hw_counters/req_cqe_error":              c.ReqCQEError,
		"hw_counters/req_cqe_flush_error":        c.ReqCQEFlushError,
		"hw_counters/resp_cqe_error":             c.RespCQEError,
		"hw_counters/resp_cqe_flush_error":       c.RespCQEFlushError,
		"hw_counters/resp_local_length_error":    c.RespLocalLengthError,
		"hw_counters/resp_remote_access_errors":  c.RespRemoteAccessErrors,
		"hw_counters/rnr_nak_retry_err":          c.RNRNakRetryErr,
		"hw_counters/rp_cnp_handled":             c.CNPHandled,
		"hw_counters/rx_atomic_requests":         c.RxAtomicRequests,
		"hw_counters/rx_icrc_encapsulated":       c.ICRCErrors,
		"hw_counters/rx_read_requests":           c.RxReadRequests,
		"hw_counters/rx_write_requests":          c.RxWriteRequests,
	} {
		files[path] = strconv.FormatUint(count, 10)
	}
	return files
}
