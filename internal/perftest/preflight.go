package perftest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/roced/roced/internal/route"
)

// CheckHost finds, without a device, what would stop Run before it meets its peer: an address that the
// interface lacks, a name that does not resolve, or a server's port that is taken.
func (o Options) CheckHost(ctx context.Context, port route.Port) error {
	if err := o.checkAddress(port); err != nil {
		return err
	}
	if o.client() {
		_, err := net.DefaultResolver.LookupHost(ctx, strings.Trim(o.Host, "[]"))
		return err
	}
	if o.usesCM() {
		return nil // a new device has every port free
	}
	listener, err := BindTarget(port.Name, o.Port)
	if err != nil {
		return fmt.Errorf("%w (stop the other server, or give both ends another -p)", errors.Unwrap(err))
	}
	return listener.Close()
}
