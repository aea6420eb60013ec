package link

import "testing"

func TestATrainsOddBytesStayWithItsHeadersIfThatSavesAPage(t *testing.T) {
	for _, c := range []struct{ payload, want int }{
		{2 * 1040, 0},    // the kernel keeps it all in one piece
		{4096, 0},        // nothing is left over
		{2 * 4116, 64},   // one block for two
		{14 * 4112, 256}, // three for four
		{15 * 4112, 0},   // it would be four for two
		{62 * 1040, 0},   // too much is left over
	} {
		if got := linearPayload(c.payload, 4096); got != c.want {
			t.Errorf("%d bytes: got %d, want %d", c.payload, got, c.want)
		}
	}
}
