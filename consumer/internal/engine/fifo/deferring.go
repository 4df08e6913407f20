package fifo

import (
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
)

const (
	// A run ends at either bound, so that 10,000 lanes can each have one in memory, and so that
	// moving one is quick.
	runEntries = 256
	runBytes   = 1 << 20
)

// Room is how much more an append to the delay log may take. It may be overdrawn by one message.
type Room struct{ Messages, Bytes int64 }

func (r *Room) Left() bool { return r.Messages > 0 && r.Bytes > 0 }

// Overdue reports whether Gather would find a message that has been held since then.
func (q *Queue) Overdue(since when.Instant) bool { return len(q.overdue(since)) > 0 }

// overdue returns the messages held since then, and the held ones behind them, in groups that may
// form runs. They keep their places: an item aside is a run of its own, as others may lie between.
func (q *Queue) overdue(since when.Instant) (groups [][]*Item) {
	if q.count.in[held].Count == 0 || len(q.early) > 0 || since == 0 {
		return nil
	}
	for _, it := range q.aside {
		if it.place == held && !it.appending && it.since <= since {
			groups = append(groups, []*Item{it})
		}
	}
	overdue, adjacent := false, false
	for it := range live(&q.near) {
		open := it.place == held && !it.appending
		if overdue = overdue || open && it.since <= since; overdue && open {
			if !adjacent {
				groups = append(groups, nil)
			}
			groups[len(groups)-1] = append(groups[len(groups)-1], it)
		}
		adjacent = overdue && open
	}
	return groups
}

// Gather chooses what to append to the delay log: what has been held since then, and what is
// outbound. more says that room ran out. Each group must go to Index or Abandon before the next Gather.
func (q *Queue) Gather(heldSince when.Instant, room *Room) (groups [][]*Item, more bool) {
	var tail []*Item
	for it := range live(&q.tail) {
		if tail = append(tail, it); int64(len(tail)) > room.Messages {
			break
		}
	}
	for _, group := range append(q.overdue(heldSince), tail) {
		n := 0
		for ; n < len(group) && room.Left(); n++ {
			group[n].appending = true
			room.Messages, room.Bytes = room.Messages-1, room.Bytes-group[n].entry.Size
		}
		if more = more || n < len(group); n > 0 {
			groups = append(groups, group[:n])
		}
	}
	return groups, more
}

// Abandon takes back a group whose append failed.
func (q *Queue) Abandon(group []*Item) {
	for _, it := range group {
		it.appending = false
	}
}

// Index makes runs of a group that the delay log has taken at those offsets, but for the items
// that were finished meanwhile. It returns the rows to store, with no tenant.
func (q *Queue) Index(group []*Item, offsets []int64) (rows []store.Run) {
	var members []*Item
	var bytes int64
	for i, it := range group {
		if it.appending = false; it.done {
			continue
		}
		it.entry.Offset = offsets[i]
		members, bytes = append(members, it), bytes+it.entry.Size
		if len(members) == runEntries || bytes >= runBytes {
			rows = append(rows, q.indexRun(members))
			members, bytes = members[:0], 0
		}
	}
	if len(members) > 0 {
		rows = append(rows, q.indexRun(members))
	}
	for q.tail.Len() > 0 && q.tail.At(0).place == indexed {
		pop(&q.tail)
	}
	return rows
}

func (q *Queue) indexRun(items []*Item) store.Run {
	entries := make([]index.Entry, len(items))
	var sum Tally
	for i, it := range items {
		entries[i], sum = it.entry, sum.plus(tallyOf(&it.entry))
	}
	r := &run{first: entries[0].Seq, count: len(entries), data: index.Encode(entries)}
	// Held items stay where they are in the queue; those from the tail are forgotten until their turn.
	stay := items[0].place == held
	for i, it := range items {
		it.record.Close(it.position)
		it.record, it.run, it.position = nil, r, i
		q.setPlace(it, indexed)
		if !it.sending {
			q.Unload(it)
		}
	}
	switch {
	case stay:
		r.expanded = r.count
		q.addRun(r)
	case q.unpaged.Count == 0 && q.unexpanded < max(q.PageTarget(), runEntries/4):
		q.addRun(r)
	default:
		q.unpaged = q.unpaged.plus(sum)
	}
	q.saved.LastIndexed = max(q.saved.LastIndexed, entries[len(entries)-1].Seq)
	return r.row()
}
