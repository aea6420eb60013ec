package mr

// Binding gives a window or a fast region a range of a registered region.
type Binding struct {
	Key    Key // the view's present key
	NewKey Key // its key from now on; only the tag may differ
	Parent Key
	Addr   uint64 // in the parent
	Length uint64
	Start  uint64 // the range's address in a fast region; a window keeps the parent's addresses
	Access Access
}

// Bind points a window at a range. A length of zero unbinds a type 1 window.
func (t *Table) Bind(user User, binding Binding) error {
	t.Loans.Recall()
	// Programs do not keep a type 2 window's tag up to date, and cards do not look at it.
	if w := t.regions[binding.Key>>8]; w != nil && w.kind == Window2 {
		binding.Key = w.key
	}
	w := t.find(user.Domain, binding.Key)
	switch {
	case w == nil || binding.NewKey>>8 != binding.Key>>8:
		return ErrKey
	case w.kind < Window1,
		w.kind == Window1 && binding.Access&ZeroBased != 0,
		w.kind == Window2 && (w.valid || binding.Length == 0):
		return ErrKind
	case binding.Length == 0:
		w.unbind()
		w.key = binding.NewKey
		return nil
	}
	binding.Start = binding.Addr
	return t.bind(w, user, binding, WindowBind)
}

// FastRegister fills an empty fast region.
func (t *Table) FastRegister(user User, binding Binding) error {
	r := t.find(user.Domain, binding.Key)
	switch {
	case r == nil || binding.NewKey>>8 != binding.Key>>8:
		return ErrKey
	case r.kind != Fast || r.valid:
		return ErrKind
	}
	return t.bind(r, user, binding, LocalRead)
}

func (t *Table) bind(view *Region, user User, binding Binding, need Access) error {
	if binding.Access&(remoteChanges|LocalWrite) != 0 {
		need |= LocalWrite
	}
	if binding.Access&ZeroBased != 0 {
		binding.Start = 0
	}
	var span Span
	parent := t.find(user.Domain, binding.Parent)
	switch {
	case parent == nil || parent.kind != Registered:
		return ErrKey
	case parent.access&need != need || binding.Access&^known != 0:
		return ErrRights
	case !parent.slice(binding.Addr, binding.Length, &span) || wraps(binding.Start, binding.Length):
		return ErrBounds
	}
	view.unbind()
	parent.bindings++
	view.parent, view.span, view.start, view.valid = parent, span, binding.Start, true
	view.key, view.access, view.qp = binding.NewKey, binding.Access, user.QPN
	return nil
}

// Invalidate takes the range from a fast region or a type 2 window. A peer may invalidate only a key
// that it could use.
func (t *Table) Invalidate(user User, key Key, byPeer bool) error {
	r := t.find(user.Domain, key)
	switch {
	case r == nil,
		r.kind == Window2 && r.valid && r.qp != user.QPN,
		byPeer && (!r.valid || r.access&Remote == 0):
		return ErrKey
	case r.kind != Fast && r.kind != Window2:
		return ErrKind
	}
	t.Loans.Recall()
	r.unbind()
	return nil
}

// Unbind invalidates the type 2 windows of a queue pair that is going away, so that none passes to a
// later one with the same number.
func (t *Table) Unbind(qpn uint32) {
	for _, r := range t.regions {
		if r.kind == Window2 && r.qp == qpn {
			r.unbind()
		}
	}
}
