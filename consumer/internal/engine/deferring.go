package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
)

const (
	// linger is how long a message waits for others to be deferred with. Longer runs make a
	// smaller index and faster reads.
	linger = 400 * time.Millisecond
	// One append takes up to this much.
	appendMessages, appendBytes = 4096, 2 << 20
)

// deferring copies a shard's waiting messages to the delay log, one append at a time.
type deferring struct {
	// lanes have messages to defer, by dueAt at the latest.
	lanes leaky.Queue[*lane]
	dueAt when.Instant
	// busy is also set by a move.
	busy bool
	// failed says that the last append did. The next waits until retryAt.
	failed  bool
	retryAt when.Instant
	pace    appendPace
}

// appendPace adds up the latest appends. Each counts for a quarter less with every later one.
type appendPace struct{ seconds, messages float64 }

func (p *appendPace) add(took time.Duration, messages int) {
	p.seconds, p.messages = p.seconds*0.75+took.Seconds(), p.messages*0.75+float64(messages)
}

// perMessage is how many seconds of the delay log's time a message takes.
func (p *appendPace) perMessage() float64 { return p.seconds / max(p.messages, 1) }

// chunk is consecutive messages of one lane, on their way to the delay log.
type chunk struct {
	lane  *lane
	items []*fifo.Item
}

func (l *lane) wantAppend(by when.Instant) {
	d := &l.shard.deferring
	if d.lanes.Len() == 0 || by < d.dueAt {
		d.dueAt = by
	}
	if !l.listed.outbound {
		l.listed.outbound = true
		d.lanes.Push(l)
	}
}

// overdueSince is the time since which a held message has stayed in memory too long; 0 if none has.
func (l *lane) overdueSince() when.Instant {
	switch hold := l.s.cfg.Hold; {
	case l.lagging(), l.awaitsFirstPrepayment():
		return 0
	case l.paused():
		return l.s.now
	default:
		return l.s.now.Add(-hold - max(hold, time.Second)/2)
	}
}

// packFormat is what the pool's format has to be for this worker's delay records, or 0.
func (s *session) packFormat() int {
	if s.cfg.Pack {
		return store.SecondFormat
	}
	return 0
}

// packs reports whether messages share delay records. They do not until every worker can read those.
func (s *session) packs() bool { return s.cfg.Pack && s.keeper.Format() >= s.packFormat() }

func (sh *shard) startAppend() {
	s, d := sh.s, &sh.deferring
	if sh.phase != running || d.busy || !s.leased || !s.await(d.retryAt) {
		return
	}
	if sh.startMove() || d.lanes.Len() == 0 {
		return
	}
	outbound := sh.books.Outbound()
	full := outbound.Count >= appendMessages || outbound.Bytes >= appendBytes
	if !full && sh.books.Parked().Count == 0 && !s.buffer.Above(fifo.Open, 2) && !s.await(d.dueAt) {
		return
	}
	chunks, runs := sh.gather()
	if len(runs) == 0 {
		return
	}
	d.busy = true
	started := s.now
	sh.io.Append(runs, s.packs(), func(at errand.Appended, err error) {
		d.busy, d.failed = false, err != nil
		switch {
		case sh.phase == closed:
		case err != nil:
			sh.appendFailed(chunks)
		default:
			d.pace.add(s.now.Sub(started), len(at.Offsets))
			sh.appended(chunks, at)
		}
	})
}

// gather takes the lanes in turn until the append is full.
func (sh *shard) gather() (chunks []chunk, runs []errand.Run) {
	d, room := &sh.deferring, fifo.Room{Messages: appendMessages, Bytes: appendBytes}
	for lanes := d.lanes.Len(); lanes > 0 && room.Left(); lanes-- {
		l := d.lanes.Pop()
		l.listed.outbound = false
		groups, more := l.queue.Gather(l.overdueSince(), &room)
		for _, group := range groups {
			run := errand.Run{Lane: l.name(), Messages: make([]message.Numbered, len(group))}
			for i, it := range group {
				run.Messages[i] = message.Numbered{Seq: it.Seq(), Message: it.Message()}
			}
			chunks, runs = append(chunks, chunk{l, group}), append(runs, run)
		}
		if more {
			l.wantAppend(sh.s.now)
		}
	}
	return chunks, runs
}

// appendFailed keeps the messages for another try. If they crowd the buffer, they wait for it in the inbox.
func (sh *shard) appendFailed(chunks []chunk) {
	s, d := sh.s, &sh.deferring
	d.retryAt = s.now.Add(errand.RetryAfter)
	for _, c := range chunks {
		c.lane.queue.Abandon(c.items)
		c.lane.wantAppend(s.now)
		c.lane.touch()
	}
	for i := 0; i < d.lanes.Len() && s.buffer.Above(fifo.Open, 2); i++ {
		l := d.lanes.At(i)
		l.queue.ParkOutbound()
		l.wantUnpark()
	}
}

// appended indexes what the delay log has taken. Append before commit: a crash in between leaves
// garbage in the log, never a hole in the backlog.
func (sh *shard) appended(chunks []chunk, at errand.Appended) {
	sh.grew(at)
	for _, c := range chunks {
		c.lane.index(c.items, at.Offsets[:len(c.items)])
		at.Offsets = at.Offsets[len(c.items):]
	}
}

func (l *lane) index(items []*fifo.Item, offsets []int64) {
	sh := l.shard
	for _, it := range items {
		if it.Done() {
			l.wantTrim()
		}
	}
	unpaged, _ := l.queue.Unpaged()
	for _, row := range l.queue.Index(items, offsets) {
		l.row.gained.Deferred += int64(row.Count)
		l.putRun(row)
		l.markDirty()
	}
	if after, _ := l.queue.Unpaged(); after > unpaged {
		l.reads.addedIn = sh.saving.taken + 1
	}
	l.touch()
}

func (l *lane) putRun(row store.Run) {
	row.RunKey = l.runKey(row.First)
	l.shard.saving.changes.PutRuns = append(l.shard.saving.changes.PutRuns, row)
}
