package saved

import (
	"bytes"
	"encoding/hex"
	"errors"
	"math"
	"reflect"
	"testing"

	"github.com/weir/weir/consumer/internal/engine/bitset"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
)

// released is a lane's state as the first release wrote it.
var released, _ = hex.DecodeString("01020050d8048407a0fe0a0af60a28d00f80a8a69ccebfce972f808080808080d0a240012a0200010100012e0280d0fcd5d5bfce972f")

func setOf(indexes ...int) (s bitset.Set) {
	for _, i := range indexes {
		s.Add(i)
	}
	return s
}

func TestTheReleasedFormat(t *testing.T) {
	want := Lane{
		Own: Own{PurgeThrough: 20}, MaxBacklog: 1000,
		Account: quota.Saved{Prepaid: []int64{0, 40}, Pace: 42.5}, Endpoint: retry.Saved{NotBefore: 1700000001000000000},
		Queue: fifo.Saved{Indexed: fifo.Tally{Count: 300, Cost: 450, Bytes: 90000}, Open: 5, Marks: fifo.Marks{
			LastIndexed: 699, Done: map[int64]bitset.Set{21: setOf(0, 1, 3)},
			Retries: map[int64]fifo.Retry{23: {Attempts: 2, NotBefore: 1700000002000000000}},
		}},
	}
	if got, err := DecodeLane(released); err != nil || !reflect.DeepEqual(got, want) || !bytes.Equal(want.Encode(store.FirstFormat), released) {
		t.Errorf("read %+v with error %v, and wrote %x", got, err, want.Encode(store.FirstFormat))
	}
}

func TestANewerFormatIsNotMisread(t *testing.T) {
	if _, err := DecodeLane(new(Lane).Encode(store.Known().Newest() + 1)); !errors.Is(err, codec.ErrNewer) {
		t.Errorf("the error is %v", err)
	}
}

// fill gives every field under v a value of its own.
func fill(t *testing.T, v reflect.Value, n *int) {
	switch *n++; {
	case v.Type() == reflect.TypeFor[bitset.Set]():
		v.Set(reflect.ValueOf(setOf(*n)))
	case v.CanInt() || v.CanUint() || v.CanFloat():
		v.Set(reflect.ValueOf(*n).Convert(v.Type()))
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(t, v.Field(i), n)
		}
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(t, v.Index(0), n)
	case v.Kind() == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(t, key, n)
		fill(t, value, n)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	default:
		t.Fatalf("no way to store a %s", v.Type())
	}
}

func TestEveryFieldIsStored(t *testing.T) {
	var want Lane
	fill(t, reflect.ValueOf(&want).Elem(), new(int))
	if got, err := DecodeLane(want.Encode(store.Known().Newest())); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("a field is missing from Lane.fields:\n%+v came back as\n%+v, with error %v", want, got, err)
	}
}

// FuzzDecodeLane wants no panic from any bytes, and whatever decodes to survive being stored again.
func FuzzDecodeLane(f *testing.F) {
	f.Add(released)
	f.Fuzz(func(t *testing.T, data []byte) {
		if l, err := DecodeLane(data); err == nil && !math.IsNaN(l.Account.Pace) {
			if again, err := DecodeLane(l.Encode(store.Known().Newest())); err != nil || !reflect.DeepEqual(l, again) {
				t.Errorf("%+v became %+v, with error %v", l, again, err)
			}
		}
	})
}
