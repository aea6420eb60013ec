package layers_test

import (
	"errors"
	"reflect"
	"strings"
	"testing"

	"github.com/google/gopacket"

	"github.com/roced/roced/internal/testenv"
	"github.com/roced/roced/layers"
)

func management() *layers.BTH {
	return &layers.BTH{Opcode: layers.UD | layers.SendOnly, DestQP: layers.QPNManagement}
}

func FuzzCM(f *testing.F) {
	for kind := range byte(11) {
		seed := testenv.Noise(int(kind), 256)
		copy(seed, []byte{1, 7, 2, 3})
		seed[16], seed[17] = 0, 0x10+kind
		f.Add(seed)
	}
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, data []byte) {
		var first layers.CM
		if err := first.DecodeFromBytes(data, gopacket.NilDecodeFeedback); err != nil {
			if !errors.Is(err, layers.ErrLength) && !errors.Is(err, layers.ErrNotCM) {
				t.Fatal(err)
			}
			return
		}
		if !strings.HasSuffix(reflect.TypeOf(first.Message).String(), ".CM"+strings.ReplaceAll(first.Name(), "_", "")) || data[17] < 0x10 {
			t.Fatalf("%s is a %T", first.Name(), first.Message)
		}
		for _, c := range carriers {
			packet := c.decode(serialize(t, c.outer(), management(), &first))
			again, ok := packet.Layer(layers.LayerTypeCM).(*layers.CM)
			if err := layers.CheckICRC(packet.Layers()...); err != nil || !ok || again.Contents[17] != data[17] || !reflect.DeepEqual(exported(again), exported(&first)) {
				t.Fatalf("%s: %v: %+v became %v", c.name, err, first.Message, packet)
			}
		}
	})
}

func TestCMRefusesWhatDoesNotFit(t *testing.T) {
	for want, message := range map[string]layers.CMMessage{
		"CMREQ.QPN is 16777216": &layers.CMREQ{QPN: 1 << 24}, "CMREP.RNRRetryCount is 8": &layers.CMREP{RNRRetryCount: 8}, "CM.Message is nil": nil,
	} {
		if _, err := layers.Serialize(lrh(), management(), &layers.CM{Message: message}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
