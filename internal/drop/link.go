package drop

// Link counts the frames that a link lost.
type Link struct {
	// RxOverflow counts frames that arrived while the receive ring or socket buffer was full.
	RxOverflow uint64 `json:"rx_overflow"`
	// RxOversize counts frames that were too long for the link's buffers.
	RxOversize uint64 `json:"rx_oversize"`
	// RxMissed counts frames for RoCE's port that reached the host but not the rings of xdp.
	RxMissed uint64 `json:"rx_missed"`
	// RxFillRingEmpty counts the times that xdp had no room for the driver. In zero-copy the NIC then drops
	// frames, which RxOverflow does not show.
	RxFillRingEmpty uint64 `json:"rx_fill_ring_empty"`
	// TxRefused counts frames that the kernel would not send.
	TxRefused uint64 `json:"tx_refused"`
}

// Plus returns the sums.
func (d Link) Plus(other Link) Link {
	d.RxOverflow += other.RxOverflow
	d.RxOversize += other.RxOversize
	d.RxMissed += other.RxMissed
	d.RxFillRingEmpty += other.RxFillRingEmpty
	d.TxRefused += other.TxRefused
	return d
}
