package perftest

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/roced/roced/internal/card"
)

// Run performs one test on a device. Its TCP connection is made in the calling thread's network namespace.
func Run(ctx context.Context, d card.Device, options Options, reporter Reporter) error {
	port := d.Port()
	if err := errors.Join(options.Validate(), options.checkAddress(port)); err != nil {
		return err
	}
	conn, err := meet(ctx, options, port.Name, reporter.Listening)
	if err != nil {
		return err
	}
	defer conn.Close()
	return errors.Join(runOver(ctx, conn, d, options, reporter), reporter.End())
}

func runOver(ctx context.Context, conn net.Conn, d card.Device, options Options, reporter Reporter) error {
	local, err := options.localAddress(d.Port(), conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr())
	if err != nil {
		return err
	}
	c := newChannel(conn, options.client())
	p, err := agree(ctx, c, options, min(cmp.Or(options.MTU, d.MTU()), d.MTU()))
	if err != nil {
		return err
	}
	e, err := openEndpoint(d, p, local)
	if err != nil {
		return err
	}
	defer e.close()

	s := &sequence{plan: p, ctx: ctx, channel: c, traffic: e, report: func(result Result) {
		status, _ := d.Status() // a closed device has failed the test already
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
	role := "server"
	if p.client() {
		role = "client"
	}
	reporter.Begin(Setup{
		Test: p.Test.String(), Role: role, Connection: p.Connection.String(), QPs: p.qps(),
		Bidirectional: p.Bidirectional, MTU: int(p.mtu), Local: local, Remote: peer[0].gid,
		PeerVersion: p.peerVersion.String(), Backend: status.Backend, Mode: status.Mode, plan: p,
	})
	return s.perform()
}
