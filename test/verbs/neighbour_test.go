//go:build interop

package verbs

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"testing"

	"github.com/roced/roced/test/testbed/silent"
)

func TestASilentNeighbourHoldsUpNoOtherThread(t *testing.T) {
	d := silent.Start(t)
	cmd := exec.CommandContext(t.Context(), scenarios(t), "silent_neighbour")
	cmd.Env, cmd.Stderr = append(os.Environ(), "ROCED_SOCKET="+d.Socket), os.Stderr
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	go func() {
		<-d.Awaited
		_, _ = io.WriteString(input, "\n")
	}()
	line, _ := bufio.NewReader(output).ReadString('\n')
	contains(t, line, "served")
	d.Answer()
	must(t, cmd.Wait())
}
