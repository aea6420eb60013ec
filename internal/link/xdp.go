package link

import (
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/drop"
)

// xdpBackend is AF_XDP. It has no trains.
type xdpBackend struct{ *afxdp.Device }

func (b xdpBackend) Commit(size, _, _ int) { b.Device.Commit(size) }

func (b xdpBackend) Receive(frames []Frame) int {
	if !b.Release() {
		return 0
	}
	for n := range frames {
		data, tag := b.Next()
		if data == nil {
			return n
		}
		frames[n] = Frame{Data: data, Tag: tag}
	}
	return len(frames)
}

func (b xdpBackend) describe(info *Info) { info.MaxFrame, info.Queues = b.MaxFrame(), b.Queues() }

func (b xdpBackend) prepareToSleep(watched []unix.PollFd) (_ []unix.PollFd, idle bool) {
	waiting := b.Release()
	return b.AppendDescriptors(watched), !waiting
}

func (b xdpBackend) drops() drop.Link { return b.Stats() }

func (b xdpBackend) close() error { return b.Close() }
