package protocol

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/rdma"
	"github.com/roced/roced/internal/route"
)

// AddressOf returns an address's form in a frame.
func AddressOf(a rdma.Address) Address {
	return Address{
		Destination: GIDOf(a.Destination), Source: GIDOf(a.Source),
		FlowLabel: a.FlowLabel, TrafficClass: a.TrafficClass, HopLimit: a.HopLimit,
	}
}

// Unpack undoes AddressOf.
func (a Address) Unpack() rdma.Address {
	return rdma.Address{
		Destination: a.Destination.Addr(), Source: a.Source.Addr(),
		Marks: rdma.Marks{FlowLabel: a.FlowLabel, TrafficClass: a.TrafficClass, HopLimit: a.HopLimit},
	}
}

// errnos lets the device's sentinels cross the socket.
var errnos = map[error]unix.Errno{
	rdma.ErrClosed:       unix.ENODEV,
	rdma.ErrInUse:        unix.EBUSY,
	mr.ErrHasWindows:     unix.EBUSY,
	rdma.ErrQPNTaken:     unix.EEXIST,
	route.ErrNoSource:    unix.EADDRNOTAVAIL,
	route.ErrNoRoute:     unix.ENETUNREACH,
	route.ErrNoNeighbour: unix.ETIMEDOUT,
}

// Error is a refusal: an errno for a C program, and the reason for a person.
type Error struct {
	Errno  unix.Errno
	Reason string
}

func (e *Error) Error() string { return e.Reason }

func (e *Error) Unwrap() error { return e.Errno }

// Is matches the device's sentinel for the errno.
func (e *Error) Is(target error) bool {
	for sentinel, errno := range errnos {
		if target == sentinel {
			return errno == e.Errno
		}
	}
	return false
}

// ErrnoOf returns the errno that stands for an error: a sentinel's, one that it wraps, or else EINVAL.
func ErrnoOf(err error) unix.Errno {
	if errors.Is(err, context.Canceled) { // a lookup that was not waited for
		return unix.EINPROGRESS
	}
	for sentinel, errno := range errnos {
		if errors.Is(err, sentinel) {
			return errno
		}
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok && errno != 0 {
		return errno
	}
	return unix.EINVAL
}

// ViewKinds are the sources that get their range from a send request.
var ViewKinds = map[Source]mr.Kind{SourceFast: mr.Fast, SourceWindow1: mr.Window1, SourceWindow2: mr.Window2}
