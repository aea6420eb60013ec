package testbed

import (
	"context"
	"testing"

	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/queue"
	"github.com/roced/roced/internal/rdma"
)

const queueDepth = 1024

// NIC is a device in the test's own process, with one region and one completion queue.
type NIC struct {
	*device.Device
	Domain rdma.Domain
	CQ     rdma.CQ
	Region *rdma.Region
	// Memory is the region, which has every right and starts as zeros.
	Memory []byte

	t testing.TB
}

// OpenNIC opens a device on the host's interface, with a region of the given size.
func (h *Host) OpenNIC(config device.Config, size int) *NIC {
	h.t.Helper()
	config.Interface = Interface
	return h.OpenNICWith(func() (*device.Device, error) { return device.Open(config) }, size)
}

// OpenNICWith is OpenNIC with a function that opens the device inside the host.
func (h *Host) OpenNICWith(open func() (*device.Device, error), size int) *NIC {
	t := h.t
	t.Helper()
	n := &NIC{Memory: make([]byte, size), t: t}
	must(t, h.Do(func() (err error) { n.Device, err = open(); return err }))
	t.Cleanup(func() { must(t, n.Close()) })
	var err error
	n.Domain, err = n.NewDomain()
	must(t, err)
	n.CQ, err = n.CreateCQ(4 * queueDepth)
	must(t, err)
	n.Region, err = n.Domain.Register(n.Memory, mr.LocalWrite|mr.Remote|mr.WindowBind)
	must(t, err)
	return n
}

// NewQP makes a queue pair that signals every request on the NIC's completion queue.
func (n *NIC) NewQP(config rdma.QPConfig) *rdma.QP {
	n.t.Helper()
	config.SendCQ, config.SendDepth, config.ReceiveDepth, config.SignalAll = n.CQ, queueDepth, queueDepth, true
	q, err := n.Domain.CreateQP(config)
	must(n.t, err)
	return q
}

// Next returns the next completion, which must come.
func (n *NIC) Next() queue.Completion {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), Deadline)
	defer cancel()
	var c [1]queue.Completion
	if _, err := n.CQ.Wait(ctx, c[:]); err != nil {
		status, _ := n.Status()
		n.t.Fatalf("no completion: %v\n%+v", err, status)
	}
	return c[0]
}

// Complete is Next for a completion that must be a success.
func (n *NIC) Complete() queue.Completion {
	n.t.Helper()
	c := n.Next()
	if c.Status != queue.Success {
		status, _ := n.Status()
		n.t.Fatalf("request %d failed: %v\n%+v", c.ID, c.Status, status)
	}
	return c
}

// Counters returns the device's counters.
func (n *NIC) Counters() rdma.Counters {
	n.t.Helper()
	status, err := n.Status()
	must(n.t, err)
	return status.Counters
}
