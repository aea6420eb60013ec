package route

import (
	"errors"
	"net/netip"
	"testing"
)

// ip parses an address; the empty text is the zero address.
func ip(text string) netip.Addr {
	if text == "" {
		return netip.Addr{}
	}
	return netip.MustParseAddr(text)
}

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

// A resolution is a call of Resolve and what must come of it.
type resolution struct {
	source, destination string
	wantSource, wantMAC string
	wantErr             error
}

func (r resolution) check(t *testing.T, table Table) Hop {
	t.Helper()
	hop, err := table.Resolve(t.Context(), ip(r.source), ip(r.destination))
	if !errors.Is(err, r.wantErr) {
		t.Errorf("from %q to %q: error %v, want %v", r.source, r.destination, err, r.wantErr)
	} else if err == nil {
		port, destination := table.Port(), ip(r.destination).Unmap().WithZone("")
		if hop.Source != ip(r.wantSource) || hop.Destination != destination || hop.NextMAC.String() != r.wantMAC ||
			hop.SourceMAC != port.MAC || hop.Local != (hop.NextMAC == port.MAC) {
			t.Errorf("from %q to %q: %+v, want source %s and next MAC %s", r.source, r.destination, hop, r.wantSource, r.wantMAC)
		}
	}
	return hop
}

func TestStatic(t *testing.T) {
	table := Static(Port{
		Name: "mem0", MAC: MAC{2, 0, 0, 0, 0, 0xa}, MTU: 4200, Up: true,
		Addresses: prefixes("2001:db8::1/64", "192.0.2.1/24", "192.0.2.5/24"),
	})
	for _, r := range []resolution{
		{"", "198.51.100.7", "192.0.2.1", "02:04:c6:33:64:07", nil},
		{"::ffff:192.0.2.5", "::ffff:192.0.2.2", "192.0.2.5", "02:04:c0:00:02:02", nil},
		{"::", "fe80::1:2%mem0", "2001:db8::1", "02:06:00:01:00:02", nil},
		{"", "192.0.2.5", "192.0.2.5", "02:00:00:00:00:0a", nil},
		{"", "239.129.2.3", "192.0.2.1", "01:00:5e:01:02:03", nil},
		{"", "ff0e::a:8102:304", "2001:db8::1", "33:33:81:02:03:04", nil},
		{source: "192.0.2.9", destination: "192.0.2.2", wantErr: ErrNoSource},
		{source: "192.0.2.1", destination: "2001:db8::2", wantErr: ErrNoRoute},
		{destination: "", wantErr: ErrNoRoute},
		{destination: "0.0.0.0", wantErr: ErrNoRoute},
		{destination: "255.255.255.255", wantErr: ErrNoRoute},
	} {
		if hop := r.check(t, table); r.wantErr == nil && hop.MTU != 4200 {
			t.Errorf("MTU to %s = %d", r.destination, hop.MTU)
		}
	}
	resolution{destination: "2001:db8::2", wantErr: ErrNoSource}.check(t, Static(Port{Addresses: prefixes("192.0.2.1/24")}))
}
