package device

import (
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// adviseEvery is how often a running loop tells polling clients where it runs and how many they are.
const adviseEvery = 250 * time.Microsecond

const futexWake = 1

func (t *Tenant) endNaps() {
	if doorbell := t.bell.Doorbell; doorbell.Napping() {
		t.device.napping = append(t.device.napping, doorbell.EndNaps())
	}
}

// wakePollers runs once a step, so that a client finds all of the step's completions.
func (d *Device) wakePollers() {
	for _, futex := range d.napping {
		_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(futex)), futexWake, math.MaxInt32)
	}
	d.napping = d.napping[:0]
}
