package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"strings"
	"syscall"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/connmgr"
	"github.com/roced/roced/internal/daemon/config"
	"github.com/roced/roced/internal/daemon/target"
	"github.com/roced/roced/internal/ipc/admin"
)

// ports are what the daemon listens on, bound before it attaches. Those that are off are nil.
type ports struct {
	calls    *admin.Server
	control  connmgr.Port
	perftest net.Listener
	metrics  net.Listener
}

// bind leaves what it has bound for close, also when it fails.
func (p *ports) bind(s *Settings, iface string, log *zap.Logger) (err error) {
	p.calls, err = admin.Listen(s.socket(iface))
	if errors.Is(err, fs.ErrPermission) {
		return config.Blame("socket", fmt.Errorf("%w (run as root, or give --socket a path of your own)", err))
	} else if err != nil {
		return config.Blame("socket", fmt.Errorf("%w (--socket names another path)", err))
	}
	if p.control, err = connmgr.Bind(iface, uint16(s.ControlPort)); err != nil {
		return config.Blame("control-port", err)
	}
	if s.Perftest {
		if p.perftest, err = target.Bind(iface, uint16(s.PerftestPort)); err != nil {
			return config.Blame("perftest-port", err)
		}
	}
	p.metrics, err = bindMetrics(s.Metrics, log)
	return err
}

// close is harmless for a port that its user has closed.
func (p *ports) close() {
	if p.calls != nil {
		p.calls.Close()
	}
	p.control.Close()
	for _, listener := range []net.Listener{p.perftest, p.metrics} {
		if listener != nil {
			listener.Close()
		}
	}
}

// bindMetrics lets a second instance start without metrics, rather than not at all, if nobody chose the address.
func bindMetrics(address string, log *zap.Logger) (net.Listener, error) {
	if strings.EqualFold(address, metricsOff) {
		return nil, nil
	}
	listener, err := net.Listen("tcp", address)
	switch {
	case err == nil:
		return listener, nil
	case address == defaultMetrics:
		log.Warn("no metrics: give this instance another address with --metrics", zap.Error(err))
		return nil, nil
	}
	return nil, config.Blame("metrics", fmt.Errorf("serve metrics: %w (--metrics names another address, or off)", err))
}

// BlameBinding gives a failure to bind the exit status of a bad setting, unless another process has the port and may let it go.
func BlameBinding(err error) error {
	if err == nil || errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, admin.ErrTaken) {
		return err
	}
	return configError{err}
}

func (s *Settings) socket(iface string) string { return cmp.Or(s.Socket, admin.DefaultPath(iface)) }
