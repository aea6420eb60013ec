package connmgr

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"net/netip"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/connmgr/policy"
	"github.com/roced/roced/internal/datagram"
)

const (
	// MaxRecent is how many ended transfers a status lists.
	MaxRecent = 64
	// RefusalLogBurst is how many log lines each kind of refusal gets at once.
	RefusalLogBurst = 3
	// RefusalLogInterval is the time between its lines after that.
	RefusalLogInterval = 2 * time.Second
)

// job is a start on its way through a worker, which owns it.
type job struct {
	*policy.Start        // nil for a 64-byte start
	config        Config // as it was when the start came
	record        Transfer
	// reusesPSNs says that the peer has acknowledged some of its PSNs before.
	reusesPSNs bool
}

func newJob(s *policy.Start, config Config) *job {
	return &job{Start: s, config: config, record: Transfer{
		Sender: s.Sender, Destination: s.Destination, LocalQPN: s.QP.LocalQPN, RemoteQPN: s.QP.RemoteQPN, Length: s.Transfer.Length,
	}}
}

// journal keeps the counters, the log and the list of transfers.
type journal struct {
	log *zap.Logger

	mutex    sync.Mutex
	counters Counters
	refused  map[policy.Refusal]uint64
	limiters map[policy.Refusal]*rate.Limiter
	open     int
	running  map[uint64]Transfer
	recent   []Transfer
}

func newJournal(log *zap.Logger) *journal {
	j := &journal{log: log, refused: map[policy.Refusal]uint64{}, limiters: map[policy.Refusal]*rate.Limiter{}, running: map[uint64]Transfer{}}
	for refusal := range policy.Explanations {
		j.refused[refusal], j.limiters[refusal] = 0, rate.NewLimiter(rate.Every(RefusalLogInterval), RefusalLogBurst)
	}
	return j
}

func (j *journal) datagram(from netip.Addr, payload []byte, refusal policy.Refusal) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.counters.Datagrams++
	if refusal == "" {
		return
	}
	j.refused[refusal]++
	if !j.limiters[refusal].Allow() {
		return
	}
	fields := []zap.Field{
		zap.Stringer("sender", from), zap.Int("size", len(payload)),
		zap.String("counter", string(refusal)), zap.Uint64("count", j.refused[refusal]),
	}
	d, _ := datagram.Parse(payload) // one of the wrong length has no valid group
	if d.QPValid {
		fields = append(fields, zap.Uint32("loc_qpn", uint32(d.QP.LocalQPN)))
	}
	if d.TransferValid {
		fields = append(fields, zap.Stringer("rem_ip", d.Transfer.Destination()))
	}
	if d, err := datagram.Parse64(payload); err == nil {
		fields = append(fields, zap.Stringer("request", d.Request), zap.Stringer("loc_ip", d.Local.Addr()), zap.Uint32("rem_qpn", uint32(d.Remote.QPN)))
	}
	j.log.Warn("control datagram refused: "+policy.Explanations[refusal], fields...)
}

// qp counts and logs a step in the life of a QP of the pool.
func (j *journal) qp(level zapcore.Level, message string, counter *uint64, qpn bth.QPN, peer policy.Peer) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	*counter++
	j.log.Log(level, message, zap.Stringer("destination", peer.Destination), zap.Uint32("loc_qpn", uint32(qpn)), zap.Uint32("rem_qpn", uint32(peer.QPN)))
}

func (j *journal) reply(to netip.AddrPort, err error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if err == nil {
		j.counters.Replies++
		return
	}
	j.counters.UnsentReplies++
	j.log.Warn("reply not sent: check the request's loc_ip and listen_port", zap.Stringer("destination", to), zap.Error(err))
}

// queue gives a job its ID.
func (j *journal) queue(t *job) *job {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.counters.Starts++
	j.open++
	t.record.ID, t.record.Outcome = j.counters.Starts, Running
	return t
}

// progress publishes a running transfer.
func (j *journal) progress(t *job) {
	t.record.measure()
	j.mutex.Lock()
	defer j.mutex.Unlock()
	j.running[t.record.ID] = t.record
}

func (t *Transfer) measure() {
	t.Seconds = max(time.Since(t.Began), 1).Seconds()
	t.Rate = math.Round(float64(t.Bytes)*8/t.Seconds/1e3) / 1e6
}

func (j *journal) end(t *job, err error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	r := &t.record
	r.measure()
	level, counter := zap.WarnLevel, &j.counters.Failed
	switch {
	case errors.Is(err, context.Canceled):
		r.Outcome, r.Error, counter = Cancelled, "the daemon is stopping", &j.counters.Cancelled
	case errors.Is(err, errClosed):
		r.Outcome, r.Error, counter = Cancelled, errClosed.Error(), &j.counters.Cancelled
	case err != nil:
		r.Outcome, r.Error = Failed, err.Error()
	case t.reusesPSNs:
		r.Outcome, r.Error, counter = PossiblyDuplicate, errReusedPSNs.Error(), &j.counters.PossiblyDuplicate
	default:
		r.Outcome, level, counter = Complete, zap.InfoLevel, &j.counters.Complete
	}
	*counter++
	j.open--
	delete(j.running, r.ID)
	j.recent = append(j.recent[max(0, len(j.recent)+1-MaxRecent):], *r)

	fields := []zap.Field{
		zap.Uint64("id", r.ID), zap.Stringer("sender", r.Sender), zap.Stringer("destination", r.Destination),
		zap.Uint32("loc_qpn", uint32(r.LocalQPN)), zap.Uint32("rem_qpn", uint32(r.RemoteQPN)), zap.Uint32("first_psn", uint32(r.FirstPSN)),
		zap.Uint32("length", r.Length), zap.Uint64("bytes", r.Bytes), zap.Uint64("retransmitted_packets", r.Retransmitted),
		zap.Float64("seconds", r.Seconds), zap.Float64("gbit_per_second", r.Rate),
	}
	if r.Operation != "" {
		fields = append(fields, zap.String("operation", r.Operation), zap.Uint32("count", r.Count))
	}
	if r.Error != "" {
		fields = append(fields, zap.String("error", r.Error))
	}
	j.log.Log(level, "transfer "+string(r.Outcome), fields...)
}

func (j *journal) status() Status {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	running := slices.SortedFunc(maps.Values(j.running), func(a, b Transfer) int { return cmp.Compare(a.ID, b.ID) })
	return Status{
		Queued: j.open - len(running), Counters: j.counters, Refused: maps.Clone(j.refused),
		Transfers: append(append([]Transfer{}, j.recent...), running...),
	}
}
