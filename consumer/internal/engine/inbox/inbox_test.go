package inbox

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"slices"
	"testing"

	"github.com/weir/weir/internal/message"
)

const routing = "16 header:tenant"

// released is a shard's state as the first release wrote it.
var released, _ = hex.DecodeString("01103136206865616465723a74656e616e74880e01064a4f42532f319a01aab4aed8c7bfce972f0218f80aeffdb6f50d8020d08c010300014300069003075a00010000")

func TestTheReleasedFormat(t *testing.T) {
	p, err := Decode(released, routing)
	if err != nil || p.LastSeq() != 900 || len(p.Records()) != 2 || !bytes.Equal(p.Encode(routing), released) {
		t.Fatalf("read %+v, with error %v", p, err)
	}
	r := p.Records()[0]
	if open := slices.Collect(r.Opened()); r.Ref() != (Ref{12, 0xdeadbeef, 4096, 9000}) || r.Seq(0) != 700 || !slices.Equal(open, []int{0, 1, 2, 70}) {
		t.Errorf("the first record is %+v, with %v open", r, open)
	}
}

func TestOnlyProvenRepeatsAreRefused(t *testing.T) {
	const last = 1700000000123456789 // with offset 77
	for name, c := range map[string]struct {
		routing string
		origin  message.Origin
		isNew   bool
	}{
		"the same again":          {routing, message.Origin{Partition: "JOBS/1", Offset: 77, Time: last}, false},
		"an earlier one":          {routing, message.Origin{Partition: "JOBS/1", Offset: 5, Time: 1}, false},
		"a later offset":          {routing, message.Origin{Partition: "JOBS/1", Offset: 78, Time: 1}, true},
		"a recreated source":      {routing, message.Origin{Partition: "JOBS/1", Offset: 1, Time: last + 1}, true},
		"another partition":       {routing, message.Origin{Partition: "JOBS/2", Offset: 5, Time: 1}, true},
		"after shards were added": {"32 header:tenant", message.Origin{Partition: "JOBS/1", Offset: 5, Time: 1}, true},
	} {
		if p, err := Decode(released, c.routing); err != nil || p.Admit(c.origin) != c.isNew || p.Admit(c.origin) {
			t.Errorf("%s: want new to be %t and then false, with error %v", name, c.isNew, err)
		}
	}
}

// FuzzDecode wants no panic from any bytes, and whatever decodes to survive being stored again.
func FuzzDecode(f *testing.F) {
	f.Add(released)
	f.Fuzz(func(t *testing.T, data []byte) {
		if p, err := Decode(data, routing); err == nil {
			if again, err := Decode(p.Encode(routing), routing); err != nil || !reflect.DeepEqual(p, again) {
				t.Errorf("%+v became %+v, with error %v", p, again, err)
			}
		}
	})
}
