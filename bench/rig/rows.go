package main

import (
	"fmt"
	"slices"

	"github.com/roced/roced/internal/bth"
)

var mtus = []bth.MTU{1024, 4096}

func (r *rig) rows() []row {
	return slices.Concat(r.unmodifiedRows(), r.mpiRows(), r.programRows(),
		r.linkRows(), r.udpRows(), r.capabilityRows(), r.operationRows(), r.verbsRows(), linked(r.strainRows()), linked(r.pathRows()),
		[]row{{work: r.idleDaemon()}}, r.ackDelayRows(), linked(r.engineRows()))
}

func linked(rows []row) []row {
	for i := range rows {
		rows[i].linked = true
	}
	return rows
}

func (r *rig) writes(s setting) measure { return r.bandwidth("write_bw", s, messageSize) }

// linkRows compare roced with the link beneath it.
func (r *rig) linkRows() (rows []row) {
	for _, mtu := range mtus {
		rows = append(rows,
			row{work: r.writes(xdp(mtu)), baseline: barelink("xdp", "rate", int(mtu))},
			row{work: r.writes(singles(mtu)), baseline: barelink("packet", "rate", int(mtu))},
			row{work: r.writes(trains(mtu)), baseline: barelink("udp", "rate", int(mtu))},
		)
	}
	median, p99 := r.latency(xdp(1024))
	return append(rows,
		row{work: r.bandwidth("write_bw", trains(4096), 1<<20), baseline: barelink("udp", "rate", 4096)},
		row{work: r.writes(trains(4096)), baseline: r.tcpStream()},
		row{work: r.bandwidth("write_bw", xdp(1024), 64), baseline: barelink("xdp", "rate", 64)},
		row{work: median, baseline: barelink("xdp", "latency", 16)},
		row{work: p99},
	)
}

// udpRows compare udp with packet, and with itself in the socket buffer that most distributions allow.
func (r *rig) udpRows() (rows []row) {
	const stockBuffer = 212992
	for _, mtu := range mtus {
		for _, s := range []setting{trains(mtu), singles(mtu)} {
			rows = append(rows, row{work: r.writes(s.overUDP()), baseline: r.writes(s)})
		}
	}
	for _, s := range []setting{trains(4096).overUDP(), singles(1024).overUDP()} {
		rows = append(rows, row{
			work:     r.stream(fmt.Sprintf("`rmem_max` of 208 KiB, %v", s), stream{setting: s, busy: 1, buffer: stockBuffer}),
			baseline: r.stream(fmt.Sprintf("one QP, %v", s), stream{setting: s, busy: 1}),
			linked:   true,
		})
	}
	return rows
}

func (r *rig) operationRows() (rows []row) {
	for _, s := range []setting{xdp(4096), trains(4096)} {
		for _, work := range []measure{r.bandwidth("read_bw", s, messageSize), r.bandwidth("send_bw", s, messageSize)} {
			rows = append(rows, row{work: work, baseline: r.writes(s)})
		}
		rows = append(rows, row{work: r.triggered(s), baseline: r.writes(s), linked: true})
	}
	return rows
}

// strainRows show what a card's manners, many queue pairs and loss cost.
func (r *rig) strainRows() (rows []row) {
	for _, mtu := range mtus {
		for _, overrun := range []bool{false, true} {
			rows = append(rows, row{work: r.fromCard(mtu, overrun), baseline: r.writes(xdp(mtu))})
		}
	}
	for _, s := range []setting{xdp(4096), trains(4096)} {
		one := r.stream(fmt.Sprintf("one QP, %v", s), stream{setting: s, busy: 1})
		for _, c := range []struct {
			name   string
			stream stream
		}{
			{"1,000 busy QPs", stream{setting: s, busy: 1000}},
			{"one busy QP among 10,000 idle", stream{setting: s, busy: 1, idle: 10000}},
			{"0.1% loss each way", stream{setting: s, busy: 1, loss: 0.001}},
			{"1% loss each way", stream{setting: s, busy: 1, loss: 0.01}},
		} {
			rows = append(rows, row{work: r.stream(fmt.Sprintf("%s, %v", c.name, s), c.stream), baseline: one})
		}
	}
	return append(rows, row{work: idleQP()})
}

// engineRows leave the kernel out.
func (r *rig) engineRows() []row {
	alone := stream{setting: setting{backend: "memory", mtu: 4096}, busy: 1}
	rows := []row{{work: r.stream("the engine alone, memory link, MTU 4096", alone), baseline: r.ringCopy()}}
	for _, mtu := range mtus { // as on a NIC with zero-copy, which has no trains
		singly := stream{setting: setting{backend: "memory", offload: "off", mtu: mtu}, busy: 1}
		rows = append(rows, row{work: r.stream(fmt.Sprintf("the engine alone, single packets, MTU %d", mtu), singly)})
	}
	for _, size := range []int{64, 256, 1024, 4096} {
		rows = append(rows,
			row{work: againstISAL("ICRC", "update/isal", size)},
			row{work: againstISAL("ICRC with the copy", "copy/isal", size)},
			row{work: slicing(size)},
		)
	}
	return rows
}
