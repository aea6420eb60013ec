package trigger

import (
	"encoding/hex"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/datagram"
	"github.com/roced/roced/internal/testenv"
)

// trigger runs the command against a listener, and returns all that it printed.
func trigger(t *testing.T, listener *net.UDPConn, flags string) (string, error) {
	t.Helper()
	var command Command
	host := listener.LocalAddr().(*net.UDPAddr)
	if _, err := kong.Must(&command).Parse(strings.Fields(fmt.Sprint(host.IP, " --port ", host.Port, " ", flags))); err != nil {
		t.Fatal(err)
	}
	var said strings.Builder
	err := command.run(t.Context(), &said, &said)
	return said.String(), err
}

func listen(t *testing.T, host string) *net.UDPConn {
	t.Helper()
	listener, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.ParseIP(host)})
	if err != nil {
		testenv.Lacks(t, "the loopback address "+host)
	}
	t.Cleanup(func() { listener.Close() })
	if err := listener.SetReadDeadline(time.Now().Add(testenv.Deadline)); err != nil {
		t.Fatal(err)
	}
	return listener
}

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
			listener := listen(t, c.host)
			if said, err := trigger(t, listener, c.flags); err != nil || !strings.Contains(said, c.says) {
				t.Fatalf("%v: said %q, want %q", err, said, c.says)
			}
			received := make([]byte, 100)
			n, err := listener.Read(received)
			if got, want := hex.EncodeToString(received[:n]), strings.ReplaceAll(c.wire, " ", ""); err != nil || got != want {
				t.Errorf("%v: received\n%s, want\n%s", err, got, want)
			}
		})
	}
}

func TestAnOpenTakesOnlyItsHostsReply(t *testing.T) {
	for _, address := range []string{"127.0.0.1", "::1"} {
		t.Run(address, func(t *testing.T) {
			host, stranger := listen(t, address), listen(t, "127.0.0.2")
			reply := func(qpn bth.QPN, valid bool) []byte {
				return datagram.Datagram64{QPValid: true, AckValid: valid, Reply: datagram.ReplyACK, Local: datagram.Endpoint{QPN: qpn}}.Append(nil)
			}
			go func() { // a failure here shows as no reply
				if _, from, err := host.ReadFromUDP(make([]byte, datagram.Size64)); err == nil {
					_, _ = stranger.WriteToUDP(reply(1, true), &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: from.Port})
					for _, payload := range [][]byte{reply(2, false), append(reply(3, true), 0), reply(256, true)} {
						_, _ = host.WriteToUDP(payload, from)
					}
				}
			}()
			const open = "--format 64 --request open --loc-qpn 17 --timeout "
			if said, err := trigger(t, host, open+testenv.Deadline.String()); err != nil || !strings.Contains(said, "opened QP 256:") {
				t.Errorf("%v: said %q", err, said)
			}
			if _, err := trigger(t, host, open+"1ms"); err == nil || !strings.Contains(err.Error(), "no reply in 1ms") {
				t.Errorf("a silent host gives %v", err)
			}
		})
	}
}
