package afxdp

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/link/mode"
)

func (k *linux) Queues() (int, error) { return mode.CountQueues(k.config.Index) }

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
