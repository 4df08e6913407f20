package engine

import (
	"cmp"
	"math"
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/index"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/broker"
	"github.com/weir/weir/leaky"
	"github.com/weir/weir/throttle"
)

const (
	// maxOpenRecords bounds a shard's state, and so the size of its commits.
	maxOpenRecords = 32768
	// stallAfter is how far a shard may fall behind its inbox before it asks intake to stop.
	stallAfter = 30 * time.Second
	// alwaysHeld is how many messages a lane may hold, whatever pace its requests have shown.
	alwaysHeld = 256
)

// admission is where a shard is in reading its inbox.
type admission struct {
	// cursor is the next record to admit, and offer the one that the reader has ready.
	cursor broker.Position
	offer  *errand.Offer
	// ahead has the records that were read while the first of them waited for dormant tenants, so
	// that one query serves them all. aheadBytes adds up their messages.
	ahead      leaky.Queue[*pendingRecord]
	aheadBytes int64
	// behindAt is when a record was last found older than stallAfter.
	behindAt when.Instant
}

// pendingRecord has been read from the inbox, and not admitted yet.
type pendingRecord struct {
	*errand.Offer
	bytes int64
	// asked are the recalls that were made for it, and awaited is one that it still needs.
	asked   []*recall
	awaited *recall
}

// held reports whether the record waits for a row that cannot be decoded. To stop intake for that
// would hold all other shards too.
func (p *pendingRecord) held() bool { return p.awaited != nil && p.awaited.unreadable }

// admit takes in what the inbox readers have ready, as far as memory allows. When it is short, the shards take turns.
func (s *session) admit() {
	first := s.admitsNext
	for i := range s.shards {
		at := (first + i) % len(s.shards)
		sh := s.shards[at]
		before := sh.admission.cursor
		if sh.admit(); sh.admission.cursor != before {
			s.admitsNext = at + 1
		}
	}
}

func (sh *shard) admit() {
	s, a := sh.s, &sh.admission
	if sh.phase != running || !s.leased || sh.refused() {
		return
	}
	sh.unpark()
	for sh.phase == running && (a.ahead.Len() > 0 || a.offer != nil) {
		o, held := a.offer, false
		if a.ahead.Len() > 0 {
			o, held = a.ahead.At(0).Offer, a.ahead.At(0).held()
		}
		if !held && len(o.Messages) > 0 && s.now.Sub(when.Instant(o.Messages[0].Received)) > stallAfter {
			a.behindAt = s.now
		}
		full := s.commitIsFull()
		if s.commits.urgent = s.commits.urgent || full; full || s.crowded() || len(sh.inbox.Records()) >= maxOpenRecords {
			s.awaitRoom()
			return
		}
		if a.ahead.Len() == 0 {
			sh.readAhead()
		}
		if sh.awaitsRecalls(a.ahead.At(0)) {
			if a.offer != nil && a.aheadBytes < s.cfg.Buffer/int64(8*len(s.shards)) {
				sh.awaitsRecalls(sh.readAhead())
			}
			return
		}
		p := a.ahead.Pop()
		a.aheadBytes -= p.bytes
		sh.admitRecord(o)
		for _, r := range p.asked {
			r.release()
		}
	}
}

// readAhead takes the reader's offer, and lets it read on.
func (sh *shard) readAhead() *pendingRecord {
	a := &sh.admission
	p := &pendingRecord{Offer: a.offer, bytes: fifo.Overhead}
	for _, m := range p.Messages {
		p.bytes += index.SizeOf(m) + fifo.Overhead
	}
	a.ahead.Push(p)
	a.offer, a.aheadBytes = nil, a.aheadBytes+p.bytes
	p.Take()
	return p
}

// awaitsRecalls asks for those of the record's tenants that may be dormant, and reports whether an
// answer is lacking. A tenant may go dormant at any time, so a "no" holds only for this step.
func (sh *shard) awaitsRecalls(p *pendingRecord) bool {
	if p.awaited != nil && !p.awaited.answered {
		return true
	}
	if p.awaited = nil; !sh.hasDormant() {
		return false
	}
	for _, m := range p.Messages {
		r, isNew := sh.recall(m.Tenant)
		if p.awaited = cmp.Or(r, p.awaited); isNew {
			p.asked = append(p.asked, r)
		}
	}
	return p.awaited != nil
}

// crowded reports whether the worker has enough in memory to be going on with. Without batches it
// reads further, since a lane then holds few messages, and only a full buffer tells lag from a few floods.
func (s *session) crowded() bool {
	return s.buffer.Above(fifo.Open, 3) || s.buffer.Above(fifo.Open, 1) && s.io.Batches() && s.brisk()
}

// awaitRoom has admit tried again, in case the rest of this step frees memory.
func (s *session) awaitRoom() { s.await(s.now.Add(10 * time.Millisecond)) }

func (sh *shard) admitRecord(o *errand.Offer) {
	a := &sh.admission
	if a.cursor != (broker.Position{}) && (o.At.Log != a.cursor.Log || o.At.Offset < a.cursor.Offset) {
		sh.s.cfg.Log.Error("the inbox was recreated or cut short: whatever it held unread is lost", "shard", sh.number)
	}
	a.cursor, sh.saving.changed = broker.Position{Log: o.At.Log, Offset: o.At.Offset + 1}, true
	sh.s.recalls.onceSeen.messages += len(o.Messages)
	record := sh.inbox.Add(o.At.Offset, o.Contents, sh.s.now)
	parkedBefore := sh.books.Parked().Count
	for i, m := range o.Messages {
		l := sh.laneOf(m)
		l.markDirty()
		l.touch()
		if !sh.inbox.Admit(m.Origin) {
			l.row.gained.Repeats++
			continue
		}
		if l.row.gained.Received++; o.Missing.Has(i) {
			l.lose(1, "store")
		} else {
			l.receive(fifo.Arrival{Record: record, Index: i, Message: m})
		}
	}
	sh.parking.surge.note(sh.s.now, parkedBefore, sh.books.Parked().Count)
}

// receive takes a message that the shard sees for the first time.
func (l *lane) receive(a fifo.Arrival) {
	count, most := l.queue.Count(), l.policy.MaxBacklog
	full := most > 0 && !l.account.Shadowed() && l.boundedBacklog() >= most
	switch {
	case a.Message.Problem != "":
		l.record(a.Message, 0, fate{reason: a.Message.Problem})
	case full && !a.Message.Origin.Replayed() && (count.Parked().Count > 0 || !l.mayHold(a)):
		l.record(a.Message, 0, l.overBacklog())
	default:
		if a.Message.Origin.Replayed() {
			l.own.Replayed++
		}
		l.enter(a)
		return
	}
	l.freeBlob(a.Message)
	l.activeAt = l.s.now
}

// enter adds an open message to the back of the lane. If the lane has room it is held or deferred,
// and else parked.
func (l *lane) enter(a fifo.Arrival) {
	if l.queue.Count().Parked().Count > 0 || l.queue.Buffered(fifo.Open) > 0 && !l.hasRoom() {
		l.queue.Park(a)
		l.wantUnpark()
		return
	}
	hold := l.mayHold(a)
	if l.queue.Add(a, hold); !hold {
		l.wantAppend(l.s.now.Add(linger))
	}
}

// hasRoom reports whether the lane may have another open message in memory. While the delay log
// takes nothing, those that wait for it must leave most of the buffer to those that can be sent.
func (l *lane) hasRoom() bool {
	jammed := l.shard.deferring.failed && l.queue.Count().Outbound().Count > 0 && l.s.buffer.Above(fifo.Open, 1)
	return !jammed && l.queue.Fits(fifo.Open)
}

// mayHold reports whether a new message would be sent within the hold time, with no backlog ahead of it.
func (l *lane) mayHold(a fifo.Arrival) bool {
	if !l.queue.MayHold() {
		return false
	}
	fresh := !l.queue.HasNear() || l.s.now.Sub(a.Record.SeenAt()) <= l.s.cfg.Hold
	return (fresh || l.shard.deferring.failed || l.lagging()) && l.near(a.Message.Cost)
}

// near reports whether a message behind those held would have its turn within the hold time.
func (l *lane) near(cost int64) bool {
	now, hold, ahead := l.s.now, l.s.cfg.Hold, l.queue.HeldWaiting()
	switch {
	case l.paused() || max(l.sinkHoldsUntil(), l.capWait(cost).until, l.closedUntil()).Sub(now) > hold:
		return false
	case !l.s.io.Batches() && ahead.Count >= max(alwaysHeld, int64(l.rate.PerSecond(now)*hold.Seconds())):
		return false
	}
	near := true
	for l := range l.withRoot {
		switch {
		case l.account.Shadowed():
		case ahead.Count == 0 && l.account.Wait(now.Time(), cost) == throttle.Never:
			return true // it is refused as soon as it is looked at
		case l.account.Estimate(now.Time(), ahead.Count+1, min(ahead.Cost, math.MaxInt64-cost)+cost) > hold:
			near = false
		}
	}
	return near
}
