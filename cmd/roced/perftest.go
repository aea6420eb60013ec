package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/card"
	"github.com/roced/roced/internal/perftest"
	"github.com/roced/roced/internal/route"
)

// perftestCommand spells its flags as perftest does.
type perftestCommand struct {
	Test string `arg:"" help:"write_bw, write_lat, read_bw, read_lat, send_bw, send_lat, atomic_bw or atomic_lat."`
	Host string `arg:"" optional:"" help:"The server. Without it, this end is the server."`
	cardFlags

	Connection    string      `group:"Both ends" short:"c" default:"RC" help:"RC, UC or UD."`
	Size          messageSize `group:"Both ends" short:"s" placeholder:"SIZE" help:"Message size: 64, 4K, 1M (default 65536; 2 for latency)."`
	All           bool        `group:"Both ends" short:"a" help:"Run every power of two from 2 bytes to 8 MiB."`
	Iters         positive    `group:"Both ends" short:"n" placeholder:"N" help:"Messages on each QP (default 1000; 5000 for write_bw)."`
	Duration      positive    `group:"Both ends" short:"D" placeholder:"SECONDS" help:"Run for a time instead."`
	RunInfinitely bool        `group:"Both ends" name:"run_infinitely" help:"Run until interrupted, with a row every -D seconds."`
	QP            positive    `group:"Both ends" short:"q" placeholder:"N" help:"Queue pairs (default 1)."`
	Bidirectional bool        `group:"Both ends" short:"b" help:"Send both ways at once."`
	AtomicType    string      `group:"Both ends" short:"A" name:"atomic_type" enum:"FETCH_AND_ADD,CMP_AND_SWAP" default:"FETCH_AND_ADD" help:"${enum}."`
	ReportGbits   bool        `group:"Both ends" name:"report_gbits" help:"Report Gb/sec, not MiB/sec."`
	RDMACM        bool        `group:"Both ends" short:"R" name:"rdma_cm" help:"Make every connection with the connection manager, and none over TCP."`
	CommRDMACM    bool        `group:"Both ends" short:"z" name:"comm_rdma_cm" help:"Replace only the TCP connection with one of the connection manager."`
	Port          uint16      `group:"Both ends" short:"p" default:"18515" help:"Port of TCP or the connection manager."`

	Address          netip.Addr `group:"This end" placeholder:"IP" help:"Our RoCE address (default: our end of the TCP connection)."`
	IPv6             bool       `group:"This end" short:"6" name:"ipv6" help:"Use the interface's IPv6 address."`
	MTU              bth.MTU    `group:"This end" short:"m" placeholder:"N" help:"Largest path MTU (default: what the link carries)."`
	TxDepth          positive   `group:"This end" short:"t" placeholder:"N" help:"Send queue depth (default 128)."`
	RxDepth          positive   `group:"This end" short:"r" placeholder:"N" help:"Receive queue depth (default 512; 16000 on UC and UD)."`
	CQMod            positive   `group:"This end" short:"Q" placeholder:"N" help:"Requests for each completion."`
	Outs             positive   `group:"This end" short:"o" placeholder:"N" help:"READs or atomics in flight (default 16)."`
	QPTimeout        uint8      `group:"This end" short:"u" default:"14" help:"ACK time-out, 4.096 µs x 2^N."`
	Tclass           uint8      `group:"This end" placeholder:"N" help:"Traffic class: the DSCP times four."`
	JSON             bool       `group:"This end" help:"Print a JSON object for each row."`
	ShortNegotiation bool       `group:"This end" help:"For a server of 6.28 or later that was built without the mlx5 headers."`

	IBDev    string `group:"Ignored" short:"d" placeholder:"NAME" help:"perftest's device."`
	GIDIndex int    `group:"Ignored" short:"x" placeholder:"N" help:"perftest's GID index."`
	CPUFreq  bool   `group:"Ignored" short:"F" name:"CPU-freq" help:"perftest's frequency warning."`
}

// positive is a count whose zero value stands for a default, and so cannot be given.
type positive int

func (p *positive) UnmarshalText(text []byte) error {
	var n number
	if n.UnmarshalText(text) != nil || n == 0 || n > math.MaxInt32 {
		return fmt.Errorf("%q is not a whole number from 1 to %d", text, math.MaxInt32)
	}
	*p = positive(n)
	return nil
}

// messageSize is a byteSize in which a bare K or M is binary, as in perftest.
type messageSize int

func (s *messageSize) UnmarshalText(text []byte) error {
	spelt := string(text)
	if upper := strings.ToUpper(spelt); strings.HasSuffix(upper, "K") || strings.HasSuffix(upper, "M") || strings.HasSuffix(upper, "G") {
		spelt += "iB"
	}
	var size byteSize
	if size.UnmarshalText([]byte(spelt)) != nil || size == 0 || size > perftest.MaxSize {
		return fmt.Errorf("%q is not a size from 1 byte to %v, such as 64, 4K or 1M", text, byteSize(perftest.MaxSize))
	}
	*s = messageSize(size)
	return nil
}

func (c *perftestCommand) options() (perftest.Options, error) {
	test, err := perftest.ParseTest(c.Test)
	if err != nil {
		return perftest.Options{}, err
	}
	connection, known := map[string]perftest.Connection{"RC": perftest.RC, "UC": perftest.UC, "UD": perftest.UD}[strings.ToUpper(c.Connection)]
	if !known {
		return perftest.Options{}, fmt.Errorf("there is no connection %q: give -c RC, UC or UD", c.Connection)
	}
	options := perftest.Options{
		Test: test, Connection: connection, Host: c.Host, Port: c.Port, Address: c.Address, IPv6: c.IPv6,
		Size: int(c.Size), AllSizes: c.All, Iterations: int(c.Iters), Duration: time.Duration(c.Duration) * time.Second,
		Forever: c.RunInfinitely, QPs: int(c.QP), Bidirectional: c.Bidirectional, CompareSwap: c.AtomicType == "CMP_AND_SWAP",
		MTU: c.MTU, TxDepth: int(c.TxDepth), RxDepth: int(c.RxDepth), Moderation: int(c.CQMod), Outstanding: int(c.Outs),
		AckTimeout: c.QPTimeout, TrafficClass: c.Tclass, Gbits: c.ReportGbits, ShortNegotiation: c.ShortNegotiation,
		RDMACM: c.RDMACM, ExchangeOverCM: c.CommRDMACM,
	}
	return options, options.Validate()
}

func (c *perftestCommand) Run(ctx context.Context) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	d, err := c.openDevice(ctx, options)
	if err != nil {
		return err
	}
	reporter := perftest.Table(os.Stdout)
	if c.JSON {
		reporter = perftest.JSON(os.Stdout)
	}
	return errors.Join(perftest.Run(ctx, d, options, reporter), d.Close())
}

// openDevice gives a NIC of our own a connection manager, if the test needs one. The daemon has its own.
func (c *perftestCommand) openDevice(ctx context.Context, options perftest.Options) (card.Device, error) {
	checkHost := func(routes route.Table) error { return blameSetting(options.CheckHost(ctx, routes.Port())) }
	if c.Interface == "" || !c.RDMACM && !c.CommRDMACM {
		return c.openCard(ctx, 0, checkHost)
	}
	d, err := c.open(0, newLogger(zap.WarnLevel), checkHost)
	if err != nil {
		return nil, err
	}
	return perftest.EmbedWithCM(d)
}
