package daemon

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/daemon/metrics"
	"github.com/roced/roced/internal/daemon/target"
	"github.com/roced/roced/internal/perftest"
)

// Settings are the flags of roced serve, and the keys of its configuration file.
type Settings struct {
	NICSettings
	MTU      bth.MTU         `group:"NIC" placeholder:"N" help:"Path MTU: 256, 512, 1024, 2048 or 4096 (default: the largest that the link carries)."`
	Socket   string          `placeholder:"PATH" help:"Where to listen for roced status and others (default /run/roced/IF/roced.sock)."`
	Allow    []config.Subnet `placeholder:"CIDR" help:"Who may send control datagrams or run perftest, and where data may go (default: the interface's subnets, and only to the asker)."`
	Metrics  string          `default:"127.0.0.1:9791" placeholder:"[IP]:PORT" help:"Where Prometheus finds /metrics (default ${default}), or off."`
	LogLevel string          `enum:"info,warn,error" default:"info" help:"The least that is logged: ${enum}."`

	ControlPort   config.Number   `group:"Control datagram" default:"17185" placeholder:"PORT" help:"Its UDP port (default ${default}); 0 turns it off."`
	ControlFormat connmgr.Format  `group:"Control datagram" default:"44" placeholder:"44|64|both" help:"Which FPGA to stand in for: that of the 44-byte datagram, today's with 64 bytes, or both (default ${default})."`
	ControlQPs    config.Number   `group:"Control datagram" name:"control-qps" default:"4" placeholder:"N" help:"QPs that 64-byte requests may hold open, numbered from 256 (default ${default})."`
	Source        string          `group:"Control datagram" placeholder:"FILE" help:"Send this file's bytes from rem_addr_offset, not the counter pattern. Needs --allow."`
	MaxMessage    config.ByteSize `group:"Control datagram" default:"1GiB" placeholder:"SIZE" help:"Split a longer transfer into WRITEs of this size (default ${default})."`
	ReloadPSN     bool            `group:"Control datagram" name:"reload-psn" help:"Begin every start at rem_psn, as the FPGA does."`
	HonorUDPPort  bool            `group:"Control datagram" name:"honor-udp-port" help:"Send data to rem_udp_port, not to 4791."`

	Perftest       bool            `group:"Standing perftest target" help:"Answer ib_write_bw, ib_read_bw and ib_atomic_bw, again and again."`
	PerftestPort   config.Number   `group:"Standing perftest target" default:"18515" placeholder:"PORT" help:"Its port (default ${default})."`
	PerftestMemory config.ByteSize `group:"Standing perftest target" default:"1GiB" placeholder:"SIZE" help:"The most buffer that its clients hold together (default ${default})."`

	origins *config.Settings
}

// reloadable are the keys that SIGHUP changes. The others need a restart.
var reloadable = []string{
	"allow", "metrics", "log-level", "control-port", "control-format", "source", "max-message", "reload-psn", "honor-udp-port",
	"perftest", "perftest-port", "perftest-memory",
}

// configError makes the exit status EX_CONFIG, after which systemd does not start the daemon again.
type configError struct{ error }

func (configError) ExitCode() int   { return 78 }
func (e configError) Unwrap() error { return e.error }

// Load reads the file, if there is one, and lays the command line's flags over it.
func Load(path string, commandLine *kong.Context) (*Settings, error) {
	s := new(Settings)
	origins, err := config.Load(s, path, commandLine)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w (the packages have one to copy, /usr/share/roced/example.toml)", err)
	} else if err == nil {
		s.origins, err = origins, origins.Locate(s.check())
	}
	if err != nil {
		return nil, configError{err}
	}
	return s, nil
}

// check refuses what cannot work on any interface. Each error names its flag.
func (s *Settings) check() error {
	switch {
	case s.MTU != 0 && !s.MTU.Valid():
		return config.Blame("mtu", fmt.Errorf("--mtu cannot be %d: use 256, 512, 1024, 2048 or 4096", s.MTU))
	case s.ControlPort > 0xFFFF || s.ControlPort == bth.Port:
		return config.Blame("control-port", fmt.Errorf("--control-port cannot be %d: use 0 to 65535, but not RoCE's own %d", s.ControlPort, bth.Port))
	case s.ControlFormat == "":
		return config.Blame("control-format", errors.New("--control-format cannot be empty: use 44, 64 or both"))
	case s.ControlQPs == 0 || s.ControlQPs > policy.MaxQPs:
		return config.Blame("control-qps", fmt.Errorf("--control-qps cannot be %d: use 1 to %d", s.ControlQPs, policy.MaxQPs))
	case s.PerftestPort == 0 || s.PerftestPort > 0xFFFF:
		return config.Blame("perftest-port", fmt.Errorf("--perftest-port cannot be %d: use 1 to 65535", s.PerftestPort))
	case s.PerftestMemory < perftest.PassiveSpan:
		return config.Blame("perftest-memory", fmt.Errorf("--perftest-memory is %d bytes: give it at least the 8MiB of one queue pair", s.PerftestMemory))
	case !metrics.ValidAddress(s.Metrics) && !strings.EqualFold(s.Metrics, metricsOff):
		return config.Blame("metrics", fmt.Errorf("--metrics cannot be %q: give an address and a port, such as %s, or :9791 for every address, or off", s.Metrics, defaultMetrics))
	}
	if err := s.NICSettings.check(); err != nil {
		return err
	}
	return config.Blame(new(s.control()).Check())
}

const (
	defaultMetrics = "127.0.0.1:9791"
	metricsOff     = "off"
)

func (s *Settings) rules() policy.Rules {
	rules := policy.Rules{HonorUDPPort: s.HonorUDPPort}
	for _, allowed := range s.Allow {
		rules.Allow = append(rules.Allow, netip.Prefix(allowed))
	}
	return rules
}

func (s *Settings) control() connmgr.Config {
	return connmgr.Config{
		Rules: s.rules(), Format: s.ControlFormat, PoolSize: int(s.ControlQPs),
		Source: s.Source, MaxMessage: uint64(s.MaxMessage), ReloadPSN: s.ReloadPSN,
	}
}

func (s *Settings) target() target.Config {
	if !s.Perftest {
		return target.Config{}
	}
	return target.Config{Port: uint16(s.PerftestPort), Memory: uint64(s.PerftestMemory), Admits: s.rules().Admits}
}

// Print writes every key with its value and origin.
func (s *Settings) Print(w io.Writer) error { return s.origins.Print(w) }
