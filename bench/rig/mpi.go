package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

var (
	// Unasked, mpirun would pin the ranks. Its own traffic stays on the wire.
	mpirun  = strings.Fields("mpirun --allow-run-as-root --bind-to none --mca oob_tcp_if_include " + wireName)
	overTCP = strings.Fields("--mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include " + wireName)
	overUCX = strings.Fields("--mca pml ucx --mca btl self")
	// ucxOnVerbs keeps UCX from shared memory and TCP.
	ucxOnVerbs = "UCX_TLS=rc_verbs,ud_verbs,self"
)

// pingPong is a run of bench/programs/pingpong.c.
type pingPong struct {
	name string
	size int
	unit string
}

// mpiRows compare Open MPI over UCX on roced with its own TCP transport.
func (r *rig) mpiRows() (rows []row) {
	for _, p := range []pingPong{{"8 bytes", 8, microseconds}, {"1 MiB", 1 << 20, gigabits}} {
		for _, l := range []layout{oneHost, twoHosts} {
			rows = append(rows, row{
				work: atBest(fmt.Sprintf("MPI, %s, %s", l, p.name), p.unit, func() ([]float64, error) {
					return onServedSites(r, l, func(s site) (float64, error) { return r.pingPongOnRoced(s, p) })
				}),
				baseline: atBest(fmt.Sprintf("MPI over TCP, %s, %s", l, p.name), p.unit, func() ([]float64, error) {
					return onSites(r, l, func(s site) (float64, error) {
						value, _, err := r.pingPong(s, p, overTCP, [2][]string{})
						return value, err
					})
				}),
			})
		}
	}
	return rows
}

// pingPongOnRoced fails unless the daemons' counters cover the messages.
func (r *rig) pingPongOnRoced(s site, p pingPong) (float64, error) {
	value, messages, err := r.pingPong(s, p, overUCX, [2][]string{r.under(s.daemons[0], "env", ucxOnVerbs), r.under(s.daemons[1], "env", ucxOnVerbs)})
	if err != nil {
		return 0, err
	}
	var packets, bytes uint64
	for _, d := range slices.Compact(s.daemons[:]) {
		status, err := d.status()
		if err != nil {
			return 0, err
		}
		packets += status.Counters.RxPackets
		bytes += status.Counters.RxBytes
	}
	if packets < messages || bytes < messages*uint64(p.size) {
		return 0, fmt.Errorf("%d messages cannot have gone over roced, which received %d packets and %d bytes", messages, packets, bytes)
	}
	return value, nil
}

// pingPong runs a rank at each end of a site, behind that end's prefix.
func (r *rig) pingPong(s site, p pingPong, transport []string, prefixes [2][]string) (value float64, messages uint64, _ error) {
	rank, errRank := program("pingpong", p.size, r.briefly())
	remoteShell, errShell := filepath.Abs(filepath.Join(programSources, "remote-shell"))
	if err := errors.Join(errRank, errShell); err != nil {
		return 0, 0, err
	}
	far, err := start(s.hosts[1], "sleep", "infinity") // gives the namespace a path
	if err != nil {
		return 0, 0, err
	}
	defer far.end()
	command := slices.Concat([]string{"env", fmt.Sprintf("FAR_NAMESPACE=/proc/%d/ns/net", far.cmd.Process.Pid)},
		mpirun, transport, []string{"--mca", "plm_rsh_agent", remoteShell})
	if s.hosts[0] == s.hosts[1] {
		command = slices.Concat(command, []string{"-n", "2"}, prefixes[0], rank)
	} else {
		command = slices.Concat(command, []string{"-n", "1", "--host", s.addresses[0]}, prefixes[0], rank,
			[]string{":", "-n", "1", "--host", s.addresses[1]}, prefixes[1], rank)
	}
	out, err := run(s.hosts[0], command...)
	if err != nil {
		return 0, 0, err
	}
	value, errTime := findFigure(`([0-9.]+) us, `, out)
	count, errCount := findFigure(`, (\d+) messages`, out)
	if p.unit == gigabits {
		value = float64(p.size) * 8 / value / 1000
	}
	return value, uint64(count), errors.Join(errTime, errCount)
}
