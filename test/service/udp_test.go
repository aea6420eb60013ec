package service_test

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/test/testbed"
)

// startPowerless starts roced with no capability but those listed, such as "+net_raw".
func startPowerless(t *testing.T, host *testbed.Host, capabilities string, arguments ...string) *testbed.Process {
	testenv.NeedTools(t, "setpriv")
	return host.Start("setpriv", append([]string{"--bounding-set", "-all" + capabilities, testbed.Roced(t)}, arguments...)...)
}

func TestWithoutCapabilitiesAutoTakesUDPAndSaysSo(t *testing.T) {
	t.Parallel()
	for _, capabilities := range []string{"", ",+net_raw"} { // a container's usual set has the second
		n := testbed.New(t, testbed.Options{})
		for _, name := range []string{testbed.Interface, "lo"} {
			directory, err := os.MkdirTemp("", "roced-") //nolint:usetesting // a test's own has too long a name for a socket
			must(t, err)
			t.Cleanup(func() { os.RemoveAll(directory) })
			socket := directory + "/s"
			daemon := startPowerless(t, n.A, capabilities, "serve", "--interface", name, "--socket", socket)
			daemon.AwaitOutput("\tready\t")
			const reason = "the others are denied without CAP_NET_RAW and CAP_NET_ADMIN"
			contains(t, daemon.Output(), `"backend": "udp"`, reason)
			contains(t, n.A.Run(testbed.Roced(t), "status", "--socket", socket), "udp, socket mode: "+reason)
			daemon.Kill()
		}
	}
}

func openTUN(t *testing.T, host *testbed.Host, address string) *os.File {
	request, err := unix.NewIfreq("tunnel")
	must(t, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	var fd int
	if err := host.Do(func() (err error) {
		if fd, err = unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err != nil {
			return err
		}
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	}); err != nil {
		t.Skip("no TUN device: ", err)
	}
	file := os.NewFile(uintptr(fd), "tunnel")
	t.Cleanup(func() { file.Close() })
	host.Run("ip", "address", "add", address, "dev", "tunnel")
	host.Run("ip", "link", "set", "tunnel", "up", "txqueuelen", "5000")
	return file
}

func relay(from, to *os.File) {
	packet := make([]byte, 1<<16)
	for n, err := from.Read(packet); err == nil; n, err = from.Read(packet) {
		_, _ = to.Write(packet[:n]) // a refusal is loss
	}
}

func TestPerftestCrossesATunnelWithoutCapabilities(t *testing.T) {
	t.Parallel()
	n := testbed.New(t, testbed.Options{})
	a, b := openTUN(t, n.A, "203.0.113.1/24"), openTUN(t, n.B, "203.0.113.2/24")
	go relay(a, b)
	go relay(b, a)
	arguments := []string{"perftest", "write_bw", "-n", "50", "--interface", "tunnel"}
	server := startPowerless(t, n.B, "", arguments...)
	server.AwaitListener(18515)
	contains(t, startPowerless(t, n.A, "", append(arguments, "203.0.113.2")...).Succeed(), "udp (socket)")
	server.Succeed()
	contains(t, n.A.Run(testbed.Roced(t), "doctor", "tunnel", "203.0.113.2"), "auto takes udp", "is reached from 203.0.113.1")
}
