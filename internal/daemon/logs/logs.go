// Package logs makes the daemon's log: lines for journald or a terminal, at a rate that no peer can raise.
package logs

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"
)

// MaxLinesPerSecond is the rate of a Bounded logger, and its burst.
const MaxLinesPerSecond = 10

// syslogPriority is what journald reads from the start of a line.
var syslogPriority = map[zapcore.Level]int{zap.DebugLevel: 7, zap.InfoLevel: 6, zap.WarnLevel: 4}

// New returns a logger of text lines with their fields as JSON, which keeps a peer's text on its own line.
// The journal keeps the time and the level itself.
func New(out zapcore.WriteSyncer, level zapcore.LevelEnabler, journal bool) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	if journal {
		config.TimeKey, config.ConsoleSeparator = zapcore.OmitKey, " "
		config.EncodeLevel = func(level zapcore.Level, line zapcore.PrimitiveArrayEncoder) {
			priority := cmp.Or(syslogPriority[level], 3)
			line.AppendString(fmt.Sprintf("<%d>%v", priority, level))
		}
	}
	return zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(config), zapcore.Lock(out), level))
}

// Limiter keeps loggers within MaxLinesPerSecond together.
type Limiter struct {
	rate *rate.Limiter
	// untold are those of the dropped lines that no later line has counted yet.
	dropped, untold atomic.Uint64
}

// NewLimiter returns a limiter with its whole burst.
func NewLimiter() *Limiter {
	return &Limiter{rate: rate.NewLimiter(MaxLinesPerSecond, MaxLinesPerSecond)}
}

// Bounded returns a logger that drops what is past the limit. The next line to pass says how many.
func (l *Limiter) Bounded(log *zap.Logger) *zap.Logger {
	return log.WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return bounded{core, l} }))
}

// Dropped counts the lines that were not written.
func (l *Limiter) Dropped() uint64 { return l.dropped.Load() }

type bounded struct {
	zapcore.Core
	limiter *Limiter
}

func (b bounded) With(fields []zap.Field) zapcore.Core {
	return bounded{b.Core.With(fields), b.limiter}
}

func (b bounded) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !b.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, b)
}

func (b bounded) Write(entry zapcore.Entry, fields []zap.Field) error {
	if !b.limiter.rate.AllowN(entry.Time, 1) {
		b.limiter.dropped.Add(1)
		b.limiter.untold.Add(1)
		return nil
	}
	untold := b.limiter.untold.Swap(0)
	if untold > 0 {
		fields = append(fields[:len(fields):len(fields)], zap.Uint64("lines_dropped_before", untold))
	}
	return b.Core.Write(entry, fields)
}
