package metrics

import (
	"net"
	"net/http"
	"slices"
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

// Listen serves the source, and the process's own figures, on a TCP address.
func Listen(address string, source Source, log *zap.Logger) (*Endpoint, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(source, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	e := &Endpoint{listener: listener, server: &http.Server{
		Handler: routes, ReadTimeout: Timeout, WriteTimeout: Timeout, MaxHeaderBytes: 16 << 10, ErrorLog: zap.NewStdLog(log),
	}}
	e.server.ConnState = e.track
	go func() { _ = e.server.Serve(e.listener) }() // it ends only with Close
	return e, nil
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
