package afxdp

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link/mode"
)

// linux is the real Kernel.
type linux struct {
	*program
	// epoll stands for all zero-copy sockets, since polling them directly would interrupt every queue's driver.
	// Copying ones do without: it costs them a tenth of their rate, in a callback for each frame.
	epoll int
}

func openLinux(config Config) (*linux, error) {
	program, err := loadProgram(config)
	if err != nil {
		return nil, err
	}
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		program.Close()
		return nil, fmt.Errorf("open an epoll descriptor: %w", err)
	}
	return &linux{program, epoll}, nil
}

func (k *linux) Queues() (int, error) { return mode.CountQueues(k.config.Index) }

func (k *linux) Close() error { return errors.Join(k.program.Close(), unix.Close(k.epoll)) }

// whileBusy repeats try for a while: the kernel frees a queue some time after its last user has gone.
func whileBusy(try func() error) error {
	for start := time.Now(); ; time.Sleep(2 * time.Millisecond) {
		if err := try(); !errors.Is(err, unix.EBUSY) || time.Since(start) > 2*time.Second {
			return err
		}
	}
}

// hint adds advice to err if one of the errnos is its cause.
func hint(err error, advice string, errnos ...unix.Errno) error {
	for _, errno := range errnos {
		if errors.Is(err, errno) {
			return fmt.Errorf("%w (%s)", err, advice)
		}
	}
	return err
}

// hintAtDriver is for the errors with which drivers refuse a setting.
func hintAtDriver(err error) error {
	return hint(err, "the driver may give its reason in dmesg", unix.EINVAL, unix.EOPNOTSUPP, unix.ERANGE, unix.ENOMEM, unix.ENOSPC)
}
