package perftest

import (
	"fmt"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/mr"
)

// plan is a test as both ends have agreed it.
type plan struct {
	Options
	peerVersion version
	mtu         bth.MTU
	// cycleBuffer is the span over which small messages rotate; cacheLine is their alignment in it.
	cycleBuffer, cacheLine int
}

// check refuses a plan whose options the peer or the path has made impossible.
func (p plan) check() error {
	if err := p.Validate(); err != nil {
		return err
	}
	if p.Connection == UD && !p.AllSizes && p.Size > int(p.mtu) {
		return fmt.Errorf("a UD message is one packet, and the path MTU is %d: lower -s from %d", p.mtu, p.Size)
	}
	return within("the buffer (two pages or messages for each queue pair)", 2*p.qps()*p.span(), 1, MaxBuffer)
}

func (p plan) keysCodec() keysCodec {
	if p.usesCM() {
		return binaryKeys(p.peerVersion)
	}
	return textKeys
}

// largest returns the longest message.
func (p plan) largest() int {
	if p.Connection == UD {
		return min(p.size(), int(p.mtu))
	}
	return p.size()
}

// sizes returns the message size of each run.
func (p plan) sizes() []int {
	if !p.AllSizes {
		return []int{p.largest()}
	}
	var sizes []int
	for size := 2; size <= p.largest(); size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

// span returns the bytes that stand behind each advertised address.
func (p plan) span() int {
	return roundUp(max(p.largest(), p.cycleBuffer), max(p.cacheLine, atomicSize))
}

// rotation returns the step from one message's offset to the next, and the offset at which they start over.
func (p plan) rotation(size int) (stride, end int) {
	if p.Test.Latency || size > p.cycleBuffer/2 {
		return 0, 0
	}
	stride = roundUp(size, max(p.cacheLine, atomicSize))
	return stride, p.cycleBuffer / stride * stride
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// rights are those of the test's own verb, as in perftest.
func (p plan) rights() mr.Access {
	return map[Verb]mr.Access{Write: mr.RemoteWrite, Read: mr.RemoteRead, Atomic: mr.RemoteAtomic}[p.Test.Verb]
}
