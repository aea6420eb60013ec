package main

import (
	"encoding/hex"
	"net"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/roced/roced/internal/testenv"
)

func TestTriggerOnTheWire(t *testing.T) {
	const (
		qpFlags = "--rem-qpn 0x11 --loc-qpn 018 --rem-psn 0xFFFFFF --loc-psn 2 --r-key 0x1234 --rem-base-addr 0x7f0012340000"
		qp      = "01 000011 000012 ffffff 000002 00001234 00007f0012340000 "
		noQP    = "00 000000 000000 000000 000000 00000000 0000000000000000 "
	)
	for _, c := range []struct{ name, host, flags, wire, says string }{
		{"QP information", "127.0.0.1", qpFlags, qp + "00 00000000 0000000000000000 00000000 0000", "sent QP information to 127.0.0.1:"},
		{"start", "127.0.0.1", "--start --length 16KiB", noQP + "03 00000000 0000000000000000 00004000 12b7", "sent a start of 16384 bytes"},
		{"metadata", "127.0.0.1", "--length 0 --rem-udp-port 0", noQP + "01 00000000 0000000000000000 00000000 0000", "without --start"},
		{
			"everything over IPv6", "::1", qpFlags + " --start --length 0xFFFFFFFF --immediate --rem-ip 192.0.2.1 --offset 1MiB --rem-udp-port 0x3412",
			qp + "07 c0000201 0000000000100000 ffffffff 3412", "sent QP information and a start of 4294967295 bytes to [::1]:",
		},
		{
			"offset bit 48", "127.0.0.1", "--start --length 1 --offset 0x1000000000020",
			noQP + "03 00000000 0001000000000020 00000001 12b7", "clears bit 48 of --offset, so 0x1000000000020 acts as 0x20",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			listener, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(c.host)})
			if err != nil {
				testenv.Lacks(t, "the loopback address "+c.host)
			}
			defer listener.Close()
			port := strconv.Itoa(listener.LocalAddr().(*net.UDPAddr).Port)
			// TestMain puts roced first on the PATH.
			out, err := exec.Command("roced", append([]string{"trigger", c.host, "--port", port}, strings.Fields(c.flags)...)...).CombinedOutput()
			if err != nil || !strings.Contains(string(out), c.says) {
				t.Fatalf("%v: said %q, want %q", err, out, c.says)
			}
			if err := listener.SetReadDeadline(time.Now().Add(10 * time.Second)); err != nil {
				t.Fatal(err)
			}
			received := make([]byte, 100)
			n, err := listener.Read(received)
			if got, want := hex.EncodeToString(received[:n]), strings.ReplaceAll(c.wire, " ", ""); err != nil || got != want {
				t.Errorf("%v: received\n%s, want\n%s", err, got, want)
			}
		})
	}
}
