package perftest

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/roced/roced/internal/bth"
)

// keys are what one end tells the other about a queue pair. The same message serves as a barrier.
type keys struct {
	// outstanding is the number of READs and atomics that the sender accepts at once.
	outstanding int
	qpn         bth.QPN
	// psn is the first that the sender will transmit.
	psn     bth.PSN
	rkey    uint32
	address uint64
	// gid is never IPv4-mapped.
	gid netip.Addr
}

const (
	keysSize = 108
	// keysSizeWithoutGID is what an InfiniBand port sends.
	keysSizeWithoutGID = 59
)

// keysDigits is the width of each field: LID, outstanding, QPN, PSN, key, address, the GID's bytes, SRQ.
var keysDigits = [...]int{4, 4, 6, 6, 8, 16, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 8}

func (k keys) encode() []byte {
	message := fmt.Appendf(nil, "0000:%04x:%06x:%06x:%08x:%016x:", k.outstanding, k.qpn, k.psn, k.rkey, k.address)
	for _, b := range k.gid.As16() {
		message = fmt.Appendf(message, "%02x:", b)
	}
	return append(message, "00000000:\x00"...)
}

func parseKeys(message []byte) (keys, error) {
	malformed := func() (keys, error) {
		return keys{}, fmt.Errorf("the peer sent %q for its keys: %s", message, sameFlags)
	}
	fields := strings.Split(string(message), ":")
	if len(fields) != len(keysDigits)+1 {
		return malformed()
	}
	var values [len(keysDigits)]uint64
	for i, digits := range keysDigits {
		value, err := strconv.ParseUint(fields[i], 16, 64)
		if err != nil || len(fields[i]) != digits {
			return malformed()
		}
		values[i] = value
	}
	var gid [16]byte
	for i := range gid {
		gid[i] = byte(values[6+i])
	}
	return keys{
		outstanding: int(values[1]), qpn: bth.QPN(values[2]), psn: bth.PSN(values[3]),
		rkey: uint32(values[4]), address: values[5], gid: netip.AddrFrom16(gid).Unmap(),
	}, nil
}

// reachableFrom refuses a queue pair that one at our address cannot talk to.
func (k keys) reachableFrom(ours netip.Addr) error {
	const pickGID = "give its perftest -x with the index of a RoCEv2 GID of the same family"
	switch {
	case k.gid.Is4() && !ours.Is4():
		return fmt.Errorf("the peer's GID %v is IPv4, and ours, %v, is IPv6: %s, or give roced an IPv4 --address",
			netip.AddrFrom16(k.gid.As16()), ours, pickGID)
	case !k.gid.Is4() && ours.Is4():
		return fmt.Errorf("the peer's GID %v is IPv6, and ours, %v, is IPv4: %s, or give roced --ipv6",
			k.gid, netip.AddrFrom16(ours.As16()), pickGID)
	case !k.gid.IsGlobalUnicast() && !k.gid.IsLinkLocalUnicast() && (!k.gid.IsLoopback() || !ours.IsLoopback()):
		return fmt.Errorf("the peer's GID %v is no host's address: %s", k.gid, pickGID)
	case k.qpn.Reserved():
		return fmt.Errorf("the peer names the reserved queue pair %#x", k.qpn)
	}
	return nil
}

// keysCodec is the form that keys take on a side channel.
type keysCodec struct {
	size   int
	encode func(keys) []byte
	parse  func([]byte) (keys, error)
}

var textKeys = keysCodec{keysSize, keys.encode, parseKeys}

// wideKeysVersion has eight more bytes before the GID in its binary keys.
const wideKeysVersion version = 629

// binaryKeys is the form of -R and -z: a C struct.
func binaryKeys(peer version) keysCodec {
	be, gidAt := binary.BigEndian, 32
	if peer >= wideKeysVersion {
		gidAt += 8
	}
	size := gidAt + 24
	return keysCodec{
		size: size,
		encode: func(k keys) []byte {
			message := make([]byte, size)
			for i, word := range []uint32{0, uint32(k.outstanding), uint32(k.qpn), uint32(k.psn), k.rkey} {
				be.PutUint32(message[4*i:], word)
			}
			be.PutUint64(message[24:], k.address)
			if k.gid.IsValid() {
				*(*[16]byte)(message[gidAt:]) = k.gid.As16()
			}
			return message
		},
		parse: func(message []byte) (keys, error) {
			qpn, psn := be.Uint32(message[8:]), be.Uint32(message[12:])
			if qpn > uint32(bth.MulticastQPN) {
				return keys{}, fmt.Errorf("the peer sent %x for its keys: %s", message, sameFlags)
			}
			return keys{
				outstanding: saturate(uint64(be.Uint32(message[4:]))), qpn: bth.QPN(qpn), psn: bth.PSN(psn) & bth.MaxPSN,
				rkey: be.Uint32(message[16:]), address: be.Uint64(message[24:]), gid: netip.AddrFrom16([16]byte(message[gidAt:])).Unmap(),
			}, nil
		},
	}
}
