package metrics

import "testing"

func TestValidAddress(t *testing.T) {
	for address, want := range map[string]bool{
		":9791": true, "localhost:9791": true, "0.0.0.0:9791": true, "[::]:9791": true, "[fe80::1%eth0]:1": true,
		"": false, ":": false, "9791": false, "localhost": false, ":65536": false, ":http": false, "::9791": false, "example.com:9791": false,
	} {
		if got := ValidAddress(address); got != want {
			t.Errorf("%q gives %v", address, got)
		}
	}
}
