package admin

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

type greeting struct {
	Name string `json:"name"`
}

func greet(_ context.Context, _ Peer, g greeting) (string, error) {
	if g.Name == "" {
		return "", errors.New("no name")
	}
	return "hello " + g.Name, nil
}

func start(t *testing.T, path string, timeout time.Duration) string {
	t.Helper()
	s, err := Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	s.timeout = timeout
	Handle(s, "greet", greet)
	Handle(s, "who", func(_ context.Context, peer Peer, _ struct{}) (Peer, error) { return peer, nil })
	Handle(s, "hang", func(ctx context.Context, _ Peer, _ struct{}) (int, error) { <-ctx.Done(); return 0, ctx.Err() })
	done := make(chan struct{})
	go func() { s.Serve(t.Context()); close(done) }()
	t.Cleanup(func() {
		<-done
		if _, err := os.Lstat(path); err == nil {
			t.Error("the socket outlives the server")
		}
	})
	return path
}

func socketIn(t *testing.T) string { return filepath.Join(t.TempDir(), "if", socketName) }

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func dial(t *testing.T, path string) net.Conn {
	t.Helper()
	conn, err := net.Dial("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func leaveStale(t *testing.T, path string) {
	t.Helper()
	s, err := Listen(path)
	if err != nil {
		t.Fatal(err)
	}
	s.listener.SetUnlinkOnClose(false)
	s.Close()
}

func TestCalls(t *testing.T) {
	ctx, path := t.Context(), start(t, socketIn(t), CallTimeout)
	var answer string
	if err := Call(ctx, path, "greet", greeting{"you"}, &answer); err != nil || answer != "hello you" {
		t.Errorf("%q, %v", answer, err)
	}
	var peer Peer
	if err := Call(ctx, path, "who", nil, &peer); err != nil || peer.PID != os.Getpid() || !peer.Privileged() {
		t.Errorf("%+v, %v", peer, err)
	}
	if (Peer{UID: uint32(os.Geteuid()) + 1}).Privileged() {
		t.Error("another user is privileged")
	}
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o660 {
		t.Errorf("the socket is %v, %v", info, err)
	}
	wantError(t, Call(ctx, path, "greet", nil, nil), "no name")
	wantError(t, Call(ctx, path, "greet", map[string]int{"age": 3}, nil), `unknown field "age"`)
	wantError(t, Call(ctx, path, "wave", nil, nil), `no call "wave"`)
	wantError(t, Call(ctx, path+"x", "greet", nil, nil), "no daemon listens")
}

func TestRequests(t *testing.T) {
	path := start(t, socketIn(t), 300*time.Millisecond)
	const valid = `{"version":1,"call":"greet","arguments":{"name":"x"}}`
	padded := func(size int) string { return strings.Repeat(" ", size-len(valid)) + valid }
	for _, c := range [][2]string{
		{padded(MaxRequest), "hello x"},
		{padded(MaxRequest + 1), "longer than 65536 bytes"},
		{`{"version":2,"call":"greet"}`, "client speaks version 2"},
		{"GET / HTTP/1.1\r\n", "not a JSON object"},
		{`{"version":1`, "no whole request came"},
		{`{"version":1,"call":"hang"}`, "deadline exceeded"},
	} {
		conn := dial(t, path)
		_, _ = io.WriteString(conn, c[0])
		if got, _ := io.ReadAll(conn); !strings.Contains(string(got), c[1]) {
			t.Errorf("got %q, want %q", got, c[1])
		}
	}
}

func TestOneClientTooMany(t *testing.T) {
	path := start(t, socketIn(t), time.Minute)
	var last net.Conn
	for range MaxClients {
		last = dial(t, path)
	}
	wantError(t, Call(t.Context(), path, "who", nil, nil), "limit of 512 clients")
	_, _ = io.WriteString(last, `{"version":1,"call":"who"}`)
	if got, _ := io.ReadAll(last); !strings.Contains(string(got), "PID") {
		t.Errorf("the last client within the limit got %q", got)
	}
	if err := Call(t.Context(), path, "who", nil, nil); err != nil {
		t.Errorf("once a client has left: %v", err)
	}
}

func TestOneUserCannotTakeAnothersSeats(t *testing.T) {
	var connections connectionCounts
	for range MaxClients + 1 {
		_, _ = connections.add(1)
	}
	if _, err := connections.add(2); err != nil {
		t.Error(err)
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	path := socketIn(t)
	leaveStale(t, path)
	wantError(t, Call(t.Context(), path, "who", nil, nil), "no daemon listens")
	start(t, path, CallTimeout)
	_, err := Listen(path)
	wantError(t, err, "another daemon")
	if err := Call(t.Context(), path, "who", nil, nil); err != nil {
		t.Error(err)
	}

	if err := os.WriteFile(path+".txt", []byte("keep"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err = Listen(path + ".txt")
	wantError(t, err, "other than a socket")
	_, err = Listen(strings.Repeat("x", MaxPath+1))
	wantError(t, err, "may be 107")
}

func TestInstances(t *testing.T) {
	root := t.TempDir()
	leaveStale(t, filepath.Join(root, "dead", socketName))
	want := []string{start(t, filepath.Join(root, "a", socketName), CallTimeout), start(t, filepath.Join(root, "b", socketName), CallTimeout)}
	if got := Instances(root); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func FuzzDispatch(f *testing.F) {
	f.Add(`{"version":1,"call":"greet","arguments":{"name":"x"}}`)
	f.Add(`{"version":1,"call":"greet","arguments":[]}`)
	s := &Server{handlers: map[string]handler{}, timeout: CallTimeout}
	Handle(s, "greet", greet)
	f.Fuzz(func(t *testing.T, text string) {
		if result, err := s.dispatch(t.Context(), Peer{}, strings.NewReader(text)); err == nil && !strings.HasPrefix(result.(string), "hello ") {
			t.Errorf("%q gave %q", text, result)
		}
	})
}
