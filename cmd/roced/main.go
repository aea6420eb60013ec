// Command roced is a RoCEv2 network card in software.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"

	"github.com/roced/roced/internal/daemon"
	"github.com/roced/roced/internal/tool/conform"
	"github.com/roced/roced/internal/tool/perfargs"
	"github.com/roced/roced/internal/tool/perfcmd"
	"github.com/roced/roced/internal/tool/receive"
	"github.com/roced/roced/internal/tool/trigger"
)

// commandLine has a field for each subcommand, whose type has Run(ctx context.Context) error. The context
// ends on SIGINT or SIGTERM, with the signal as its cause.
type commandLine struct {
	Version kong.VersionFlag `help:"Print the version and exit."`

	Serve    serveCommand    `cmd:"" help:"Run the daemon on an interface."`
	Run      runCommand      `cmd:"" help:"Run an unmodified RDMA program on roced."`
	Status   statusCommand   `cmd:"" help:"Show a running daemon: its backend, queue pairs, transfers and counters."`
	Top      topCommand      `cmd:"" help:"Show live rates, retransmissions and errors for each queue pair."`
	Capture  captureCommand  `cmd:"" help:"Record the packets of a running daemon as pcapng, with the reason for each drop."`
	Doctor   doctorCommand   `cmd:"" help:"Check whether an interface is ready for roced, and say what would fix it."`
	Trigger  trigger.Command `cmd:"" help:"Send a control datagram to roced or to an FPGA."`
	Receive  receive.Flags   `cmd:"" help:"Fetch data from an FPGA or another roced into a file."`
	Conform  conform.Flags   `cmd:"" help:"Test how an FPGA or another RC sender copes with loss, late ACKs and NAKs."`
	Demo     demoCommand     `cmd:"" help:"Move a gibibyte between two made-up hosts, and verify it."`
	Perftest perfcmd.Command `cmd:"" help:"Be the other end of ib_write_bw or another perftest program."`
	Decode   decodeCommand   `cmd:"" help:"Print the RoCE packets and control datagrams in a capture file."`
	Fault    faultCommand    `cmd:"" help:"Make a running daemon drop, duplicate, reorder, delay, corrupt or mark packets."`
	Config   configCommand   `cmd:"" help:"Work with the configuration file of the daemon."`

	PrivateDaemon privateDaemonCommand `cmd:"" hidden:""`
	Manual        manualCommand        `cmd:"" hidden:""`
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	parser := kong.Must(&commandLine{},
		kong.Name("roced"),
		kong.Description("A RoCEv2 network card in software."),
		kong.Vars{"version": "roced " + daemon.Version()},
		kong.BindTo(ctx, (*context.Context)(nil)),
	)
	kongplete.Complete(parser) // exits if a shell is asking
	arguments, err := perfargs.Rewrite(parser.Model, os.Args[1:])
	parser.FatalIfErrorf(err)
	command, err := parser.Parse(arguments)
	parser.FatalIfErrorf(err)
	command.FatalIfErrorf(command.Run())
}
