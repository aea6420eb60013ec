package perftest

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"
)

// From version 6.28 each end sends its parameters as a C struct, and exits if the other's differ.
const (
	negotiationSize = 320
	// shortNegotiationSize lacks the last field, the mlx5 capabilities.
	shortNegotiationSize = 312
	// maxReadsOffset is max_qp_rd_atom in the device attributes, which are in host byte order.
	maxReadsOffset = 224
)

const (
	methodOneSize = iota
	methodAllSizes
	methodForever
)

// parameters are the compared part of the record, in its order.
type parameters struct {
	Method     uint32
	Connection Connection
	Verb       Verb
	Bandwidth  uint32
	FetchAdd   uint32
	Timed      uint32
	Mebibytes  uint32
	_          uint32
	Size       uint64
	Iterations uint64
	AESXTS     uint32
	QPs        uint32
	Seconds    uint32
	RDMACM     uint32
	_          uint32
	NoReorder  uint32
	Signature  uint32
	Validation uint32
}

func (p plan) parameters() parameters {
	ours := parameters{
		Connection: p.Connection,
		Verb:       p.Test.Verb + Verb(flag(p.Immediate)), // each verb is followed by its form with immediate data
		Bandwidth:  flag(!p.Test.Latency),
		FetchAdd:   flag(p.Test.Verb == Atomic && !p.CompareSwap),
		Timed:      flag(!p.counted()),
		Mebibytes:  flag(!p.Gbits),
		Size:       uint64(p.largest()),
		QPs:        uint32(p.qps()),
		Seconds:    uint32(p.duration() / time.Second),
		RDMACM:     flag(p.usesCM()),
		NoReorder:  flag(p.NoReorder),
	}
	if p.Duration == 0 {
		ours.Iterations = uint64(p.iterations())
	}
	switch {
	case p.AllSizes:
		ours.Method = methodAllSizes
	case p.Forever:
		ours.Method = methodForever
	}
	return ours
}

func flag(set bool) uint32 {
	if set {
		return 1
	}
	return 0
}

func (r parameters) encode(size int) []byte {
	record := make([]byte, size)
	_, _ = binary.Encode(record, binary.BigEndian, r) // the record has room
	binary.LittleEndian.PutUint32(record[maxReadsOffset:], MaxOutstanding)
	return record
}

func parseParameters(record []byte, peer version) (parameters, error) {
	var r parameters
	if _, err := binary.Decode(record, binary.BigEndian, &r); err != nil {
		return r, fmt.Errorf("read the peer's parameters: %w", err)
	}
	if peer == negotiatingVersion {
		r.Validation = 0 // still padding in that version
	}
	return r, nil
}

// following returns the plan with the client's sizes and counts. The test and the connection stay the
// server's own choice.
func (p plan) following(client parameters) (plan, error) {
	p.AllSizes, p.Forever = client.Method == methodAllSizes, client.Method == methodForever
	p.CompareSwap, p.Gbits = client.FetchAdd == 0, client.Mebibytes == 0
	p.NoReorder = client.NoReorder != 0
	p.Size, p.QPs = saturate(client.Size), int(client.QPs)
	p.Iterations, p.Duration = saturate(client.Iterations), 0
	if client.Iterations == 0 {
		p.Duration = time.Duration(client.Seconds) * time.Second
	}
	if err := p.parameters().sameTest(client); err != nil {
		return p, err
	}
	if err := p.check(); err != nil {
		return p, fmt.Errorf("the client's test is refused: %w", err)
	}
	return p, p.parameters().same(client)
}

// saturate keeps a peer's number far past every limit, yet safe to multiply.
func saturate(n uint64) int { return int(min(n, math.MaxInt32)) }

func (r parameters) test() Test { return Test{r.Verb, r.Bandwidth == 0} }

func (r parameters) sameTest(peer parameters) error {
	if r.test() != peer.test() || r.Connection != peer.Connection {
		return fmt.Errorf("the peer runs %v on %v, and this end %v on %v: %s",
			peer.test(), peer.Connection, r.test(), r.Connection, sameFlags)
	}
	return nil
}

// same names the first difference from the peer's parameters.
func (r parameters) same(peer parameters) error {
	if err := r.sameTest(peer); err != nil {
		return err
	}
	for _, field := range []struct {
		flags        string
		ours, theirs any
	}{
		{"-a or --run_infinitely", r.Method, peer.Method},
		{"-A", r.FetchAdd, peer.FetchAdd},
		{"-D", r.Timed, peer.Timed},
		{"-D", r.Seconds, peer.Seconds},
		{"--report_gbits", r.Mebibytes, peer.Mebibytes},
		{"-s", r.Size, peer.Size},
		{"-n", r.Iterations, peer.Iterations},
		{"-q", r.QPs, peer.QPs},
		{"-R or -z", r.RDMACM, peer.RDMACM},
		{"--no_enhanced_reorder", r.NoReorder, peer.NoReorder},
	} {
		if field.ours != field.theirs {
			return fmt.Errorf("the two ends differ in %s (%v here, %v at the peer): %s",
				field.flags, field.ours, field.theirs, sameFlags)
		}
	}
	if r != peer {
		return fmt.Errorf("the peer uses what roced lacks: run it without --data_validation and the offloads (%+v)", peer)
	}
	return nil
}
