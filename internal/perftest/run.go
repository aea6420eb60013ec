package perftest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/roced/roced/internal/rdma"
)

// Run performs one test on a device. Its TCP connection is made in the calling thread's network namespace.
// For -R and -z the device must be a cm.Provider too.
func Run(ctx context.Context, d rdma.Device, options Options, reporter Reporter) error {
	port := d.Port()
	if err := errors.Join(options.Validate(), options.checkAddress(port)); err != nil {
		return err
	}
	var undo cleanup
	defer undo.run()
	if options.usesCM() {
		connector, c, err := meetOverCM(ctx, d, options, reporter, &undo)
		if err != nil {
			return err
		}
		if err = runOver(ctx, c, connector, connector.local, d, options, reporter); err != nil {
			c.breakOff()
		}
		return errors.Join(err, reporter.End())
	}
	conn, err := meet(ctx, options, port.Name, reporter)
	if err != nil {
		return err
	}
	undo.add(conn.Close)
	local := conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr()
	return errors.Join(runOver(ctx, newChannel(conn, options.client()), nil, local, d, options, reporter), reporter.End())
}

// runOver performs the test on a side channel whose end here is local. Over TCP the connector is nil.
func runOver(ctx context.Context, c *channel, connector *connector, local netip.Addr, d rdma.Device, options Options, reporter Reporter) (err error) {
	c.scale = options.TimeScale
	if !options.RDMACM {
		if local, err = options.localAddress(d.Port(), local); err != nil {
			return err
		}
	}
	p, err := agree(ctx, c, options, min(cmp.Or(options.MTU, d.MTU()), d.MTU()))
	if err != nil {
		return err
	}
	e, err := openResources(d, p, local)
	if err != nil {
		return err
	}
	defer e.undo.run()
	e.connector = connector

	var best *Bandwidth // as in perftest, one row that reaches -w or -y is enough
	s := &sequence{plan: p, ctx: ctx, channel: c, traffic: e, report: func(result Result) {
		status, _ := d.Status() // a closed device has failed the test already
		if b := result.Bandwidth; b != nil {
			best = cmp.Or(best, &Bandwidth{})
			best.AverageGbps, best.Mpps = max(best.AverageGbps, b.AverageGbps), max(best.Mpps, b.Mpps)
		}
		reporter.Row(result, status.Counters)
	}}
	peer := s.setUp()
	if s.err != nil {
		return s.err
	}
	status, err := d.Status()
	if err != nil {
		return err
	}
	remote := peer[0].gid
	if p.RDMACM {
		remote = connector.remote
	}
	role := "server"
	if p.client() {
		role = "client"
	}
	reporter.Begin(Setup{
		Test: p.Test.String(), Role: role, Connection: p.Connection.String(), QPs: p.qps(),
		Bidirectional: p.Bidirectional, MTU: int(e.mtu), Local: local, Remote: remote,
		PeerVersion: p.peerVersion.String(), Backend: status.Backend, Mode: status.Mode, plan: p,
	})
	if err := s.perform(); err != nil {
		return err
	}
	select {
	case <-time.After(p.Hold):
	case <-ctx.Done():
	}
	switch {
	case best == nil:
	case inUnit(best.AverageGbps, p.Gbits) < p.LeastBandwidth:
		return fmt.Errorf("the bandwidth is %.2f, below the %g of -w", inUnit(best.AverageGbps, p.Gbits), p.LeastBandwidth)
	case best.Mpps < p.LeastMpps:
		return fmt.Errorf("the message rate is %.6f Mpps, below the %g of -y", best.Mpps, p.LeastMpps)
	}
	return nil
}
