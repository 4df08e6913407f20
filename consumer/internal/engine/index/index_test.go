package index

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"

	"github.com/weir/weir/internal/store"
)

// released is a run as the first release wrote it.
var released, _ = hex.DecodeString("01022ad00f80a0abfef96202d804000008d10f01a0fe0a80808002edfd0301")

func TestTheReleasedFormat(t *testing.T) {
	want := []Entry{
		{Seq: 21, Offset: 1000, Cost: 1, Size: 300, ReceivedMilli: 1700000000000},
		{Seq: 25, Offset: Gone, Cost: 90000, Size: 2 << 20, ReceivedMilli: 1699999999999, Key: 0xfeed, ByReference: true},
	}
	if got := Entries(released); !slices.Equal(got, want) || !bytes.Equal(Encode(want), released) {
		t.Errorf("read %+v, and wrote %x", got, Encode(want))
	}
	if Verify([]store.Run{{Count: 2, Entries: released}}) != nil || Verify([]store.Run{{Count: 3, Entries: released}}) == nil {
		t.Error("only the true count should pass")
	}
}

// FuzzDecode wants no panic from any bytes, and whatever decodes to survive being stored again.
func FuzzDecode(f *testing.F) {
	f.Add(released)
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := decode(data); err == nil && !slices.Equal(entries, Entries(Encode(entries))) {
			t.Errorf("%+v became %+v", entries, Entries(Encode(entries)))
		}
	})
}
