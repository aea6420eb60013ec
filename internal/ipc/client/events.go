package client

import (
	"encoding/binary"
	"errors"

	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
)

// Events delivers what no completion reports. The last is rdma.DeviceFatal, if the daemon goes first.
func (d *Device) Events() <-chan rdma.Event { return d.events }

// await has f called for each such event, or no longer if f is nil.
func (d *Device) await(kind, number uint32, f func()) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if event := (protocol.Event{Kind: kind, Number: number}); f == nil {
		delete(d.waiters, event)
	} else {
		d.waiters[event] = f
	}
}

func (d *Device) notify(event protocol.Event) {
	d.mutex.Lock()
	waiter := d.waiters[event]
	d.mutex.Unlock()
	if waiter != nil {
		waiter()
	}
}

func (d *Device) readEvents() {
	defer close(d.gone)
	defer d.channel.Close()
	var event protocol.Event
	size := binary.Size(event)
	for message := make([]byte, protocol.MaxEvent); ; {
		n, err := d.channel.Read(message)
		if err != nil || n < size {
			break
		}
		_ = protocol.Decode(message[:size], &event) // the size is right
		d.notify(event)
		if event.Kind < protocol.EventCompletion {
			d.report(rdma.EventKind(event.Kind), event.Number, string(message[size:n]))
		}
	}
	if !d.closing.Load() {
		d.report(rdma.DeviceFatal, 0, ErrGone.Error())
	}
}

func (d *Device) report(kind rdma.EventKind, number uint32, reason string) {
	event := rdma.Event{Kind: kind, Number: number}
	if reason != "" {
		event.Err = errors.New(reason)
	}
	d.events.Push(event)
}

var wakeUp = []byte{1} // a literal in wake would be allocated under the race detector

func (d *Device) wake() { _, _ = d.channel.Write(wakeUp) } // a daemon that has gone shows on Gone
