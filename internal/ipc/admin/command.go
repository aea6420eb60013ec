package admin

import (
	"fmt"
	"os"
	"strings"
)

// Command returns the name of the peer's process, or nothing if /proc hides it. Unlike the arguments, the name can be
// read while the process is stuck.
func (p Peer) Command() string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", p.PID))
	return strings.TrimSuffix(string(name), "\n")
}
