package engine

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/wait"
	"github.com/weir/weir/leaky"
)

const (
	maxReads      = 64
	minAheadShare = 8
	maxAhead      = 4096
	worthReading  = 128
	// readBytes bounds one read of the delay log.
	readBytes = 2 << 20
	// A lane reads twice as far ahead if it comes back within quickRead, and half as far after slowRead.
	quickRead, slowRead = 400 * time.Millisecond, 2 * time.Second
	// shedAfter is how long a lane that sends nothing keeps what it has read ahead.
	shedAfter = 2 * time.Second
)

// reads brings messages back from the delay log, first come, first served.
type reads struct {
	waiting leaky.Queue[*lane]
	busy    int
}

// wantBodies asks for a read if next is not in memory, or half of what was read ahead has gone.
func (l *lane) wantBodies(next *item) {
	if l.reading || l.count[indexed].count == 0 {
		return
	}
	if next.msg != nil {
		n := l.queue.Len()
		if n == 0 || l.failing() || l.s.brisk() && l.s.buffer.above(aheadPart, 2) || !l.s.buffer.halfFits(l, aheadPart) {
			return
		}
		if next = l.queue.At(min(l.readAhead()/2, n-1)); next.msg != nil || next.done {
			return
		}
	}
	l.reading, l.wanted = true, next
	l.s.reads.waiting.Push(l)
}

func (s *session) startReads() {
	for r := &s.reads; r.waiting.Len() > 0 && r.busy < maxReads && !s.buffer.above(aheadPart, 4); {
		l := r.waiting.Pop()
		if l.shard.phase != running {
			continue
		}
		if items := l.reserveAhead(); len(items) > 0 {
			r.busy++
			s.read(l, items)
		} else {
			l.reading = false
			l.wakeBy(s.now.add(10 * time.Millisecond))
		}
	}
}

// aheadShare is how far each of the lanes that are moving may read ahead. A lane keeps items and
// index entries in proportion, and the buffer does not count those.
func (s *session) aheadShare() int {
	moving := 1 + s.reads.waiting.Len() + s.reads.busy + s.slots.used
	for _, sh := range s.shards {
		moving += sh.ready
	}
	return max(int(s.buffer.size[aheadPart]/itemOverhead)/moving, minAheadShare)
}

// readSize is short for a lane that keeps up with its limit, where the log is read record by record.
// A long read would hold up the lane's sends, and a leaky bucket never makes up for that.
func (l *lane) readSize() int {
	if next := l.first(); next != nil && next.msg != nil && l.s.now.sub(l.heldUpAt) < 50*time.Millisecond && l.s.Broker.Delay().PerTenant() {
		return worthReading
	}
	return maxAhead
}

// reserveAhead chooses what to read, and takes the memory for it.
func (l *lane) reserveAhead() (items []*item) {
	switch since := l.s.now.sub(l.readAt); {
	case l.failing():
		l.ahead = 0
	case since < quickRead:
		l.ahead = min(2*l.readAhead(), maxAhead)
	case since > slowRead:
		l.ahead /= 2
	}
	// Among many lanes each is slow, however high its limit, and a read costs the same however short.
	if l.ahead < worthReading && l.s.brisk() && l.meter.Estimate(l.s.now.time(), worthReading, worthReading*max(l.nextCost, 1)) < slowRead {
		l.ahead = worthReading
	}
	l.ahead, l.readAt = min(l.ahead, l.s.aheadShare()), l.s.now
	l.refill()
	most := l.readSize()
	var bytes int64
	add := func(it *item) bool {
		if it == nil || it.msg != nil || it.done || it.part != noPart {
			return true
		}
		// The wanted message may pass the lane's share: it could be all that the others wait for.
		if len(items) > 0 && (len(items) >= most || bytes >= readBytes || !l.s.buffer.fits(l, aheadPart)) {
			return false
		}
		l.reserve(it, aheadPart)
		items, bytes = append(items, it), bytes+it.size
		return true
	}
	if next, _ := l.next(); l.wanted != nil && (l.wanted == next || l.wanted == l.first()) {
		add(l.wanted)
	}
	l.wanted = nil
	for _, it := range l.aside[:min(len(l.aside), l.readAhead())] {
		if !it.blocked && it.notBefore <= l.s.now && !add(it) {
			return items
		}
	}
	for i := 0; i < min(l.queue.Len(), l.readAhead()) && add(l.queue.At(i)); {
		i++
	}
	return items
}

func (s *session) read(l *lane, items []*item) {
	sh := l.shard
	entries := make([]entry, len(items))
	for i, it := range items {
		entries[i] = it.entry
	}
	s.spawn(sh.ctx, func(ctx context.Context) func() {
		messages, err := s.readEntries(ctx, sh.number, l.tenant, entries)
		s.report(ctx, sh.part("backlog"), err)
		if err != nil {
			wait.For(sh.ctx, retryAfter)
		}
		return func() {
			s.reads.busy--
			if sh.phase != closed {
				l.readDone(items, entries, messages)
			}
		}
	})
}

// readDone takes the messages that were read at entries; none if the read failed.
func (l *lane) readDone(items []*item, entries []entry, messages []*message.Message) {
	l.reading = false
	l.s.touch(l)
	var lost int64
	for i, it := range items {
		switch {
		case it.done:
		case messages != nil && messages[i] != nil:
			it.msg = messages[i]
		case messages == nil || it.offset != entries[i].offset: // it was moved meanwhile
			l.unload(it)
		default:
			lost++
			l.finish(it)
		}
	}
	if lost > 0 {
		l.lose(lost, "delay log")
	}
}

// readEntries runs beside the loop. A message is nil if its record is gone, or is another's.
func (s *session) readEntries(ctx context.Context, shard int, tenant string, entries []entry) ([]*message.Message, error) {
	records, err := s.readRecords(ctx, shard, tenant, entries)
	if err != nil {
		return nil, err
	}
	messages := make([]*message.Message, len(entries))
	for i, record := range records {
		m, err := message.Unwrap(record.Envelope, record.Body)
		if err != nil || m.Tenant != tenant || m.Received/1e6 != entries[i].receivedMilli {
			continue
		}
		found, err := s.dereference(ctx, m)
		if err != nil {
			return nil, err
		}
		if found {
			messages[i] = m
		}
	}
	return messages, nil
}

func (s *session) readRecords(ctx context.Context, shard int, tenant string, entries []entry) ([]broker.Record, error) {
	records := make([]broker.Record, len(entries))
	offsets := make([]int64, 0, len(entries))
	for _, e := range entries {
		if e.offset != goneOffset {
			offsets = append(offsets, e.offset)
		}
	}
	if len(offsets) == 0 {
		return records, nil
	}
	found, err := s.Broker.Delay().Read(ctx, shard, tenant, offsets)
	if err != nil {
		return nil, fmt.Errorf("read the delay log: %w", err)
	}
	for i, e := range entries {
		if e.offset != goneOffset {
			records[i], found = found[0], found[1:]
		}
	}
	return records, nil
}

// shedBodies lets go of indexed messages that are not going soon. They can be read again.
func (l *lane) shedBodies() {
	if l.count[indexed].count == 0 {
		return
	}
	now := l.s.now
	stuck := now.sub(max(l.sentAt, l.readAt)) > shedAfter &&
		(l.heapIndex[readySlot] == 0 || l.s.reads.waiting.Len() > 0 && l.s.buffer.above(aheadPart, 3))
	for _, it := range l.aside {
		if it.run != nil && it.msg != nil && (stuck || it.notBefore.sub(now) > shedAfter || it.blocked && l.s.buffer.above(aheadPart, 2)) {
			l.unload(it)
		}
	}
	if !stuck {
		return
	}
	for i := range l.queue.Len() {
		if it := l.queue.At(i); it.run != nil && it.msg != nil {
			l.unload(it)
		}
	}
	l.ahead = 0
	l.s.touch(l)
}
