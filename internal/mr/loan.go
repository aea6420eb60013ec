package mr

// Loan gives a window or a fast region a range of a registered region.
type Loan struct {
	Key    Key // the borrower's present key
	NewKey Key // its key from now on; only the tag may differ
	Lender Key
	Addr   uint64 // in the lender
	Length uint64
	Start  uint64 // the range's address in a fast region; a window keeps the lender's addresses
	Access Access
}

// Bind points a window at a range. A length of zero unbinds a type 1 window.
func (t *Table) Bind(user User, loan Loan) error {
	// Programs do not keep a type 2 window's tag up to date, and cards do not look at it.
	if w := t.regions[loan.Key>>8]; w != nil && w.kind == Window2 {
		loan.Key = w.key
	}
	w := t.find(user.Domain, loan.Key)
	switch {
	case w == nil || loan.NewKey>>8 != loan.Key>>8:
		return ErrKey
	case w.kind < Window1,
		w.kind == Window1 && loan.Access&ZeroBased != 0,
		w.kind == Window2 && (w.valid || loan.Length == 0):
		return ErrKind
	case loan.Length == 0:
		w.giveBack()
		w.key = loan.NewKey
		return nil
	}
	loan.Start = loan.Addr
	return t.lend(w, user, loan, WindowBind)
}

// FastRegister fills an empty fast region.
func (t *Table) FastRegister(user User, loan Loan) error {
	r := t.find(user.Domain, loan.Key)
	switch {
	case r == nil || loan.NewKey>>8 != loan.Key>>8:
		return ErrKey
	case r.kind != Fast || r.valid:
		return ErrKind
	}
	return t.lend(r, user, loan, LocalRead)
}

func (t *Table) lend(borrower *Region, user User, loan Loan, need Access) error {
	if loan.Access&(remoteChanges|LocalWrite) != 0 {
		need |= LocalWrite
	}
	if loan.Access&ZeroBased != 0 {
		loan.Start = 0
	}
	var span Span
	lender := t.find(user.Domain, loan.Lender)
	switch {
	case lender == nil || lender.kind != Registered:
		return ErrKey
	case lender.access&need != need || loan.Access&^known != 0:
		return ErrRights
	case !lender.slice(loan.Addr, loan.Length, &span) || wraps(loan.Start, loan.Length):
		return ErrBounds
	}
	borrower.giveBack()
	lender.borrowers++
	borrower.lender, borrower.span, borrower.start, borrower.valid = lender, span, loan.Start, true
	borrower.key, borrower.access, borrower.qp = loan.NewKey, loan.Access, user.QPN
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
	r.giveBack()
	return nil
}

// Unbind invalidates the type 2 windows of a queue pair that is going away, so that none passes to a
// later one with the same number.
func (t *Table) Unbind(qpn uint32) {
	for _, r := range t.regions {
		if r.kind == Window2 && r.qp == qpn {
			r.giveBack()
		}
	}
}
