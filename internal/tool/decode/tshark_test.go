package decode

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/gopacket"
	base "github.com/google/gopacket/layers"

	"github.com/roced/roced/internal/bth"
	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
)

// tsharkFields maps each of tshark's fields to the JSON keys of which one must equal it.
var tsharkFields = map[string][]string{
	"frame.number":                      {"frame"},
	"udp.srcport":                       {"src_port"},
	"infiniband.lrh.slid":               {"lrh.slid"},
	"infiniband.lrh.dlid":               {"lrh.dlid"},
	"infiniband.lrh.vl":                 {"lrh.vl"},
	"infiniband.lrh.sl":                 {"lrh.sl"},
	"infiniband.bth.opcode":             {"opcode"},
	"infiniband.bth.se":                 {"solicited"},
	"infiniband.bth.m":                  {"mig_req"},
	"infiniband.bth.padcnt":             {"pad"},
	"infiniband.bth.p_key":              {"p_key"},
	"infiniband.bth.destqp":             {"dest_qp"},
	"infiniband.bth.a":                  {"ack_req"},
	"infiniband.bth.psn":                {"psn"},
	"infiniband.deth.q_key":             {"deth.q_key"},
	"infiniband.deth.srcqp":             {"deth.src_qp"},
	"infiniband.reth.va":                {"reth.addr", "atomic_eth.addr"},
	"infiniband.reth.r_key":             {"reth.r_key", "atomic_eth.r_key"},
	"infiniband.reth.dmalen":            {"reth.length"},
	"infiniband.atomiceth.swapdt":       {"atomic_eth.swap_or_add"},
	"infiniband.atomiceth.cmpdt":        {"atomic_eth.compare"},
	"infiniband.aeth.syndrome":          {"aeth.syndrome"},
	"infiniband.aeth.msn":               {"aeth.msn"},
	"infiniband.atomicacketh.origremdt": {"atomic_ack_eth.original"},
	"infiniband.immdt":                  {"immediate"},
	"infiniband.ieth":                   {"ieth.r_key"},
}

// canonical spells numbers and truth values one way.
func canonical(value string) string {
	if truth, err := strconv.ParseBool(value); err == nil {
		return map[bool]string{false: "0", true: "1"}[truth]
	}
	if n, err := strconv.ParseUint(value, 0, 64); err == nil {
		return strconv.FormatUint(n, 10)
	}
	return value
}

// agreeWithTshark compares every frame of a file, and returns what was decoded.
func agreeWithTshark(t *testing.T, file []byte) []object {
	t.Helper()
	testenv.NeedTools(t, "tshark")
	fields := append(slices.Sorted(maps.Keys(tsharkFields)), "vlan.id", "ip.src", "ipv6.src", "infiniband.grh.sgid", "ip.dst", "ipv6.dst", "infiniband.grh.dgid")
	// Some NICs send from TFTP's port.
	args := []string{"-r", "-", "-n", "--disable-protocol", "tftp", "-T", "fields", "-E", "occurrence=f"}
	for _, field := range fields {
		args = append(args, "-e", field)
	}
	rows := tsharkRows(t, file, args)
	ours, err := decodeJSON(t, file)
	if err != nil || len(ours) != len(rows) {
		t.Fatalf("%v: %d packets, and tshark has %d", err, len(ours), len(rows))
	}
	for i, row := range rows {
		theirs := object{}
		for column, value := range strings.Split(row, "\t") {
			theirs[fields[column]] = value
		}
		for _, raw := range []string{"infiniband.immdt", "infiniband.ieth"} {
			if theirs[raw] != "" {
				theirs[raw] = "0x" + strings.ReplaceAll(theirs[raw], ":", "")
			}
		}
		for field, keys := range tsharkFields {
			if got := ours[i][keys[0]] + ours[i][strings.Join(keys[1:], "")]; canonical(got) != canonical(theirs[field]) {
				t.Fatalf("%s is %q for tshark, but %v", field, theirs[field], ours[i])
			}
		}
		source := cmp.Or(theirs["infiniband.grh.sgid"], theirs["ip.src"], theirs["ipv6.src"], "lid:"+theirs["infiniband.lrh.slid"])
		dest := cmp.Or(theirs["infiniband.grh.dgid"], theirs["ip.dst"], theirs["ipv6.dst"], "lid:"+theirs["infiniband.lrh.dlid"])
		outerVLAN, _, _ := strings.Cut(strings.Trim(ours[i]["vlans"], "[]"), " ")
		if ours[i]["src"] != source || ours[i]["dst"] != dest || outerVLAN != theirs["vlan.id"] {
			t.Fatalf("tshark has %v, but %v", theirs, ours[i])
		}
	}
	return ours
}

func TestCapturesAgreeWithTshark(t *testing.T) {
	t.Parallel()
	testenv.NeedTools(t, "mergecap")
	paths, _ := filepath.Glob(filepath.Join(testenv.Shared(t, "data/captures"), "*.pcap"))
	var verdicts []string
	for _, path := range paths {
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		objects, err := decodeJSON(t, file)
		if err != nil {
			t.Fatal(err)
		}
		want := "ok"
		if strings.Contains(filepath.Base(path), "truncated") {
			want = "truncated"
		}
		for _, o := range objects {
			if verdicts = append(verdicts, o["icrc"]); o["icrc"] != want {
				t.Fatalf("%s: want %s: %v", path, want, o)
			}
		}
	}
	// One pcapng file of them all starts tshark only once.
	merged, err := exec.Command("mergecap", append([]string{"-a", "-F", "pcapng", "-w", "-"}, paths...)...).Output()
	if err != nil {
		t.Fatal(err)
	}
	if got := agreeWithTshark(t, merged); !slices.EqualFunc(got, verdicts, func(o object, icrc string) bool { return o["icrc"] == icrc }) {
		t.Error("pcap and pcapng differ")
	}
	t.Logf("%d packets in %d files", len(verdicts), len(paths))
}

type encapsulation struct {
	link linkType
	wrap func(inner ...gopacket.SerializableLayer) []byte
}

func encapsulations(t testing.TB) []encapsulation {
	within := func(prefix []byte, outer ...gopacket.SerializableLayer) func(...gopacket.SerializableLayer) []byte {
		return func(inner ...gopacket.SerializableLayer) []byte {
			return slices.Concat(prefix, serialize(t, outer, inner...))
		}
	}
	inERF := func(outer ...gopacket.SerializableLayer) func(...gopacket.SerializableLayer) []byte {
		return func(inner ...gopacket.SerializableLayer) []byte { return erf(21, nil, serialize(t, outer, inner...)) }
	}
	tag := func(id uint16, next base.EthernetType) *base.Dot1Q {
		return &base.Dot1Q{VLANIdentifier: id, Type: next}
	}
	return []encapsulation{
		{1, within(nil, overIPv4(4791)...)},
		{1, within(nil, ethernet(base.EthernetTypeDot1Q), tag(100, base.EthernetTypeIPv6), ipv6(), udp(4791))},
		{1, within(nil, ethernet(base.EthernetTypeDot1Q), tag(7, base.EthernetTypeDot1Q), tag(8, base.EthernetTypeIPv4), ipv4(), udp(4791))},
		{1, within(nil, ethernet(layers.EthernetTypeRoCEv1), grh())},
		{101, within(nil, ipv6(), udp(4791))},
		{113, within([]byte{0, 0, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0, 0x08, 0x00}, ipv4(), udp(4791))},
		{276, within([]byte{0x86, 0xDD, 0, 0, 0, 0, 0, 1, 0, 1, 0, 6, 2, 0, 0, 0, 0, 1, 0, 0}, ipv6(), udp(4791))},
		{197, inERF(lrh())},
		{197, inERF(lrh(), grh())},
	}
}

func TestSerializedPacketsAgreeWithTshark(t *testing.T) {
	t.Parallel()
	file := section(little)
	for index, e := range encapsulations(t) {
		file = append(file, describeInterface(little, e.link)...)
		for i := range 256 {
			op := bth.Opcode(i)
			if !op.Known() || op == bth.Flush || op == bth.AtomicWrite { // tshark 4.0 knows neither
				continue
			}
			var payload gopacket.Payload
			if op.Traits().Any(bth.HasPayload) {
				payload = bytes.Repeat([]byte{0xEE}, 16+i)
			}
			file = append(file, enhanced(little, uint32(index), e.wrap(transport(layers.Opcode(op)), payload))...)
		}
	}
	for _, o := range agreeWithTshark(t, file) {
		if o["icrc"] != "ok" {
			t.Errorf("%v", o)
		}
	}
}

func tsharkRows(t *testing.T, file []byte, args []string) []string {
	t.Helper()
	tshark := exec.Command("tshark", args...)
	tshark.Stdin, tshark.Stderr = bytes.NewReader(file), t.Output()
	out, err := tshark.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
}
