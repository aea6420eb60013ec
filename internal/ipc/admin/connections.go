package admin

import (
	"fmt"
	"sync"
)

// connectionCounts counts each user's connections, so that one who holds many shuts out nobody else.
type connectionCounts struct {
	mutex  sync.Mutex
	byUser map[uint32]int
}

// add counts a connection until release, which may be called twice.
func (c *connectionCounts) add(user uint32) (release func(), err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.byUser == nil {
		c.byUser = map[uint32]int{}
	}
	if c.byUser[user] >= MaxClients {
		return nil, fmt.Errorf("the daemon is serving its limit of %d clients of user %d: try again", MaxClients, user)
	}
	c.byUser[user]++
	return sync.OnceFunc(func() {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.byUser[user]--
		if c.byUser[user] == 0 {
			delete(c.byUser, user)
		}
	}), nil
}
