package daemon

import (
	"context"
	"net"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/roced/roced/internal/clock"
	"github.com/roced/roced/internal/device"
	"github.com/roced/roced/internal/testenv"
)

func TestTheWatchdogStarvesWhileTheLoopIsStuck(t *testing.T) {
	t.Chdir(t.TempDir())
	manager, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "notify"})
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	t.Setenv("NOTIFY_SOCKET", "notify")
	card, err := device.OpenLocal(device.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer card.Close()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()

	stuck, release := make(chan struct{}), make(chan struct{})
	go func() {
		_ = card.Drive(ctx, func(clock.Instant) (bool, error) { close(stuck); <-release; return true, nil })
	}()
	<-stuck
	go (&daemon{device: card, log: zap.NewNop()}).feedWatchdog(ctx, time.Millisecond)
	fedWithin := func(limit time.Duration) bool {
		_ = manager.SetReadDeadline(time.Now().Add(limit))
		_, err := manager.Read(make([]byte, 64))
		return err == nil
	}
	if fedWithin(200 * time.Millisecond) {
		t.Error("a stuck loop fed the watchdog")
	}
	if close(release); !fedWithin(testenv.Deadline) {
		t.Error("a turning loop did not feed the watchdog")
	}
}
