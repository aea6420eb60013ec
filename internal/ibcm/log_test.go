package ibcm_test

import (
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ibcm/mad"
	"github.com/roced/roced/internal/testenv"
)

// tooLargeREQ gives B a listener, a path MTU and a log, and returns a request for a larger path MTU.
func tooLargeREQ(t *testing.T, ours, theirs bth.MTU, log *zap.Logger) (*world, letter) {
	t.Helper()
	w := newWorld(t)
	w.b.Manager = must(ibcm.New(logging{w.b, log}))
	t.Cleanup(w.b.Close)
	w.b.channel = must(w.b.NewClient(false)).NewChannel(func() {})
	w.a.mtu, w.b.mtu = theirs, ours
	w.b.listen(bth.RC, 0)
	w.a.dial(w.b, bth.RC, ibcm.Params{})
	return w, w.take(mad.KindREQ)
}

func TestARefusedMTUIsLoggedWithTheRemedyThatFits(t *testing.T) {
	for _, c := range []struct {
		ours, theirs bth.MTU
		lower, raise string
	}{
		{1024, 4096, "to 2143 or less", " mtu 4192)"},
		{512, 1024, "to 1119 or less", "the mtu setting"}, // the link has 1500
	} {
		core, lines := observer.New(zap.WarnLevel)
		w, req := tooLargeREQ(t, c.ours, c.theirs, zap.New(core))
		w.deliver(req)
		testenv.Within(t, testenv.Deadline, "a line", func() bool { return lines.Len() > 0 })
		fields := lines.All()[0].ContextMap()
		remedy, _ := fields["remedy"].(string)
		if fields["peer"] != w.a.address.String() || fields["peer_mtu"] != int64(c.theirs) || fields["our_mtu"] != int64(c.ours) ||
			!strings.Contains(remedy, c.lower) || !strings.Contains(remedy, c.raise) {
			t.Errorf("%d against %d logs %v", c.theirs, c.ours, fields)
		}
	}
}

func TestAStuckLogDoesNotHoldTheLoop(t *testing.T) {
	core, _ := observer.New(zap.WarnLevel)
	stuck := zap.Hooks(func(zapcore.Entry) error { <-t.Context().Done(); return nil })
	w, req := tooLargeREQ(t, 1024, 4096, zap.New(core, stuck))
	for range 100 {
		w.deliver(req)
		w.take(mad.KindREJ)
	}
}

type logging struct {
	*host
	log *zap.Logger
}

func (l logging) Log() *zap.Logger { return l.log }
