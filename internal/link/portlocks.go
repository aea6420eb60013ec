package link

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
)

// portLocks holds RoCE's port on an interface and on its VLAN devices, whose frames the link takes too. It is
// safe for concurrent use, and nothing slow is done under its mutex.
type portLocks struct {
	own *portLock

	mutex   sync.Mutex
	vlans   map[int]*portLock
	claimed map[netip.Addr]bool
	suit    func(*portLock) error // sets a lock up for the backend in use
}

func (p *portLocks) all() []*portLock {
	return slices.AppendSeq([]*portLock{p.own}, maps.Values(p.vlans))
}

// setUp applies suit to every lock, now and later.
func (p *portLocks) setUp(suit func(*portLock) error) (err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.suit = suit
	for _, lock := range p.all() {
		err = errors.Join(err, suit(lock))
	}
	return err
}

// claim joins the groups on the interface. The VLAN devices follow at the next cover.
func (p *portLocks) claim(addresses []netip.Addr) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.claimed = map[netip.Addr]bool{}
	for _, address := range addresses {
		p.claimed[address.Unmap().WithZone("")] = true
	}
	return p.own.join(addresses)
}

// cover makes the VLAN devices that are locked, and in the claimed groups, those of the list.
func (p *portLocks) cover(vlans []netlink.Link) error {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	var failures failureList
	old := p.vlans
	p.vlans = map[int]*portLock{}
	for _, vlan := range vlans {
		index := vlan.Attrs().Index
		if err := p.keep(index, old[index]); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", vlan.Attrs().Name, err))
		}
		delete(old, index)
	}
	for _, lock := range old {
		lock.close()
	}
	if failures != nil {
		return failures
	}
	return nil
}

// keep takes a VLAN device's lock, or nil if it has none yet.
func (p *portLocks) keep(index int, lock *portLock) (err error) {
	if lock == nil {
		if lock, err = lockPort(index); err != nil {
			return err
		}
		err = p.suit(lock)
	}
	p.vlans[index] = lock
	return errors.Join(err, lock.join(slices.Collect(maps.Keys(p.claimed))))
}

// missed adds up portLock.missed.
func (p *portLocks) missed() (all, wronglyPassed uint64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, lock := range p.all() {
		some, passed := lock.missed(p.claimed)
		all, wronglyPassed = all+some, wronglyPassed+passed
	}
	return all, wronglyPassed
}

func (p *portLocks) close() {
	for _, lock := range p.all() {
		lock.close()
	}
}

// vlanKind is a variable because a kernel without VLAN devices can test this only with another kind.
var vlanKind = "vlan"

func listVLANs(parent int) ([]netlink.Link, error) {
	links, err := netlink.LinkList()
	return slices.DeleteFunc(links, func(l netlink.Link) bool {
		// With a namespace ID, the parent's index is another namespace's.
		return l.Type() != vlanKind || l.Attrs().ParentIndex != parent || l.Attrs().NetNsID >= 0
	}), err
}
