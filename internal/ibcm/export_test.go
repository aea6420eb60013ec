package ibcm

// Entries counts what the manager's tables hold.
func (m *Manager) Entries() int {
	return len(m.ports) + len(m.byLocalID) + len(m.byPeerID) + len(m.byPeerQPN) + len(m.early.guests) + len(m.early.held)
}

// StatusPage is how many IDs a status reads in a step.
const StatusPage = statusPage
