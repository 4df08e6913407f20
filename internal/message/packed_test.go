package message

import (
	"errors"
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/weir/weir/internal/message/codec"
)

// randomRun has messages that share some of their text with the first, as those of a lane do.
func randomRun(r *rand.Rand) (run []Numbered) {
	seq := r.Int64N(1 << 50)
	for i := range 2 + r.IntN(6) {
		m := randomMessage(r)
		m.Class = []string{"", "otp"}[r.IntN(2)]
		for j, text := range m.shared() {
			if i > 0 && r.IntN(2) == 0 {
				*text = *run[0].shared()[j]
			}
		}
		seq += 1 + r.Int64N(1000)
		run = append(run, Numbered{seq, m})
	}
	return run
}

func TestAPackedRecordGivesBackEachMessageInAnyOrder(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for i := range 200 {
		run := randomRun(r)
		envelope, body := WrapAll(run)
		bound := 0
		for _, m := range run {
			bound += m.Size() + WrapBound(m.Message)
		}
		if size := len(envelope) + len(body); size > bound {
			t.Errorf("run %d takes %d bytes, over the bound of %d", i, size, bound)
		}
		record, err := OpenRecord(envelope, body)
		if err != nil {
			t.Fatal(err)
		}
		for _, j := range r.Perm(len(run)) {
			if got, err := record.Find(run[j].Seq); err != nil || !reflect.DeepEqual(got, travelling(run[j].Message)) {
				t.Fatalf("message %d of run %d changed: %v", j, i, err)
			}
		}
		if got, err := record.Find(run[0].Seq - 1); got != nil || err != nil {
			t.Fatalf("run %d has a message that was not put in: %v, %v", i, got, err)
		}
	}
}

func TestALoneMessageIsNotPacked(t *testing.T) {
	if got, err := Unwrap(WrapAll([]Numbered{{1, sample}})); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAPackedRecordIsNotMisread(t *testing.T) {
	envelope, body := WrapAll([]Numbered{{1, sample}, {2, sample}})
	if _, err := Unwrap(envelope, body); !errors.Is(err, codec.ErrNewer) {
		t.Errorf("to a reader of single records it is %v", err)
	}
	for n := range len(body) {
		if _, err := OpenRecord(envelope, body[:n]); err == nil {
			t.Errorf("read a record cut to %d bytes", n)
		}
	}
	envelope[0]++
	if _, err := OpenRecord(envelope, body); !errors.Is(err, codec.ErrNewer) {
		t.Errorf("the next version is %v", err)
	}
}

func FuzzPackedRecord(f *testing.F) {
	envelope, body := WrapAll([]Numbered{{1, sample}, {2, &Message{Tenant: "t", ByReference: true}}})
	f.Add(envelope, body, int64(2))
	f.Fuzz(func(t *testing.T, envelope, body []byte, seq int64) {
		record, err := OpenRecord(envelope, body)
		if err != nil {
			return
		}
		m, err := record.Find(seq)
		if m == nil || err != nil || m.ByReference {
			return
		}
		if record, err = OpenRecord(WrapAll([]Numbered{{1, m}, {2, m}})); err != nil {
			t.Fatal(err)
		}
		if again, err := record.Find(2); err != nil || !reflect.DeepEqual(again, m) {
			t.Fatalf("%+v came back as %+v, %v", m, again, err)
		}
	})
}
