package verbs_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"net/netip"

	"github.com/roced/roced/verbs"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func get[T any](value T, err error) T {
	check(err)
	return value
}

// A server lends its memory through the connection's private data, and a client writes there.
func Example() {
	ctx := context.Background()
	device := get(verbs.Embed(verbs.Config{})) // or verbs.Open(ctx, "") for the daemon's
	defer device.Close()
	domain := get(device.NewDomain())
	listener := get(device.Listen(verbs.RC, netip.MustParseAddrPort("127.0.0.1:7471")))

	served := make(chan string)
	go func() {
		cq := get(device.NewCQ(16))
		qp := get(domain.NewQP(verbs.QPConfig{CQ: cq}))
		region := get(domain.Alloc(4096, verbs.LocalWrite|verbs.RemoteWrite))
		defer region.Close()
		check(qp.PostRecv(0)) // for the immediate data

		where := get(binary.Append(nil, binary.BigEndian, region.Remote(0)))
		conn := get(get(listener.Next(ctx)).Accept(ctx, qp, verbs.Options{Private: where}))
		defer conn.Close()
		served <- string(region.Bytes[:get(cq.Next(ctx)).Length])
	}()

	cq := get(device.NewCQ(16))
	qp := get(domain.NewQP(verbs.QPConfig{CQ: cq}))
	conn := get(qp.Dial(ctx, listener.Addr(), verbs.Options{}))
	defer conn.Close()
	var where verbs.Remote
	get(binary.Decode(conn.Private, binary.BigEndian, &where))

	text := get(domain.Register([]byte("hello over RDMA"), 0))
	check(qp.PostSend(verbs.Send{Op: verbs.OpWriteImmediate, Remote: where}, text.Segment(0, len(text.Bytes))))
	get(cq.Next(ctx))
	fmt.Println(<-served)
	// Output: hello over RDMA
}

// Two queue pairs that know each other's numbers need no connection manager.
func ExampleQP_Connect() {
	ctx, host := context.Background(), netip.MustParseAddr("127.0.0.1")
	device := get(verbs.Embed(verbs.Config{}))
	defer device.Close()
	domain, cq := get(device.NewDomain()), get(device.NewCQ(16))
	a, b := get(domain.NewQP(verbs.QPConfig{CQ: cq})), get(domain.NewQP(verbs.QPConfig{CQ: cq}))
	check(a.Connect(ctx, verbs.Peer{Addr: host, QP: b.Number(), SendPSN: 100, ReceivePSN: 200}))
	check(b.Connect(ctx, verbs.Peer{Addr: host, QP: a.Number(), SendPSN: 200, ReceivePSN: 100}))

	counter := get(domain.Alloc(8, verbs.LocalWrite|verbs.RemoteAtomic))
	found := get(domain.Alloc(8, verbs.LocalWrite))
	for range 3 {
		check(a.PostSend(verbs.Send{Op: verbs.OpFetchAdd, Remote: counter.Remote(0), Value: 5}, found.Segment(0, 8)))
		get(cq.Next(ctx))
		fmt.Println(binary.NativeEndian.Uint64(found.Bytes))
	}
	// Output:
	// 0
	// 5
	// 10
}

// A UD queue pair sends to anyone, and its receives start with the IP header.
func ExampleDestination() {
	ctx := context.Background()
	device := get(verbs.Embed(verbs.Config{}))
	defer device.Close()
	domain, cq := get(device.NewDomain()), get(device.NewCQ(16))
	qp := get(domain.NewQP(verbs.QPConfig{Transport: verbs.UD, CQ: cq, Inline: 64}))
	buffer := get(domain.Alloc(verbs.HeaderRoom+64, verbs.LocalWrite))
	check(qp.PostRecv(0, buffer.Segment(0, len(buffer.Bytes))))

	to := verbs.Destination{Host: get(domain.NewAddressHandle(ctx, netip.MustParseAddr("127.0.0.1"))), QP: qp.Number()}
	check(qp.PostInline(verbs.Send{Op: verbs.OpSend, To: to, Unsignaled: true}, []byte("ping")))
	length := get(cq.Next(ctx)).Length
	fmt.Printf("%s from %v\n", buffer.Bytes[verbs.HeaderRoom:length], verbs.Sender(buffer.Bytes))
	// Output: ping from 127.0.0.1
}
