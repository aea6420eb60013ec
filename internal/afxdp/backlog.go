package afxdp

// Backlog returns the chunks that wait in the fullest receive ring, as of the last Release, and how many a
// ring holds. A frame takes one chunk, or two if it is longer than chunkRoom.
func (r *receiver) Backlog() (waiting, capacity int) {
	for i := range r.queues {
		q := &r.queues[i]
		waiting = max(waiting, int(q.arrived-q.next))
	}
	return waiting, r.queues[0].chunks
}
