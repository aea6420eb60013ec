package connmgr

// Reconfigure gives later datagrams a checked configuration. Starts that were accepted keep theirs.
func (m *Manager) Reconfigure(config Config) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.config = config
	m.table.SetRules(config.Rules)
}

// Move listens on another port instead, or on none for zero. If it fails, the old port stays.
func (m *Manager) Move(port uint16) error {
	m.mutex.Lock()
	old := len(m.sockets)
	same := old == 0 && port == 0 || old > 0 && m.sockets[0].port == port
	m.mutex.Unlock()
	if same {
		return nil
	}
	if port != 0 {
		if err := m.Listen(port); err != nil {
			return err
		}
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	for _, s := range m.sockets[:old] {
		s.conn.Close()
	}
	m.sockets = m.sockets[old:]
	return nil
}
