package link

import (
	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/afxdp"
	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/drop"
	"github.com/roced/roced/internal/link/mode"
)

// xdpBackend is AF_XDP. It has no trains.
type xdpBackend struct{ *afxdp.Device }

func xdpConfig(iface mode.Interface, plan mode.Plan, m mode.Mode, busyPoll bool) afxdp.Config {
	config := afxdp.Config{
		Index: iface.Index, MTU: iface.MTU, MaxQueues: iface.MaxQueues, Chunks: plan.CopyChunks, LateChunks: plan.LateChunks,
		Mode: m, Port: bth.Port, MaxFrame: MaxFrame, BusyPoll: busyPoll,
	}
	if m == mode.ZeroCopy {
		config.Chunks = plan.Chunks
	}
	return config
}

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

func (b xdpBackend) drops() drop.Link {
	stats := b.Stats()
	return drop.Link{RxOverflow: stats.RxOverflow, RxOversize: stats.RxOversize, RxFillRingEmpty: stats.RxFillRingEmpty, TxRefused: stats.TxRefused}
}

func (b xdpBackend) close() error { return b.Close() }
