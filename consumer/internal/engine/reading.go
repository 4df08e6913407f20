package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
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
	// readRetry is when a lane that found nothing to read looks again.
	readRetry = 10 * time.Millisecond
	// shedAfter is how long a lane that sends nothing keeps what it has read ahead.
	shedAfter = 2 * time.Second
)

// reads brings messages back from the delay log, first come, first served.
type reads struct {
	waiting leaky.Queue[*lane]
	busy    int
}

// laneReads is where a lane is in reading its backlog back.
type laneReads struct {
	lastAt when.Instant
	// wanted is the message whose absence made the lane ask for a read.
	wanted *fifo.Item
	// addedIn and movedIn number the shard's sets of changes that carry the last unpaged run, and the last moved one.
	addedIn, movedIn int64
}

// wantBodies asks for a read if next is not in memory, or half of what was read ahead has gone.
func (l *lane) wantBodies(next *fifo.Item) {
	if l.listed.reading || l.queue.Count().Indexed().Count == 0 {
		return
	}
	if next.Message() != nil {
		if l.endpoint.Failing() || l.s.brisk() && l.s.buffer.Above(fifo.Ahead, 2) || !l.queue.HalfFits(fifo.Ahead) {
			return
		}
		if next = l.queue.RunningLow(); next == nil {
			return
		}
	}
	l.listed.reading, l.reads.wanted = true, next
	l.s.reads.waiting.Push(l)
}

func (s *session) startReads() {
	for r := &s.reads; s.leased && r.waiting.Len() > 0 && r.busy < maxReads && !s.buffer.Above(fifo.Ahead, 4); {
		l := r.waiting.Pop()
		if l.shard.phase != running {
			continue
		}
		l.paceReads()
		l.refill()
		if items := l.reserve(); len(items) > 0 {
			l.read(items)
		} else {
			l.listed.reading = false
			l.wakeBy(s.now.Add(readRetry))
		}
	}
}

// aheadShare is how far each of the lanes that are moving may read ahead. A lane keeps items and
// index entries in proportion, and the buffer does not count those.
func (s *session) aheadShare() int {
	moving := 1 + s.reads.waiting.Len() + s.reads.busy + s.slots.Used()
	for _, sh := range s.shards {
		moving += sh.ready
	}
	return max(int(s.buffer.Size(fifo.Ahead)/fifo.Overhead)/moving, minAheadShare)
}

// paceReads has the lane read as far ahead as its pace needs.
func (l *lane) paceReads() {
	s, ahead := l.s, l.queue.Ahead()
	switch since := s.now.Sub(l.reads.lastAt); {
	case l.endpoint.Failing():
		ahead = 0
	case since < quickRead:
		ahead = min(max(2*ahead, 4), maxAhead)
	case since > slowRead:
		ahead /= 2
	}
	// Among many lanes each is slow, however high its limit, and a read costs the same however short.
	if ahead < worthReading && s.brisk() && l.account.Estimate(s.now.Time(), worthReading, worthReading*l.account.TypicalCost()) < slowRead {
		ahead = worthReading
	}
	l.queue.SetAhead(min(ahead, s.aheadShare()))
	l.reads.lastAt = s.now
}

// reserve chooses what to read, and takes the memory for it.
func (l *lane) reserve() []*fifo.Item {
	now, first, room := l.s.now, l.queue.First(), fifo.Room{Messages: maxAhead, Bytes: readBytes}
	// A read is short for a lane that keeps up with its limit, where the log is read record by record.
	// A long one would hold up the lane's sends, and a leaky bucket never makes up for that.
	if first != nil && first.Message() != nil && now.Sub(l.heldUpAt) < 50*time.Millisecond && l.s.io.PerTenant() {
		room.Messages = worthReading
	}
	l.queue.PassOver(now, l.order())
	wanted := l.reads.wanted
	if next, _ := l.next(); wanted != next && wanted != first && (wanted == nil || wanted.Done() || !l.borrows(wanted)) {
		wanted = nil
	}
	l.reads.wanted = nil
	return l.queue.Reserve(wanted, now, room)
}

func (l *lane) read(items []*fifo.Item) {
	entries := make([]index.Entry, len(items))
	for i, it := range items {
		entries[i] = it.Entry()
	}
	l.s.reads.busy++
	l.shard.io.Read(l.name(), entries, func(messages []*message.Message) {
		if l.s.reads.busy--; l.shard.phase != closed {
			l.readDone(items, entries, messages)
		}
	})
}

// readDone takes the messages that were read at entries; none if the read failed.
func (l *lane) readDone(items []*fifo.Item, entries []index.Entry, messages []*message.Message) {
	l.listed.reading = false
	l.touch()
	var lost int64
	for i, it := range items {
		switch {
		case it.Done():
		case messages != nil && messages[i] != nil:
			l.queue.Load(it, messages[i])
		case messages == nil || it.Entry().Offset != entries[i].Offset: // it was moved meanwhile
			l.queue.Unload(it)
		default:
			lost++
			l.finish(it)
		}
	}
	if lost > 0 {
		l.lose(lost, "delay log")
	}
}

// shedBodies lets go of indexed messages that are not going soon. They can be read again.
func (l *lane) shedBodies() {
	s := l.s
	if l.queue.Count().Indexed().Count == 0 {
		return
	}
	idle := s.now.Sub(max(l.endpoint.SentAt(), l.reads.lastAt)) > shedAfter
	if idle && (!l.seat.Ready() && !l.nearlyPassed() || s.reads.waiting.Len() > 0 && s.buffer.Above(fifo.Ahead, 3)) {
		l.queue.Shed()
		l.touch()
	} else {
		l.queue.ShedAside(s.now, shedAfter)
	}
}
