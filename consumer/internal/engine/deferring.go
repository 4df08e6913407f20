package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/leaky"
)

const (
	// linger is how long a message waits for others to be deferred with. Longer runs make a
	// smaller index and faster reads.
	linger = 400 * time.Millisecond
	// One append takes up to this much.
	appendMessages = 4096
	appendBytes    = 2 << 20
)

// deferring copies a shard's waiting messages to the delay log, one append at a time.
type deferring struct {
	// outboundLanes have messages to defer, by appendAt at the latest.
	outboundLanes leaky.Queue[*lane]
	appendAt      instant
	appending     bool
	// appendPause is when to try again after a failure.
	appendPause instant
}

// chunk is consecutive messages of one lane, on their way to the delay log.
type chunk struct {
	lane  *lane
	items []*item
}

func (sh *shard) wantAppend(l *lane, by instant) {
	if sh.outboundLanes.Len() == 0 || by < sh.appendAt {
		sh.appendAt = by
	}
	if !l.outbound {
		l.outbound = true
		sh.outboundLanes.Push(l)
	}
}

// overdue returns the held messages that have stayed open too long, in groups that may form runs.
// They keep their places: an item aside is a run of its own, as others may lie between.
func (l *lane) overdue() (groups [][]*item) {
	if l.count[held].count == 0 || len(l.early) > 0 || l.lagging() {
		return nil
	}
	limit := l.s.now.add(-l.s.Hold - max(l.s.Hold, time.Second)/2)
	if l.policy.Paused {
		limit = l.s.now
	}
	for _, it := range l.aside {
		if it.place == held && !it.appending && it.since <= limit {
			groups = append(groups, []*item{it})
		}
	}
	overdue, adjacent := false, false
	for i := range l.queue.Len() {
		it := l.queue.At(i)
		if it.done {
			continue
		}
		open := it.place == held && !it.appending
		if overdue = overdue || open && it.since <= limit; overdue && open {
			if !adjacent {
				groups = append(groups, nil)
			}
			groups[len(groups)-1] = append(groups[len(groups)-1], it)
		}
		adjacent = overdue && open
	}
	return groups
}

func (sh *shard) startAppend() {
	s := sh.s
	if sh.phase != running || sh.appending || !s.gate.leased(s.now) || !s.due(sh.appendPause) {
		return
	}
	if sh.startMove() || sh.outboundLanes.Len() == 0 {
		return
	}
	full := sh.count[outbound].count >= appendMessages || sh.count[outbound].bytes >= appendBytes
	if !full && sh.count[parked].count == 0 && !s.buffer.above(openPart, 2) && !s.due(sh.appendAt) {
		return
	}
	chunks, messages := sh.gather()
	if len(messages) == 0 {
		return
	}
	sh.appending = true
	s.spawn(sh.sendCtx, func(ctx context.Context) func() {
		records := make([]broker.Record, len(messages))
		for i, m := range messages {
			records[i].Tenant = m.Tenant
			records[i].Envelope, records[i].Body = message.Wrap(m)
		}
		log, offsets, err := sh.appendRecords(ctx, records)
		return func() { sh.appended(chunks, log, offsets, err) }
	})
}

func (sh *shard) appendRecords(ctx context.Context, records []broker.Record) (int64, []int64, error) {
	log, offsets, err := sh.s.Broker.Delay().Append(ctx, sh.number, records)
	if err != nil {
		err = fmt.Errorf("append to the delay log: %w", err)
	}
	sh.s.report(ctx, sh.part("deferring"), err)
	return log, offsets, err
}

// gather takes the lanes in turn until the append is full.
func (sh *shard) gather() (chunks []chunk, messages []*message.Message) {
	var bytes int64
	room := func() bool { return len(messages) < appendMessages && bytes < appendBytes }
	for lanes := sh.outboundLanes.Len(); lanes > 0 && room(); lanes-- {
		l := sh.outboundLanes.Pop()
		l.outbound = false
		var tail []*item
		for i := range min(l.tail.Len(), appendMessages) {
			tail = append(tail, l.tail.At(i))
		}
		more := l.tail.Len() > len(tail)
		for _, group := range append(l.overdue(), tail) {
			c := chunk{lane: l}
			for _, it := range group {
				if more = more || !room(); room() && !it.done {
					it.appending = true
					c.items, messages, bytes = append(c.items, it), append(messages, it.msg), bytes+it.size
				}
			}
			if len(c.items) > 0 {
				chunks = append(chunks, c)
			}
		}
		if more {
			sh.wantAppend(l, sh.s.now)
		}
	}
	return chunks, messages
}

// appended indexes what the delay log has taken. Append before commit: a crash in between leaves
// garbage in the log, never a hole in the backlog.
func (sh *shard) appended(chunks []chunk, log int64, offsets []int64, err error) {
	s := sh.s
	sh.appending = false
	if sh.phase == closed {
		return
	}
	if err != nil {
		sh.appendPause = s.now.add(retryAfter)
	} else {
		sh.end = broker.Position{Log: log, Offset: offsets[len(offsets)-1] + 1}
	}
	for _, c := range chunks {
		for _, it := range c.items {
			it.appending = false
		}
		if err != nil {
			sh.wantAppend(c.lane, s.now)
		} else {
			c.lane.index(c.items, offsets[:len(c.items)])
			offsets = offsets[len(c.items):]
		}
		s.touch(c.lane)
	}
}

// index turns open items into entries of new runs.
func (l *lane) index(items []*item, offsets []int64) {
	var members []*item
	var bytes int64
	for i, it := range items {
		if it.done {
			l.shard.wantTrim(l)
			continue
		}
		it.offset = offsets[i]
		l.shard.recordSize += (it.size - l.shard.recordSize) / 16
		members, bytes = append(members, it), bytes+it.size
		if len(members) == runEntries || bytes >= runBytes {
			l.indexRun(members)
			members, bytes = nil, 0
		}
	}
	if len(members) > 0 {
		l.indexRun(members)
	}
	for l.tail.Len() > 0 && (l.tail.At(0).done || l.tail.At(0).place == indexed) {
		l.tail.Pop()
	}
}

func (l *lane) indexRun(items []*item) {
	entries := make([]entry, len(items))
	for i, it := range items {
		entries[i] = it.entry
	}
	r := newRun(entries)
	// Held items stay where they are in the lane; those from the tail are forgotten until their turn.
	stay := items[0].place == held
	for i, it := range items {
		it.record.open.remove(it.index)
		it.record, it.run, it.index = nil, r, i
		l.setPlace(it, indexed)
		if !it.sending {
			l.unload(it)
		}
	}
	switch {
	case stay:
		r.expanded = r.count
		l.addRun(r)
	case l.unpaged.count == 0 && l.unexpandedCount < max(l.pageTarget(), runEntries/4):
		l.addRun(r)
	default:
		for i := range entries {
			l.unpaged.add(&entries[i], 1)
		}
		l.addedIn = l.shard.taken + 1
	}
	l.lastIndexed = max(l.lastIndexed, entries[len(entries)-1].seq)
	l.uncommitted.Deferred += int64(len(items))
	l.shard.changes.PutRuns = append(l.shard.changes.PutRuns, r.row(l.tenant))
	l.markDirty()
}
