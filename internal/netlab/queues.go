package netlab

import (
	"fmt"
	"os/exec"
	"runtime"
)

// ShapeQueuesByCPU makes an interface with two transmit queues like a slow NIC with XPS: of the first 32 CPUs the
// even ones send on one queue and the odd ones on the other, each at a rate such as "20mbit". It needs unshare and tc.
func (h *Host) ShapeQueuesByCPU(name, rate string) error {
	const script = `
		echo "$3" >"queues/tx-0/xps_cpus"
		echo "$4" >"queues/tx-1/xps_cpus"
		tc qdisc add dev "$1" root handle 1: mq
		for queue in 1 2; do tc qdisc add dev "$1" parent "1:$queue" tbf rate "$2" burst 5k limit 8m; done`
	present := uint64(1)<<min(runtime.NumCPU(), 32) - 1
	return h.inSysfs(name, script, rate, fmt.Sprintf("%x", present&0x55555555), fmt.Sprintf("%x", present&0xaaaaaaaa))
}

// ReceiveInOrder makes a veth keep the order in which frames left its peer, as a cable does. Otherwise each CPU
// delivers what it sent, when it gets round to it.
func (h *Host) ReceiveInOrder(name string) error {
	return h.inSysfs(name, `for queue in queues/rx-*; do echo 1 >"$queue/rps_cpus"; done`)
}

// inSysfs runs a script in an interface's folder, with its name as the first argument. sysfs shows the namespace of
// whoever mounted it.
func (h *Host) inSysfs(name, script string, arguments ...string) error {
	command := []string{"--mount", "sh", "-ec", `mount -t sysfs sysfs /sys; cd "/sys/class/net/$1"; ` + script, "sh", name}
	return h.Do(func() error {
		output, err := exec.Command("unshare", append(command, arguments...)...).CombinedOutput()
		if err != nil {
			return fmt.Errorf("set up the queues of %s: %w: %s", name, err, output)
		}
		return nil
	})
}
