package metrics

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"
)

// pipes is a listener with no socket, so that the test's clock can stand still.
type pipes struct {
	conns  chan net.Conn
	closed <-chan struct{}
}

func (p pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (pipes) Close() error   { return nil }
func (pipes) Addr() net.Addr { return &net.TCPAddr{} }

func TestOneScraperTooManyClosesTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		listener := pipes{make(chan net.Conn), t.Context().Done()}
		t.Cleanup(Serve(listener, nil, zap.NewNop()).Close)
		began := time.Now()
		var scrapers []net.Conn
		for range MaxConnections + 1 {
			ours, theirs := net.Pipe()
			listener.conns <- theirs
			scrapers = append(scrapers, ours)
		}
		for i, scraper := range scrapers {
			want := Timeout
			if i == 0 {
				want = 0
			}
			if _, err := scraper.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || time.Since(began) != want {
				t.Fatalf("scraper %d reads %v after %v, want the end after %v", i, err, time.Since(began), want)
			}
		}
	})
}
