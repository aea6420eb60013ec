package icrc

// byID is what each byte of an IPv4 ID, high then low, adds to the state at the end of the BTH.
var byID [2][256]State

func fillByID() {
	const idOffset = 4
	for half := range byID {
		for b := range byID[half] {
			var headers [ipv4NetworkSize + bthSize]byte
			headers[idOffset+half] = byte(b)
			byID[half][b] = updateSlicing(0, headers[:])
		}
	}
}

// Vary takes the state that Begin gave for headers which end with the BTH, and returns the state for the same
// headers with the given bits of the IPv4 ID and the PSN flipped. A CRC is linear, so that is five look-ups.
func (s State) Vary(id uint16, psn uint32) State {
	return s ^ byID[0][id>>8] ^ byID[1][byte(id)] ^
		adjacent[2][byte(psn>>16)] ^ adjacent[1][byte(psn>>8)] ^ adjacent[0][byte(psn)]
}
