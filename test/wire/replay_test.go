package wire_test

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket/pcapgo"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/link"
	"github.com/roced/roced/internal/mr"
	"github.com/roced/roced/internal/testenv"
)

// captured is a packet of a real card.
type captured struct {
	packet
	frame []byte
}

func readCapture(t *testing.T, name string) (packets []captured) {
	t.Helper()
	file, err := os.Open(testenv.Shared(t, "data/captures/"+name+".pcap"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	reader, err := pcapgo.NewReader(file)
	for err == nil {
		var frame []byte
		if frame, _, err = reader.ReadPacketData(); err == nil {
			frame = frame[:14+be.Uint16(frame[16:])]
			if k, _ := parse(frame, 4096); k.op <= fetchAdd {
				packets = append(packets, captured{k, frame})
			}
		}
	}
	return packets
}

func isResponse(op byte) bool { return op >= readFirst && op <= atomicAck }

// flows returns each queue pair's requests, from its first whole message up to its first gap.
func flows(packets []captured) map[string][]captured {
	runs, next := map[string][]captured{}, map[string]uint32{}
	for _, k := range packets {
		flow := fmt.Sprint(k.from, k.to, k.qpn)
		starts := bth.Opcode(k.op).Traits().Any(bth.Starts)
		if !isResponse(k.op) && (runs[flow] == nil && starts || runs[flow] != nil && k.psn == next[flow]) {
			runs[flow], next[flow] = append(runs[flow], k), k.psn+1
			if k.op == readRequest {
				next[flow] += (max(k.length, 1) - 1) / mtu
			}
		}
	}
	return runs
}

// anywhere is a region at every address.
type anywhere struct {
	mr.Source
	bytes map[int64]byte
}

func (m *anywhere) Read(b []byte, at uint64, _ mr.Message) ([]byte, error) {
	for i := range b {
		b[i] = m.bytes[int64(at)+int64(i)]
	}
	return b, nil
}

func (m *anywhere) Write(b []byte, at uint64, _ bool) error {
	for i := range b {
		m.bytes[int64(at)+int64(i)] = b[i]
	}
	return nil
}

// replay returns roced's responses by PSN. The frames are the card's own, but for the R_Key.
func replay(t *testing.T, requests, responses []captured) map[uint32]packet {
	t.Helper()
	first, memory := requests[0], &anywhere{bytes: map[int64]byte{}}
	p := newPeer(t, func(s *setup) {
		s.number, s.ReceivePSN, s.size = bth.QPN(first.qpn), bth.PSN(first.psn), 1<<16
		s.Address.Source, s.Address.Destination = first.to, first.from
	})
	region, err := p.domain.RegisterBacking(memory, 0, 1<<62, mr.LocalWrite|mr.Remote)
	p.must(err)
	ours := map[uint32]packet{}
	for _, k := range requests {
		if strings.Contains(shapes[k.op].headers, "RETH") {
			end := len(k.frame) - 4
			be.PutUint32(k.frame[42+12+8:], region.Key)
			binary.LittleEndian.PutUint32(k.frame[end:], icrcOf(k.frame[14:end]))
		}
		if i := slices.IndexFunc(responses, func(r captured) bool { return r.psn == k.psn }); i >= 0 && k.op == readRequest {
			_ = memory.Write(responses[i].payload, k.addr, true)
		}
		if k.op == sendFirst || k.op == sendOnly || k.op == sendOnlyImm {
			p.postReceive(0, len(p.memory))
		}
		for _, answer := range p.sendFrame(link.Frame{Data: k.frame}) {
			ours[answer.psn] = answer
		}
	}
	return ours
}

func responsesTo(requests, packets []captured) []captured {
	first, last := requests[0], requests[len(requests)-1]
	return slices.DeleteFunc(slices.Clone(packets), func(k captured) bool {
		return !isResponse(k.op) || [2]netip.Addr{k.from, k.to} != [2]netip.Addr{first.to, first.from} || k.psn < first.psn || k.psn > last.psn
	})
}

func TestTheMellanoxCapturesRequestsEarnTheSameResponses(t *testing.T) {
	// The value says that the capture begins with the connection, so that the MSNs begin at zero.
	for name, fromStart := range map[string]bool{
		"mlx-cm-write-only": true, "mlx-cm-read": true, "mlx-cm-send": true, "mlx-ib-send-bw-short": true,
		"mlx-nvmeof-cm-write-read": true, "mlx-nvmeof-cm-send-read": true, "mlx-send-multi-bulk": false,
		"mlx-nvmeof-send-multi": false, "mirror-rc-write-coalesced-ack.restored": false,
	} {
		t.Run(name, func(t *testing.T) {
			packets, compared := readCapture(t, name), 0
			for flow, requests := range flows(packets) {
				theirs := responsesTo(requests, packets)
				ours, earlier := replay(t, requests, theirs), uint32(0)
				for i, want := range theirs {
					got, answered := ours[want.psn]
					if i == 0 && !fromStart {
						earlier = want.msn - got.msn
					}
					if !answered || got.op != want.op || got.syndrome > ack || want.syndrome > ack ||
						got.msn+earlier != want.msn || !slices.Equal(got.payload, want.payload) {
						t.Errorf("%s: roced answered %v, and the card's peer %v", flow, got, want.packet)
					}
					compared++
				}
			}
			if t.Logf("%d responses compared", compared); compared == 0 {
				t.Fail()
			}
		})
	}
}
