package metrics

import (
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
)

// Bounds on scrapers.
const (
	// MaxConnections is how many are held. One more closes the oldest, so that idle ones block nobody.
	MaxConnections = 64
	// Timeout is how long one has to send its request, and to take the reply.
	Timeout = 2 * time.Second
)

// Endpoint serves /metrics.
type Endpoint struct {
	server   *http.Server
	listener net.Listener

	mutex sync.Mutex
	open  []net.Conn // oldest first
}

// ValidAddress reports whether an address needs no name server: IP:PORT, localhost:PORT, or :PORT for all
// of the host's addresses.
func ValidAddress(address string) bool {
	if host, port, _ := strings.Cut(address, ":"); host == "" || strings.EqualFold(host, "localhost") {
		address = "127.0.0.1:" + port
	}
	_, err := netip.ParseAddrPort(address)
	return err == nil
}

// Serve takes over a listener, and serves the source and the process's own figures on it.
func Serve(listener net.Listener, source Source, log *zap.Logger) *Endpoint {
	registry := prometheus.NewRegistry()
	registry.MustRegister(source, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	e := &Endpoint{listener: listener, server: &http.Server{
		Handler: routes, ReadTimeout: Timeout, WriteTimeout: Timeout, MaxHeaderBytes: 16 << 10, ErrorLog: zap.NewStdLog(log),
	}}
	e.server.ConnState = e.track
	go func() { _ = e.server.Serve(e.listener) }() // it ends only with Close
	return e
}

func (e *Endpoint) track(conn net.Conn, state http.ConnState) {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	switch state {
	case http.StateNew:
		if e.open = append(e.open, conn); len(e.open) > MaxConnections {
			e.open[0].Close()
			e.open = slices.Delete(e.open, 0, 1)
		}
	case http.StateClosed:
		e.open = slices.DeleteFunc(e.open, func(other net.Conn) bool { return other == conn })
	}
}

// Close frees the address at once. A nil Endpoint is closed already.
func (e *Endpoint) Close() {
	if e != nil {
		_ = e.server.Close()
		_ = e.listener.Close() // Serve may not have begun
	}
}
