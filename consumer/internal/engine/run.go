package engine

import (
	"math"

	"github.com/weir/weir/internal/message/codec"
	"github.com/weir/weir/internal/store"
)

const (
	runFormat = 1
	// A run ends at either bound, so that 10,000 lanes can each have one in memory, and so that
	// moving one is quick.
	runEntries = 256
	runBytes   = 1 << 20
)

// run is a row of the backlog index, in memory. It lists consecutive messages of one lane: no
// other waiting message of that lane has a seq between its first and its last.
type run struct {
	first int64
	count int
	// data holds the entries, encoded. They are decoded as their turn comes.
	data []byte
	// done are the entries that are no longer waiting.
	done bitset
	// expanded is how many leading entries have become items.
	expanded int
}

func newRun(entries []entry) *run {
	w := append(make(codec.Writer, 0, 24+8*len(entries)), runFormat)
	w.Count(len(entries))
	var last entry
	for _, e := range entries {
		w.Int(e.seq - last.seq)
		w.Int(e.offset - last.offset)
		w.Int(e.receivedMilli - last.receivedMilli)
		w.Int(e.cost)
		w.Int(e.size)
		w.Uint(uint64(e.key))
		w.Bool(e.byReference)
		last = e
	}
	return &run{first: entries[0].seq, count: len(entries), data: w}
}

func decodeEntries(data []byte) ([]entry, error) {
	r := codec.Open(data, runFormat)
	entries := make([]entry, r.Count())
	var last entry
	for i := range entries {
		last = entry{
			seq: last.seq + r.Int(), offset: last.offset + r.Int(), receivedMilli: last.receivedMilli + r.Int(),
			cost: r.Int(), size: r.Int(), key: uint32(r.Uint()), byReference: r.Bool(),
		}
		entries[i] = last
	}
	if len(entries) == 0 {
		r.Fail()
	}
	return entries, r.Close()
}

// entries decodes data, which was written here or checked when it was paged in.
func (r *run) entries() []entry {
	entries, _ := decodeEntries(r.data)
	return entries
}

// low is the least delay log offset that the run still needs.
func (r *run) low() int64 {
	low := int64(math.MaxInt64)
	for i, e := range r.entries() {
		if !r.done.has(i) && e.offset != goneOffset {
			low = min(low, e.offset)
		}
	}
	return low
}

func (r *run) row(tenant string) store.Run {
	return store.Run{RunKey: store.RunKey{Tenant: tenant, First: r.first}, Low: r.low(), Count: r.count, Entries: r.data}
}
