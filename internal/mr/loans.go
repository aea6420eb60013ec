package mr

// Loans are payloads that packets between a device's own queue pairs have left in the sender's memory, so that each
// is copied once. The receiver takes them in order, before the step that lent them ends. Whatever gives such memory
// back to its program sooner must Recall first.
type Loans struct {
	payloads [][]byte
	rooms    [][]byte // the payloads' places in their packets
	settled  int      // so many have been received or recalled
}

// Loan names a lent payload. They count up from one, and zero is none.
type Loan uint32

// Lend stands for copying a payload to its room.
func (l *Loans) Lend(room, payload []byte) Loan {
	l.payloads, l.rooms = append(l.payloads, payload), append(l.rooms, room)
	return Loan(len(l.payloads))
}

// Any reports whether something is lent.
func (l *Loans) Any() bool { return len(l.payloads) > 0 }

// From returns the payloads of a loan and of those after it. Earlier ones are done with.
func (l *Loans) From(first Loan) [][]byte {
	l.settled = max(l.settled, int(first)-1)
	return l.payloads[first-1:]
}

// Recall copies the payloads to their rooms after all.
func (l *Loans) Recall() {
	for ; l.settled < len(l.rooms); l.settled++ {
		room := l.rooms[l.settled]
		copy(room, l.payloads[l.settled])
		l.payloads[l.settled] = room
	}
}

// End forgets all loans.
func (l *Loans) End() {
	clear(l.payloads)
	*l = Loans{payloads: l.payloads[:0], rooms: l.rooms[:0]}
}
