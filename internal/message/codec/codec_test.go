package codec

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"strings"
	"testing"
)

type record struct {
	I     int64
	U     uint64
	B     bool
	Text  string
	Bytes []byte
}

func (v record) encode() []byte {
	w := Writer{1}
	w.Int(v.I)
	w.Uint(v.U)
	w.Bool(v.B)
	w.Text(v.Text)
	w.Bytes(v.Bytes)
	return w
}

func decode(data []byte) (record, error) {
	r := Open(data, 1)
	v := record{r.Int(), r.Uint(), r.Bool(), r.Text(), r.Bytes()}
	return v, r.Close()
}

func FuzzRoundTrip(f *testing.F) {
	f.Add(int64(0), uint64(0), true, "", []byte{})
	f.Add(int64(0), uint64(0), false, "", []byte{})
	f.Add(int64(math.MinInt64), uint64(math.MaxUint64), true, "\x00\xff", bytes.Repeat([]byte{0x80}, 127))
	f.Fuzz(func(t *testing.T, i int64, u uint64, present bool, text string, b []byte) {
		want := record{i, u, present, text, nil}
		if present {
			want.Bytes = append([]byte{}, b...)
		}
		data := want.encode()
		if got, err := decode(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %#v, %v; want %#v", got, err, want)
		}
		for n := range data {
			if _, err := decode(data[:n]); !errors.Is(err, ErrCorrupt) {
				t.Fatalf("cut to %d bytes: %v", n, err)
			}
		}
		if _, err := decode(append(data, 0)); !errors.Is(err, ErrCorrupt) {
			t.Fatalf("with a byte more: %v", err)
		}
	})
}

func FuzzReader(f *testing.F) {
	f.Add(record{1, 2, true, "a", []byte("b")}.encode())
	f.Add(append([]byte{1}, bytes.Repeat([]byte{0xff}, 20)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if v, err := decode(data); err == nil && len(v.encode()) > len(data) {
			t.Fatalf("%x holds more than its size: %#v", data, v)
		}
	})
}

func TestOtherVersionIsNamed(t *testing.T) {
	if _, err := decode([]byte{7, 0}); err == nil || !strings.Contains(err.Error(), "version 7") {
		t.Fatal(err)
	}
}

func TestCountCannotExceedTheData(t *testing.T) {
	w := Writer{1}
	w.Count(4)
	w.Text("ab")
	r := Open(w, 1)
	if n, text := r.Count(), r.Text(); n != 0 || text != "" || !errors.Is(r.Close(), ErrCorrupt) {
		t.Fatalf("read %d, %q, %v", n, text, r.Close())
	}
}

func TestAppendingToBytesLeavesTheNextField(t *testing.T) {
	w := Writer{1}
	w.Bytes([]byte("a"))
	w.Text("b")
	r := Open(w, 1)
	if grown := append(r.Bytes(), "xx"...); string(grown) != "axx" || r.Text() != "b" {
		t.Fatalf("the record became %q", []byte(w))
	}
}
