package device

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"syscall"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/route"
)

// SettingError is a fault in the Config, which a second try will meet again.
type SettingError struct {
	// Setting is the name of the flag.
	Setting string
	error
}

func (e SettingError) Unwrap() error { return e.error }

// Open starts a device on an interface of the calling thread's network namespace. Attaching resets the
// port on most drivers, so whatever can be refused is refused first.
func Open(config Config) (*Device, error) {
	if err := config.prepare(); err != nil {
		return nil, err
	}
	l, err := link.Open(link.Config{Interface: config.Interface, Backend: config.Backend, BusyPoll: config.BusyPoll, Log: config.Log})
	if err != nil {
		return nil, err
	}
	// A table from before would have seen the carrier go, and perhaps not yet seen it return.
	openRoutes := func(name string) (route.Table, error) { return route.OpenScaled(name, config.TimeScale) }
	if l.Info().KernelHeaders {
		openRoutes = route.OpenForSocket
	}
	routes, err := openRoutes(config.Interface)
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return New(l, routes, config)
}

func (c *Config) prepare() error {
	if err := c.checkCPUs(); err != nil {
		return err
	}
	routes, err := route.OpenScaled(c.Interface, c.TimeScale)
	if err != nil {
		return err
	}
	defer routes.Close()
	if err := c.checkMTU(routes.Port(), link.MaxFrame); err != nil {
		return err
	}
	if c.BeforeAttach == nil {
		return nil
	}
	// Another roced holds the caller's ports too, and is the better thing to report.
	if rocePortTaken(routes.Port().Name) {
		return fmt.Errorf("open interface %q: %w", c.Interface, link.ErrPortTaken)
	}
	return c.BeforeAttach(routes)
}

// rocePortTaken leaves any other failure for link.Open to explain.
func rocePortTaken(name string) bool {
	syscall.ForkLock.RLock() // a child would keep the port until its exec
	defer syscall.ForkLock.RUnlock()
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return unix.BindToDevice(fd, name) == nil && errors.Is(unix.Bind(fd, &unix.SockaddrInet4{Port: bth.Port}), unix.EADDRINUSE)
}

// checkMTU holds the path MTU against the interface, and against the longest frame of a backend.
func (c *Config) checkMTU(port route.Port, maxFrame int) error {
	want := max(c.MTU, bth.MinMTU)
	switch {
	case c.MTU != 0 && !c.MTU.Valid():
		return SettingError{"mtu", fmt.Errorf("the path MTU cannot be %d: use 256, 512, 1024, 2048 or 4096", c.MTU)}
	case bth.MTUWithin(port.MTU) < want:
		return SettingError{"mtu", fmt.Errorf("path MTU %d needs a link MTU of %d, and %s has %d: raise that, or use a smaller path MTU (--mtu)",
			want, int(want)+bth.LinkOverhead, port.Name, port.MTU)}
	case bth.MTUWithin(maxFrame-taggedEthernet) < want:
		return SettingError{"mtu", fmt.Errorf("path MTU %d does not fit the backend's frames of %d bytes on %s: use a smaller --mtu, or --backend packet",
			want, maxFrame, port.Name)}
	}
	return nil
}

// checkCPUs tries the pinning, since only the kernel knows what a cpuset allows. It leaves the thread as it was.
func (c *Config) checkCPUs() error {
	if len(c.CPUs) == 0 {
		return nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before, granted unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return fmt.Errorf("read the CPU affinity: %w", err)
	}
	if err := setAffinity(c.CPUs); err != nil {
		return err
	}
	if err := errors.Join(unix.SchedGetaffinity(0, &granted), unix.SchedSetaffinity(0, &before)); err != nil {
		return err
	}
	missing := slices.DeleteFunc(slices.Clone(c.CPUs), func(cpu int) bool { return cpu >= 0 && granted.IsSet(cpu) })
	if len(missing) > 0 && c.Log != nil {
		c.Log.Warn("the loop leaves out CPUs that are absent, offline or not allowed", zap.Ints("cpus", missing))
	}
	return nil
}
