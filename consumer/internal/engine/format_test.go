package engine

import (
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
)

var sameState = cmp.Options{
	cmp.AllowUnexported(inbox{}, mark{}, openRecord{}, laneState{}, progress{}, retry{}, tally{}, entry{}, arrears{}),
	cmp.Transformer("indexes", func(b bitset) []int { return slices.Collect(b.all()) }),
	cmpopts.EquateEmpty(),
}

func bitsOf(indexes ...int) (b bitset) {
	for _, i := range indexes {
		b.add(i)
	}
	return b
}

func sampleInbox() inbox {
	return inbox{
		lastSeq: 900, marks: map[string]*mark{"JOBS/1": {offset: 77, time: 1700000000123456789}},
		records: []*openRecord{
			{offset: 12, sum: 0xdeadbeef, size: 4096, weight: 9000, firstSeq: 700, open: bitsOf(0, 1, 2, 70)},
			{offset: 15, sum: 7, size: 90, firstSeq: 900, open: bitsOf(0)},
		},
	}
}

func sampleLane() laneState {
	return laneState{
		prepaid: []int64{0, 40}, indexed: tally{300, 450, 90000}, open: 5, lastIndexed: 699, purgeThrough: 20, maxBacklog: 1000,
		notBefore: 1700000001000000000, pace: 42.5,
		progress: progress{done: map[int64]bitset{21: bitsOf(0, 1, 3)}, retries: map[int64]retry{23: {2, 1700000002000000000}}},
	}
}

func sampleEntries() []entry {
	return []entry{
		{seq: 21, offset: 1000, cost: 1, size: 300, receivedMilli: 1700000000000},
		{seq: 25, offset: goneOffset, cost: 90000, size: 2 << 20, receivedMilli: 1699999999999, key: 0xfeed, byReference: true},
	}
}

func TestBitsetsComeBackTheSame(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := bitsOf(rapid.SliceOf(rapid.IntRange(0, 200)).Draw(t, "added")...)
		for _, i := range rapid.SliceOf(rapid.IntRange(0, 300)).Draw(t, "removed") {
			b.remove(i)
		}
		w := codec.Writer{1}
		b.write(&w)
		r := codec.Open(w, 1)
		got := readBitset(&r)
		if diff := cmp.Diff(b, got, sameState); r.Close() != nil || diff != "" || got.len != b.len {
			t.Fatalf("error %v, length %d of %d, difference %s", r.Close(), got.len, b.len, diff)
		}
	})
}

func TestMarksAreForgottenWhenRoutingChanges(t *testing.T) {
	in := sampleInbox()
	got, err := decodeInbox(in.encode("16 header:tenant"), "32 header:tenant")
	if err != nil || len(got.marks) != 0 || got.lastSeq != in.lastSeq {
		t.Errorf("got %+v, %v", got, err)
	}
}

// FuzzDecoders wants no panic from any bytes, and whatever decodes to survive being stored again.
func FuzzDecoders(f *testing.F) {
	in, lane := sampleInbox(), sampleLane()
	f.Add(in.encode(""))
	f.Add(lane.encode())
	f.Add(newRun(sampleEntries()).data)
	f.Add(encodeArrears([]*arrears{{tenant: "acme", open: 2, counters: store.Counters{Received: 3, Cost: 9}}, {tenant: "b", settled: true}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if in, err := decodeInbox(data, ""); err == nil {
			again, err := decodeInbox(in.encode(""), "")
			wantSame(t, in, again, err)
		}
		if lane, err := decodeLaneState(data); err == nil {
			again, err := decodeLaneState(lane.encode())
			wantSame(t, lane, again, err)
		}
		if entries, err := decodeEntries(data); err == nil {
			again, err := decodeEntries(newRun(entries).data)
			wantSame(t, entries, again, err)
		}
		if j, err := decodeJournal([]store.JournalPage{{Entries: data}}, 0); err == nil {
			again, err := decodeJournal([]store.JournalPage{{Entries: encodeArrears(slices.Collect(maps.Values(j.arrears)))}}, 0)
			wantSame(t, j.arrears, again.arrears, err)
		}
	})
}

func wantSame[T any](t *testing.T, want, got T, err error) {
	t.Helper()
	if diff := cmp.Diff(want, got, sameState, cmpopts.EquateNaNs()); err != nil || diff != "" {
		t.Errorf("error %v, difference (-want +got):\n%s", err, diff)
	}
}
