package perftest

import (
	"context"
	"errors"
	"slices"
)

// traffic is the RDMA side of a test.
type traffic interface {
	// keys describes our queue pairs.
	keys() []keys
	// connectOverCM joins them to the peer's, for -R.
	connectOverCM(ctx context.Context) error
	// connect joins them to the peer's, unless they are joined, and fills the receive queues, which then stay full.
	connect(ctx context.Context, peer []keys) error
	// run measures one message size. A run without end reports to interim as it goes.
	run(ctx context.Context, size int, peer *peerState, interim func(Result)) (Result, error)
	// progress returns a number that changes whenever a packet arrives.
	progress() uint64
}

// sequence is the order of barriers, runs and reports in each program. It must match perftest's exactly.
// After the first failure its steps do nothing, so that each order reads as a plain list.
type sequence struct {
	plan
	ctx     context.Context
	channel *channel
	traffic traffic
	report  func(Result)
	err     error
}

// setUp swaps the keys and connects the queue pairs. It returns the peer's keys.
func (s *sequence) setUp() []keys {
	if s.RDMACM { // the connections are made between two barriers of empty keys
		if theirs := s.swapKeys(keys{}); theirs.qpn != 0 {
			s.err = errors.New("the peer runs with -z, and this end with -R: " + sameFlags)
		}
		if s.err == nil {
			s.err = s.traffic.connectOverCM(s.ctx)
		}
		s.swapKeys(keys{})
	}
	sending := s.Test.Verb == Send
	if s.Test.Latency && !sending {
		s.barrier()
	}
	peer := s.swapAllKeys()
	if s.err == nil {
		s.err = s.traffic.connect(s.ctx, peer)
	}
	if sending {
		s.barrier()
		s.swapAllKeys()
	} else {
		s.swapAllKeys()
		s.barrier()
	}
	s.channel.progress = s.traffic.progress
	return peer
}

// perform runs the test after setUp, up to the end of the connection.
func (s *sequence) perform() error {
	switch {
	case s.Forever:
		s.forever()
	case s.Test.Latency:
		s.latency()
	case s.consumesReceives():
		s.sendBandwidth()
	case s.Bidirectional:
		s.twoWayBandwidth()
	default:
		s.oneWayBandwidth()
	}
	if s.err == nil {
		s.channel.linger()
	}
	return s.err
}

func (s *sequence) latency() {
	for _, size := range s.sizes() {
		if s.consumesReceives() {
			s.barrier()
		}
		if s.sends() {
			s.emit(s.run(size))
		}
	}
	if s.Test.Verb != Write {
		s.barrier()
	}
	if !s.sends() {
		s.emit(Result{Size: s.largest()})
	}
}

// sendBandwidth is also the order of WRITE with immediate data, but for the place of one barrier.
func (s *sequence) sendBandwidth() {
	for _, size := range s.sizes() {
		s.barrier()
		result := s.run(size)
		if s.AllSizes && s.Test.Verb == Write {
			s.barrier()
		}
		if s.Bidirectional && s.counted() {
			result = result.plus(s.swapResults(result))
		}
		s.emit(result)
		if s.AllSizes && s.Test.Verb == Send {
			s.barrier()
		}
	}
	s.barrier()
}

func (s *sequence) twoWayBandwidth() {
	for _, size := range s.sizes() {
		s.barrier()
		result := s.run(size)
		if s.AllSizes {
			s.barrier()
		}
		s.emit(result.plus(s.swapResults(result)))
	}
	s.barrier()
}

func (s *sequence) oneWayBandwidth() {
	var last Result
	if s.initiates() {
		for _, size := range s.sizes() {
			last = s.run(size)
			s.emit(last)
		}
	}
	s.endOneWay(last)
}

// endOneWay hands the client's last result to the server, which has none of its own.
func (s *sequence) endOneWay(last Result) {
	s.barrier()
	if theirs := s.swapResults(last); !s.initiates() {
		s.emit(theirs)
	}
	s.barrier()
}

// forever ends well when either end is interrupted.
func (s *sequence) forever() {
	if s.consumesReceives() {
		s.barrier()
	}
	if s.err != nil {
		return
	}
	if !s.sends() && !s.receives() {
		s.endOneWay(Result{})
	} else if last := s.run(s.largest()); s.ctx.Err() != nil && !s.consumesReceives() && !s.Bidirectional {
		s.ctx, s.err, s.channel.progress = context.WithoutCancel(s.ctx), nil, nil
		s.endOneWay(last)
	}
	if s.ctx.Err() != nil || errors.Is(s.err, errPeerLeft) {
		s.err = nil
	}
}

func (s *sequence) run(size int) (result Result) {
	if s.err == nil {
		peer, stop := s.channel.watch()
		defer stop()
		result, s.err = s.traffic.run(s.ctx, size, peer, s.report)
	}
	return result
}

func (s *sequence) emit(result Result) {
	if s.err == nil {
		s.report(result)
	}
}

// barrier repeats the first queue pair's true keys, since perftest stores them anew each time.
func (s *sequence) barrier() { s.swapKeys(s.traffic.keys()[0]) }

func (s *sequence) swapAllKeys() []keys {
	all := slices.Clone(s.traffic.keys())
	for i, ours := range all {
		all[i] = s.swapKeys(ours)
		switch {
		case s.err != nil, s.RDMACM: // which has no use for the peer's QPN and GID
		case s.ExchangeOverCM && all[i].qpn == 0:
			s.err = errors.New("the peer runs with -R, and this end with -z: " + sameFlags)
		default:
			s.err = all[i].reachableFrom(ours.gid)
		}
	}
	return all
}

func (s *sequence) swapKeys(ours keys) (theirs keys) {
	codec := s.keysCodec()
	if message := s.swap("the keys", codec.encode(ours)); s.err == nil {
		theirs, s.err = codec.parse(message)
	}
	return theirs
}

func (s *sequence) swapResults(ours Result) Result {
	words := ours.words(s.Gbits)
	for i := range words {
		copy(words[i][:], s.swap("the results", words[i][:]))
	}
	return words.result()
}

func (s *sequence) swap(step string, ours []byte) (theirs []byte) {
	if s.err == nil {
		theirs, s.err = s.channel.swap(s.ctx, step, ours)
	}
	return theirs
}
