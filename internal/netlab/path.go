package netlab

import (
	"errors"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// Path is what lies between two hosts on one subnet. The zero value is a plain switch.
type Path struct {
	// Bottleneck, unless zero, is the switch's port to each host.
	Bottleneck Bottleneck
	// Impairment, unless zero, cuts the switch in two and puts a delay line between the halves.
	Impairment Impairment
}

// SwitchPorts are a Switch's interfaces to its two hosts.
var SwitchPorts = [2]string{"toA", "toB"}

// Switch is the namespace in which a Path is made.
type Switch struct {
	*Host
	line *DelayLine
}

// ConnectThrough is Connect with a path between the ends, which lasts until the switch is closed.
func ConnectThrough(a, b End, wire Wire, path Path) (*Switch, error) {
	host, err := NewHost()
	if err != nil {
		return nil, err
	}
	s := &Switch{Host: host}
	if err := s.build([2]End{a, b}, wire, path); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// Close ends the path.
func (s *Switch) Close() (err error) {
	if s.line != nil {
		err, s.line = s.line.Close(), nil
	}
	return errors.Join(err, s.Host.Close())
}

func (s *Switch) build(ends [2]End, wire Wire, path Path) (err error) {
	for side, port := range SwitchPorts {
		if err := Connect(ends[side], End{Host: s.Host, Name: port}, wire); err != nil {
			return err
		}
		if path.Bottleneck != (Bottleneck{}) {
			if err := s.Shape(port, path.Bottleneck); err != nil {
				return err
			}
		}
	}
	if path.Impairment == (Impairment{}) {
		return s.Bridge("fabric", SwitchPorts[:]...)
	}
	taps := [2]string{"lineA", "lineB"}
	if s.line, err = s.NewDelayLine(taps, path.Impairment); err != nil {
		return err
	}
	return errors.Join(s.Bridge("fabricA", SwitchPorts[0], taps[0]), s.Bridge("fabricB", SwitchPorts[1], taps[1]),
		ends[0].learn(ends[1]), ends[1].learn(ends[0]))
}

// learn makes the other end a permanent neighbour, because a lost ARP packet costs a second.
func (e End) learn(other End) error {
	ours, errOurs := e.Host.netlink.LinkByName(e.Name)
	theirs, errTheirs := other.Host.netlink.LinkByName(other.Name)
	if err := errors.Join(errOurs, errTheirs); err != nil {
		return err
	}
	for _, text := range other.Addresses {
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return err
		}
		err = e.Host.netlink.NeighSet(&netlink.Neigh{
			LinkIndex: ours.Attrs().Index, State: netlink.NUD_PERMANENT, IP: prefix.Addr().AsSlice(), HardwareAddr: theirs.Attrs().HardwareAddr,
		})
		if err != nil {
			return err
		}
	}
	return nil
}
