package engine

import (
	"iter"
	"time"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/inbox"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
)

const (
	// rereadBytes is how much of the inbox a shard reads again in one call.
	rereadBytes = 512 << 10
	// A flood is a surge if deferring it as it comes would keep the delay log busy for more than
	// surgeLoad of the time. That would compete with intake, which everybody waits for. So it stays
	// parked until a lull, or for up to longestSurge.
	surgeLoad    = 0.1
	surgeLull    = 100 * time.Millisecond
	longestSurge = 20 * time.Second
)

// parking lets a shard read past a flood. The inbox is durable, so messages of a lane that has
// used up its memory are left there, and read again as fast as that lane sends or defers them.
// Each lane goes at its own pace, so one that is stuck holds up no other.
type parking struct {
	// lanes have parked messages, and take turns to have their records read.
	lanes leaky.Queue[*lane]
	// reread is what the last call read, and busy says that another is under way.
	reread map[*inbox.Record]*inbox.Contents
	busy   bool
	surge  surge
}

// surge measures how fast messages are being parked.
type surge struct {
	rate          when.Rate
	start, lastAt when.Instant
}

// note takes how many messages the shard had parked before a record, and after it.
func (g *surge) note(now when.Instant, before, after int64) {
	if after == before {
		return
	}
	if now.Sub(g.lastAt) > surgeLull && before == 0 {
		g.start = now
	}
	g.lastAt = now
	g.rate.Add(now, after-before)
}

// surging reports whether the lane's parked messages had better stay where they are for now.
func (l *lane) surging() bool {
	sh, g, now := l.shard, &l.shard.parking.surge, l.s.now
	return l.waitingOn == store.WaitingOnLimit && l.queue.Deep() && l.queue.Count().Parked().Count == sh.books.Parked().Count &&
		now.Sub(g.lastAt) < surgeLull && now.Sub(g.start) < longestSurge &&
		len(sh.inbox.Records()) < maxOpenRecords/2 && g.rate.PerSecond(now)*sh.deferring.pace.perMessage() > surgeLoad
}

func (l *lane) wantUnpark() {
	if !l.listed.parked {
		l.listed.parked = true
		l.shard.parking.lanes.Push(l)
	}
}

func (l *lane) mayUnpark() bool {
	return !l.s.buffer.Above(fifo.Open, 3) && l.hasRoom() && !l.surging()
}

// unpark loads the parked messages that have been read again and have room, and reads more for
// the first lane that has room for many.
func (sh *shard) unpark() {
	p := &sh.parking
	var hungry *lane
	for range p.lanes.Len() {
		l := p.lanes.Pop()
		l.listed.parked = false
		wantsRead := l.unpark()
		switch {
		case sh.phase != running:
			return
		case wantsRead && hungry == nil && !p.busy && l.queue.HalfFits(fifo.Open):
			hungry = l
		case l.queue.Count().Parked().Count > 0:
			l.wantUnpark()
		}
	}
	if hungry != nil {
		hungry.wantUnpark() // at the back
		hungry.startReread()
	}
	if p.lanes.Len() > 0 {
		sh.s.awaitRoom()
	} else {
		p.reread = nil
	}
}

// unpark loads the lane's parked messages until it has no room, or the next has to be read.
func (l *lane) unpark() (wantsRead bool) {
	for record, i := l.queue.FirstParked(); record != nil && l.mayUnpark(); record, i = l.queue.FirstParked() {
		contents, read := l.shard.parking.reread[record]
		if !read {
			return true
		}
		a := fifo.Arrival{Record: record, Index: i, Message: contents.Message(i)}
		if a.Message == nil {
			// What they cost and weighed is known only by reading the others again.
			l.s.cfg.Log.Error("parked messages are missing; reloading the shard to count them", "shard", l.shard.number)
			l.shard.drain()
			return false
		}
		hold := l.mayHold(a)
		if it := l.queue.Unpark(a, hold); it.Seq() <= l.own.PurgeThrough {
			l.discard(it, purged)
		} else if !hold {
			l.wantAppend(l.s.now.Add(linger))
		}
		l.markDirty()
		l.touch()
	}
	return false
}

func (l *lane) startReread() {
	p := &l.shard.parking
	p.busy = true
	l.shard.fetch(l.queue.ParkedIn, func(records []*inbox.Record, found []*inbox.Contents) {
		p.busy, p.reread = false, make(map[*inbox.Record]*inbox.Contents, len(records))
		for i, record := range records {
			p.reread[record] = found[i]
		}
	})
}

// fetch reads the first of some inbox records again: as many as make one call, and at least one.
func (sh *shard) fetch(from iter.Seq[*inbox.Record], then func([]*inbox.Record, []*inbox.Contents)) {
	var records []*inbox.Record
	var refs []inbox.Ref
	var bytes int64
	for record := range from {
		records, refs = append(records, record), append(refs, record.Ref())
		if bytes += record.Ref().Weight; bytes >= rereadBytes {
			break
		}
	}
	sh.io.Fetch(refs, func(found []*inbox.Contents) { then(records, found) })
}
