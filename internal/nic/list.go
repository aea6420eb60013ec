package nic

// list is a queue whose members carry their own links, so that they join and leave it in constant time.
type list[T any] struct{ first, last *member[T] }

// member is a place in one list at most.
type member[T any] struct {
	owner      T
	in         *list[T]
	prev, next *member[T]
}

func (l *list[T]) empty() bool { return l.first == nil }

// push moves a member to the end of the list.
func (l *list[T]) push(m *member[T]) {
	m.leave()
	m.in, m.prev = l, l.last
	if l.last == nil {
		l.first = m
	} else {
		l.last.next = m
	}
	l.last = m
}

func (m *member[T]) leave() {
	l := m.in
	if l == nil {
		return
	}
	if m.prev == nil {
		l.first = m.next
	} else {
		m.prev.next = m.next
	}
	if m.next == nil {
		l.last = m.prev
	} else {
		m.next.prev = m.prev
	}
	m.in, m.prev, m.next = nil, nil, nil
}
