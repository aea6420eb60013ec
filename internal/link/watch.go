package link

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"go.uber.org/zap"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/link/mode"
)

const (
	// These let a deaf link be left within half of the 540 ms for which perftest retries.
	auditEvery, idleAuditEvery = 25 * time.Millisecond, 100 * time.Millisecond
	// recountEvery finds most new queues before they get a frame. An audit finds the rest.
	recountEvery  = time.Second
	complainEvery = time.Minute
)

var errUnlistedQueue = errors.New("the interface does not list it")

// watcher does a link's slow work, in the link's network namespace.
type watcher struct {
	*interfaceLink
	// mayLeave says that the plan has the packet backend to go to.
	mayLeave bool

	deafness   deafness
	recountAt  clock.Instant
	complainAt clock.Instant
}

func (w *watcher) run() {
	defer close(w.stopped)
	audit := time.NewTimer(auditEvery)
	if w.xdp == nil {
		audit.Stop()
	}
	for {
		select {
		case <-w.stop:
			return
		case <-w.reclaimed:
			w.coverVLANs()
		case <-audit.C:
			before, missed := w.deafness.last, w.missed.Load()
			switch cause := w.audit(clock.Now()); {
			case cause != "" && w.respond(cause):
			case w.deafness.last == before && w.missed.Load() == missed:
				audit.Reset(idleAuditEvery)
			default:
				audit.Reset(auditEvery)
			}
		}
	}
}

// coverVLANs follows each Claim: a VLAN device matters once it has an address.
func (w *watcher) coverVLANs() {
	if w.Info().KernelHeaders {
		return // their frames do not reach the socket
	}
	vlans, err := listVLANs(w.iface.Index)
	for tries := 1; tries < 10 && errors.Is(err, netlink.ErrDumpInterrupted); tries++ {
		vlans, err = listVLANs(w.iface.Index)
	}
	if err == nil {
		err = w.locks.cover(vlans)
	}
	if err != nil {
		w.config.Log.Warn("cannot hold RoCE's port or groups on the VLAN devices", zap.Error(err))
	}
}

// audit returns the likely cause if the link is deaf.
func (w *watcher) audit(now clock.Instant) string {
	e := evidence{wronglyPassed: w.countMissed()}
	e.Audit = w.xdp.Audit()
	w.missed.Add(e.Vanished - w.deafness.last.Vanished)
	if e.Stranded > w.deafness.last.Stranded || now >= w.recountAt {
		w.recountAt = now.Add(recountEvery)
		e.queueErr = w.serveQueues()
	}
	return w.deafness.judge(now, e)
}

// serveQueues fails unless it finds a new queue and serves all.
func (w *watcher) serveQueues() error {
	info := w.Info()
	served, err := w.xdp.ServeQueues()
	if served == info.Queues && err == nil {
		return errUnlistedQueue
	}
	if served > info.Queues {
		w.config.Log.Info("serving new receive queues", zap.Int("queues", served))
		info.Queues = served
		w.info.Store(&info)
		w.Wake() // so that the loop sleeps on them too
	}
	return err
}

// respond reports whether the link has left xdp.
func (w *watcher) respond(cause string) bool {
	remedy := "use the backend auto or packet"
	if w.mayLeave {
		err := w.leaveXDP(cause)
		if err == nil {
			return true
		}
		w.mayLeave, remedy = false, "none: "+err.Error()
	}
	if now := clock.Now(); now >= w.complainAt {
		w.complainAt = now.Add(complainEvery)
		w.config.Log.Error("RoCE frames reach the host but not roced",
			zap.String("likely_cause", cause), zap.String("remedy", remedy), zap.Uint64("rx_missed", w.missed.Load()))
	}
	return false
}

// leaveXDP keeps the program attached, passing everything: detaching would take the port down for longer than
// any peer retries.
func (w *watcher) leaveXDP(cause string) error {
	packet, err := w.openPacket()
	if err != nil {
		return errors.Join(fmt.Errorf("open the packet backend: %w", err), w.locks.setUp((*portLock).keepMissed))
	}
	if err := w.stopSteering(); err != nil {
		return errors.Join(err, packet.close())
	}
	left := mode.Mode(w.Info().Mode).Label()
	next := &handover{packet, make(chan struct{})}
	w.successor.Store(next)
	w.Wake()
	select {
	case <-next.taken:
	case <-w.stop:
		return nil
	}
	w.publish(packet, mode.Packet, left+" was deaf: "+cause)
	w.config.Log.Warn("moved to the packet backend, because RoCE frames reached the host but not roced",
		zap.String("left", left), zap.String("likely_cause", cause), zap.Uint64("rx_missed", w.missed.Load()),
		zap.String("remedy", "set the backend to packet, so that no XDP program is attached"))
	close(w.moved)
	if err := w.xdp.CloseSockets(); err != nil {
		w.config.Log.Warn("cannot close the AF_XDP sockets", zap.Error(err))
	}
	return nil
}
