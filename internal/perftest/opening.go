package perftest

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/roced/roced/internal/bth"
)

const (
	ourCycleBuffer = 4096
	ourCacheLine   = 64
)

// agree performs the steps that all eight programs begin with. mtu is the largest that this end takes.
func agree(ctx context.Context, c *channel, options Options, mtu bth.MTU) (plan, error) {
	p, err := greet(ctx, c, options, mtu)
	switch {
	case err != nil:
		return p, err
	case p.peerVersion < negotiatingVersion:
		return p, p.check()
	case c.client:
		return p, propose(ctx, c, p)
	}
	return follow(ctx, c, p)
}

// greet performs the steps that every version has.
func greet(ctx context.Context, c *channel, options Options, mtu bth.MTU) (plan, error) {
	p := plan{Options: options}
	message, err := c.swap(ctx, "the version", ourVersion.encode())
	if err != nil {
		return p, err
	}
	if p.peerVersion, err = parseVersion(message); err != nil {
		return p, err
	}
	if p.cycleBuffer, err = agreeOnLarger(ctx, c, "the page size", ourCycleBuffer, MaxCycleBuffer); err != nil {
		return p, err
	}
	if p.cacheLine, err = agreeOnLarger(ctx, c, "the cache line size", ourCacheLine, MaxCacheLine); err != nil {
		return p, err
	}
	// The MTU is a digit, 1 for 256 up to 5 for 4096. Like perftest, we ignore any other.
	digit := '1' + byte(bits.TrailingZeros(uint(mtu/bth.MinMTU)))
	if message, err = c.swap(ctx, "the MTU", []byte{digit, 0}); err != nil {
		return p, err
	}
	p.mtu = mtu
	if theirs := message[0]; theirs >= '1' && theirs < digit {
		p.mtu = bth.MinMTU << (theirs - '1')
	}
	return p, nil
}

func agreeOnLarger(ctx context.Context, c *channel, step string, ours, most int) (int, error) {
	message, err := c.swap(ctx, step, binary.BigEndian.AppendUint32(nil, uint32(ours)))
	if err != nil {
		return 0, err
	}
	theirs := int(int32(binary.BigEndian.Uint32(message)))
	return max(ours, theirs), within(step+" at the peer", theirs, 0, most)
}

const negotiationStep = "the test's parameters"

// readParameters also returns the size of the peer's record, which depends on its build.
func readParameters(ctx context.Context, c *channel, peer version) (theirs parameters, size int, err error) {
	record, err := c.read(ctx, negotiationStep, shortNegotiationSize, negotiationSize)
	if err == nil {
		theirs, err = parseParameters(record, peer)
	}
	return theirs, len(record), err
}

// propose is the client's side of the negotiation.
func propose(ctx context.Context, c *channel, p plan) error {
	if err := p.check(); err != nil {
		return err
	}
	size := negotiationSize
	if p.ShortNegotiation {
		size = shortNegotiationSize
	}
	if err := c.write(negotiationStep, p.parameters().encode(size)); err != nil {
		return err
	}
	theirs, theirSize, err := readParameters(ctx, c, p.peerVersion)
	if err != nil {
		return err
	}
	if theirSize < size {
		return fmt.Errorf("the server was built without the mlx5 headers, and takes %d bytes of parameters: add --short-negotiation", theirSize)
	}
	return p.parameters().same(theirs)
}

// follow is the server's side of the negotiation: it runs what the client asks for, within the limits.
func follow(ctx context.Context, c *channel, p plan) (plan, error) {
	theirs, size, err := readParameters(ctx, c, p.peerVersion)
	if err != nil {
		return p, err
	}
	followed, err := p.following(theirs)
	if err != nil {
		_ = c.write(negotiationStep, p.parameters().encode(size)) // so that the client names the difference too
		return p, err
	}
	return followed, c.write(negotiationStep, followed.parameters().encode(size))
}
