// Package manual makes roced(1) from the command line's model, so that the page cannot fall behind the flags.
package manual

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
	mangokong "github.com/alecthomas/mango-kong"
	"github.com/muesli/roff"
)

// Print writes the page to standard output, as roff.
func Print(model *kong.Application) error {
	_ = kong.Visit(model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok {
			flag.Help = strings.ReplaceAll(flag.Help, "%", " percent") // roff takes its text for a format
		}
		return next(nil)
	})
	page := mangokong.NewManPage(1, model).
		WithLongDescription("roced speaks RoCEv2 on an ordinary Ethernet interface, to an RDMA card, an FPGA or another roced. "+
			"Unmodified verbs programs run on it with no kernel module.").
		WithSection("Files", "/etc/roced/IF.toml holds the settings of the systemd unit roced@IF. Its keys are the flags of roced serve, "+
			"and /usr/share/roced/example.toml is one to start from.\n"+
			"/run/roced/IF/roced.sock is the daemon's socket, open to root and the daemon's user and group.").
		WithSection("Environment", "ROCED_SOCKET names a daemon's socket, in place of --socket.").
		WithSection("Signals", "SIGHUP makes the daemon read its configuration file again. SIGTERM and SIGINT stop it.").
		WithSection("Exit status", "0 for success, 78 for settings that cannot work, 80 for a wrong command line, and 1 for any other failure. "+
			"roced run exits as its command does.").
		WithSection("See also", "The manual in /usr/share/doc/roced, systemd.service(5), ib_write_bw(1).")
	_, err := fmt.Print(page.Build(roff.NewDocument()))
	return err
}
