package admin

import (
	"fmt"
	"sync"
)

// seats counts each user's connections, so that one who holds many shuts out nobody else.
type seats struct {
	mutex sync.Mutex
	taken map[uint32]int
}

// take returns the function that gives the seat back, which may be called twice.
func (s *seats) take(user uint32) (leave func(), err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.taken == nil {
		s.taken = map[uint32]int{}
	}
	if s.taken[user] >= MaxClients {
		return nil, fmt.Errorf("the daemon is serving its limit of %d clients of user %d: try again", MaxClients, user)
	}
	s.taken[user]++
	return sync.OnceFunc(func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if s.taken[user]--; s.taken[user] == 0 {
			delete(s.taken, user)
		}
	}), nil
}
