package netlab

import (
	"container/heap"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/namespace"
)

// Impairment is what a delay line does to each frame, in both directions.
type Impairment struct {
	Delay time.Duration
	// Jitter moves each frame's delay by up to so much either way, uniformly, so that frames overtake each other.
	Jitter time.Duration
	// Loss is the probability that a frame is dropped.
	Loss float64
	Seed uint64
}

const (
	lineFrameSize = 1518
	lineCapacity  = 32 << 10 // frames on their way; more are dropped
	lineBatch     = 32       // frames read or written before the line turns to its other work
	tapQueue      = 4000
	closingDelay  = 20 * time.Millisecond
)

// DelayLine is a long cable between two TAP interfaces with MTU 1500, for kernels without netem. They have no
// offloads, so the kernel cuts trains up, and each packet has its own fate.
type DelayLine struct {
	impairment Impairment
	taps       []int
	closing    atomic.Bool
	ended      chan error

	// The rest belongs to the line's thread.
	random  [2]*rand.Rand
	began   time.Time
	transit transit
	spare   []*delayedFrame
}

type delayedFrame struct {
	due   time.Duration
	exit  int
	bytes []byte
}

// NewDelayLine makes two interfaces in the host, and carries frames between them until it is closed.
func (h *Host) NewDelayLine(names [2]string, impairment Impairment) (*DelayLine, error) {
	l := &DelayLine{impairment: impairment, ended: make(chan error), began: time.Now()}
	for side, name := range names {
		l.random[side] = rand.New(rand.NewPCG(impairment.Seed, uint64(side)))
		if err := l.addTAP(h, name); err != nil {
			l.closeTAPs()
			return nil, fmt.Errorf("make the TAP interface %s: %w", name, err)
		}
	}
	namespace.GoOnOwnThread(func() { l.ended <- l.carry() })
	return l, nil
}

// Close removes the interfaces, and returns the error that stopped the line early, if any did.
func (l *DelayLine) Close() error {
	l.closing.Store(true)
	defer l.closeTAPs()
	return <-l.ended
}

func (l *DelayLine) closeTAPs() {
	for _, tap := range l.taps {
		unix.Close(tap)
	}
}

func (l *DelayLine) addTAP(h *Host, name string) error {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	err = h.Do(func() error {
		tap, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		l.taps = append(l.taps, tap)
		return unix.IoctlIfreq(tap, unix.TUNSETIFF, request)
	})
	if err != nil {
		return err
	}
	h.withoutLinkLocal(name)
	link, err := h.setUp(name)
	if err != nil {
		return err
	}
	return h.netlink.LinkSetTxQLen(link, tapQueue)
}

func (l *DelayLine) carry() error {
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0); err != nil {
		return err
	}
	taps := []unix.PollFd{{Fd: int32(l.taps[0]), Events: unix.POLLIN}, {Fd: int32(l.taps[1]), Events: unix.POLLIN}}
	for !l.closing.Load() {
		wait := closingDelay
		if len(l.transit) > 0 {
			wait = min(wait, max(0, l.transit[0].due-time.Since(l.began)))
		}
		timeout := unix.NsecToTimespec(int64(wait))
		_, err := unix.Ppoll(taps, &timeout, nil)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		for side, tap := range taps {
			if tap.Revents != 0 {
				err = errors.Join(err, l.admit(side))
			}
		}
		if err := errors.Join(err, l.deliver()); err != nil {
			return fmt.Errorf("the delay line: %w", err)
		}
	}
	return nil
}

func (l *DelayLine) admit(side int) error {
	for range lineBatch {
		if len(l.spare) == 0 {
			l.spare = append(l.spare, &delayedFrame{bytes: make([]byte, lineFrameSize)})
		}
		f := l.spare[len(l.spare)-1]
		length, err := unix.Read(l.taps[side], f.bytes[:lineFrameSize])
		if errors.Is(err, unix.EAGAIN) {
			return nil
		} else if err != nil {
			return err
		}
		if l.random[side].Float64() < l.impairment.Loss || len(l.transit) == lineCapacity {
			continue
		}
		jitter := time.Duration((2*l.random[side].Float64() - 1) * float64(l.impairment.Jitter))
		f.due, f.exit, f.bytes = time.Since(l.began)+l.impairment.Delay+jitter, 1-side, f.bytes[:length]
		l.spare = l.spare[:len(l.spare)-1]
		heap.Push(&l.transit, f)
	}
	return nil
}

func (l *DelayLine) deliver() error {
	now := time.Since(l.began)
	for sent := 0; sent < 2*lineBatch && len(l.transit) > 0 && l.transit[0].due <= now; sent++ {
		f := heap.Pop(&l.transit).(*delayedFrame)
		l.spare = append(l.spare, f)
		if _, err := unix.Write(l.taps[f.exit], f.bytes); err != nil {
			return err
		}
	}
	return nil
}

// transit is a heap of frames, the next due first.
type transit []*delayedFrame

func (t transit) Len() int           { return len(t) }
func (t transit) Less(i, j int) bool { return t[i].due < t[j].due }
func (t transit) Swap(i, j int)      { t[i], t[j] = t[j], t[i] }
func (t *transit) Push(f any)        { *t = append(*t, f.(*delayedFrame)) }

func (t *transit) Pop() any {
	last := (*t)[len(*t)-1]
	*t = (*t)[:len(*t)-1]
	return last
}
