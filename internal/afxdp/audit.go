package afxdp

// Audit is what has happened between the XDP program and the rings. The counts are since Open.
type Audit struct {
	// Vanished frames were redirected, but their socket neither got nor dropped them. So it goes when the
	// program runs on another device than the socket's, and on a driver that cannot redirect.
	Vanished uint64
	// Unserved frames came in on a queue that had no socket. Stranded are those whose queue still has none.
	Unserved, Stranded uint64
	// Redirected frames show whether the link is in use.
	Redirected uint64
}

// ledger is the auditor's account of one queue.
type ledger struct {
	redirected uint64 // at the last audit, so those frames have had time to arrive
	producer   uint32
	arrived    uint64 // descriptors
	dropped    uint64
	vanished   uint64
}

// Audit compares what the program has sent with what the rings have got, and wakes any driver that is still
// waiting for chunks. Leave tens of milliseconds between calls. On a healthy device it makes no system call.
func (d *Device) Audit() (audit Audit) {
	queues := *d.served.Load()
	for index := range d.config.MaxQueues {
		steered := d.kernel.Steered(index)
		audit.Redirected += steered.Redirected
		audit.Unserved += steered.Unserved
		if index >= len(queues) {
			audit.Stranded += steered.Unserved
			continue
		}
		q := queues[index]
		audit.Vanished += q.vanished(steered.Redirected)
		// The driver may have asked just after Release looked.
		if q.Fill.needsWakeup() {
			q.Wake()
		}
	}
	return audit
}

// vanished never overstates: frames that are still in the ring count once for each of their chunks.
func (q *queue) vanished(redirected uint64) uint64 {
	l := &q.ledger
	continued := q.continued.Load()
	producer := q.RX.Producer.Load()
	l.arrived += uint64(producer - l.producer)
	l.producer = producer
	frames := l.arrived - continued
	if l.redirected > frames+l.dropped+l.vanished {
		l.dropped = overflow(q.Statistics())
	}
	if known := frames + l.dropped; l.redirected > known+l.vanished {
		l.vanished = l.redirected - known
	}
	l.redirected = redirected
	return l.vanished
}
