package fifo

import (
	"fmt"
	"iter"
	"math"

	"github.com/weir/weir/consumer/internal/engine/index"
)

// Audit works out afresh what queues keep up to date, for tests. The zero value is ready.
type Audit struct {
	// Work counts the messages and runs that were visited.
	Work int
	// Err is the first difference found.
	Err error

	// count adds up the queues since the last call of Books, and used all of them.
	count Tallies
	used  [parts]int64
}

func (a *Audit) fail(format string, args ...any) {
	if a.Err == nil {
		a.Err = fmt.Errorf(format, args...)
	}
}

func (a *Audit) sameTally(what string, kept, found Tally) {
	if kept.Cost == math.MaxInt64 && found.Count > 0 {
		found.Cost = kept.Cost
	}
	if kept != found {
		a.fail("%s: counted %+v, but found %+v", what, kept, found)
	}
}

func (a *Audit) sameTallies(kept, found *Tallies) {
	for p, name := range [places]string{"held", "outbound", "parked", "indexed"} {
		a.sameTally(name, kept.in[p], found.in[p])
	}
}

// Books checks them against the queues that were audited since its last call.
func (a *Audit) Books(b *Books) {
	a.sameTallies(&b.Tallies, &a.count)
	a.count = Tallies{}
}

// Buffer checks it against all the queues that were audited.
func (a *Audit) Buffer(b *Buffer) {
	if b.used != a.used || b.pinned < 0 {
		a.fail("the buffer counts %v and %d pinned, but holds %v", b.used, b.pinned, a.used)
	}
}

// Queue checks order across containers, tallies, memory, keys and runs.
func (a *Audit) Queue(q *Queue) {
	w := walk{Audit: a, q: q}
	for _, it := range q.aside {
		w.follow(it.entry.Seq)
		w.item(it, false)
	}
	var inFlight Tally
	for _, it := range q.sending {
		w.last, inFlight = max(w.last, it.entry.Seq), inFlight.plus(tallyOf(&it.entry))
		w.item(it, true)
	}
	w.items(live(&q.near))
	begun := w.last
	w.runs()
	if last := w.last; len(q.early) > 0 {
		w.last = begun
		for _, it := range q.early {
			w.follow(it.entry.Seq)
			w.item(it, false)
		}
		w.last = max(w.last, last)
	}
	if q.Deep() {
		w.last = max(w.last, q.saved.LastIndexed)
	}
	w.items(live(&q.tail))
	w.parked()
	w.found.in[indexed] = w.found.in[indexed].plus(q.unpaged)

	a.sameTallies(&q.count, &w.found)
	a.sameTally("in flight", q.inFlight, inFlight)
	if w.buffered != q.buffered {
		a.fail("it counts %v bytes in memory, but has %v", q.buffered, w.buffered)
	}
	if w.keys != len(q.lastOfKey) {
		a.fail("%d keys are claimed, and %d messages are first of theirs", len(q.lastOfKey), w.keys)
	}
	for p := range places {
		a.count.in[p] = a.count.in[p].plus(q.count.in[p])
	}
	for part := range parts {
		a.used[part] += q.buffered[part]
	}
}

// walk goes through one queue from front to back.
type walk struct {
	*Audit
	q        *Queue
	last     int64
	found    Tallies
	buffered [parts]int64
	keys     int
	// expanded counts the items that belong to runs.
	expanded int
}

func (w *walk) follow(seq int64) {
	if w.Work++; seq <= w.last {
		w.fail("message %d is behind %d", seq, w.last)
	}
	w.last = seq
}

func (w *walk) items(items iter.Seq[*Item]) {
	for it := range items {
		w.follow(it.entry.Seq)
		w.item(it, false)
	}
}

func (w *walk) item(it *Item, sending bool) {
	w.entry(&it.entry, it.place)
	if it.part != noPart {
		w.buffered[it.part] += it.entry.Size + Overhead
	}
	if it.claimed && !it.blocked {
		w.keys++
	}
	if it.run != nil {
		w.expanded++
	}
	switch seq := it.entry.Seq; {
	case it.done || it.sending != sending || (it.run != nil) != (it.place == indexed):
		w.fail("message %d is in the wrong place", seq)
	case it.run == nil && !it.record.IsOpen(it.position) || it.run != nil && it.run.done.Has(it.position):
		w.fail("message %d waits, but would be stored as done", seq)
	case it.msg == nil && (sending || it.run == nil) || it.msg != nil && it.part == noPart:
		w.fail("message %d is not in memory, or not accounted for", seq)
	}
}

func (w *walk) entry(e *index.Entry, p place) { w.found.in[p] = w.found.in[p].plus(tallyOf(e)) }

func (w *walk) runs() {
	var first int64
	unexpanded, waiting := 0, 0
	for _, r := range w.q.runs {
		if w.Work++; r.first <= first || r.first > w.q.paged || r.done.Len() >= r.count {
			w.fail("the run from %d is out of order, or finished", r.first)
		}
		if r.expanded < r.count {
			w.Work += r.count // they are all decoded
		}
		first, unexpanded, waiting = r.first, unexpanded+r.count-r.expanded, waiting+r.count-r.done.Len()
		for e := range r.waiting(r.expanded) {
			w.follow(e.Seq)
			w.entry(&e, indexed)
			waiting--
		}
	}
	if unexpanded != w.q.unexpanded || waiting != w.expanded {
		w.fail("its runs have %d entries to expand and %d items; it has %d and %d", unexpanded, waiting, w.q.unexpanded, w.expanded)
	}
}

// parked can check no costs or sizes, since they stay in the inbox.
func (w *walk) parked() {
	found := w.q.count.in[parked]
	found.Count = 0
	for _, s := range w.q.parked {
		for i := range s.positions.All() {
			w.follow(s.record.Seq(i))
			if found.Count++; !s.record.IsOpen(i) {
				w.fail("message %d is parked, but would be stored as done", s.record.Seq(i))
			}
		}
	}
	if found.Count == 0 {
		found = Tally{}
	}
	w.found.in[parked] = found
}
