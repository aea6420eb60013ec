package link

// Sighting is a frame, or some packets of a train, as a Tap is shown it. Its memory is lent for the call.
type Sighting struct {
	// Header is nil for a frame that is all in Payload. Otherwise it holds the Ethernet, IP and UDP headers
	// of a train, and Payload is cut at Stride into packets whose IPv4 IDs count up from Header's plus First.
	Header, Payload []byte
	Stride, First   int
	Tag             uint16

	Way Way
	// Dropped names the counter of the reason, if the packets went no further.
	Dropped string
}

// Way is where a packet was going.
type Way uint8

// The ways. Local is from one of our queue pairs to another.
const (
	Inbound Way = iota
	Outbound
	Local
)

// Tap is shown packets on the engine's loop. It must neither block nor allocate.
type Tap interface{ See(Sighting) }

// Tapped is a link that shows its Tap, if it has one, what it sends. The engine shows what arrives, since
// only it knows the verdict.
type Tapped struct {
	Link
	Tap  Tap
	room []byte
}

// Reserve implements Link.
func (t *Tapped) Reserve(size int) []byte {
	t.room = t.Link.Reserve(size)
	return t.room
}

// Commit implements Link.
func (t *Tapped) Commit(size, header, stride int) {
	if stride == 0 {
		t.See(Sighting{Payload: t.room[:size], Way: Outbound})
	} else {
		t.See(Sighting{Header: t.room[:header], Payload: t.room[header:size], Stride: stride, Way: Outbound})
	}
	t.Link.Commit(size, header, stride)
}

// See lets a wrapper around this link show what it keeps from going further.
func (t *Tapped) See(s Sighting) {
	if t.Tap != nil {
		t.Tap.See(s)
	}
}
