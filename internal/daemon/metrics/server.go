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

// Server serves /metrics.
type Server struct {
	http     *http.Server
	listener net.Listener

	mutex sync.Mutex
	open  []net.Conn // oldest first
}

// ValidAddress reports whether an address needs no name http: IP:PORT, localhost:PORT, or :PORT for all
// of the host's addresses.
func ValidAddress(address string) bool {
	if host, port, _ := strings.Cut(address, ":"); host == "" || strings.EqualFold(host, "localhost") {
		address = "127.0.0.1:" + port
	}
	_, err := netip.ParseAddrPort(address)
	return err == nil
}

// Serve takes over a listener, and serves the source and the process's own figures on it.
func Serve(listener net.Listener, source Source, log *zap.Logger) *Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(source, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	s := &Server{listener: listener, http: &http.Server{
		Handler: routes, ReadTimeout: Timeout, WriteTimeout: Timeout, MaxHeaderBytes: 16 << 10, ErrorLog: zap.NewStdLog(log),
	}}
	s.http.ConnState = s.track
	go func() { _ = s.http.Serve(s.listener) }() // it ends only with Close
	return s
}

func (s *Server) track(conn net.Conn, state http.ConnState) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch state {
	case http.StateNew:
		s.open = append(s.open, conn)
		if len(s.open) > MaxConnections {
			s.open[0].Close()
			s.open = slices.Delete(s.open, 0, 1)
		}
	case http.StateClosed:
		s.open = slices.DeleteFunc(s.open, func(other net.Conn) bool { return other == conn })
	}
}

// Close frees the address at once. A nil Server is closed already.
func (s *Server) Close() {
	if s != nil {
		_ = s.http.Close()
		_ = s.listener.Close() // Serve may not have begun
	}
}
