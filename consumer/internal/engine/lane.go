package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/consumer/internal/quota"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/leaky"
)

// maxAside bounds the messages that a lane passes over before it waits for one of them.
const maxAside = 1024

// lane is one tenant's FIFO. From front to back its messages are in: sending and aside, queue,
// the unexpanded entries of runs, the runs not yet paged in, tail, and the inbox (parked).
type lane struct {
	s      *session
	shard  *shard
	tenant string
	policy *policy.Policy
	meter  quota.Meter
	pacer  *quota.Pacer  // set if the policy is adaptive
	shadow *quota.Shadow // set in shadow mode

	sending []*item
	// aside are messages that wait for a retry, or for an earlier one with their key; by seq.
	aside []*item
	queue leaky.Queue[*item]
	tail  leaky.Queue[*item]
	backlog
	// lastOfKey ends the chain of sending and aside items with each key.
	lastOfKey map[uint32]*item

	count    tallies
	buffered [bufferParts]int64
	sinkState

	// purgeThrough is the seq up to which messages are dropped.
	purgeThrough int64
	// excess is how many messages must overflow because the maximum backlog was lowered.
	excess int64

	// turn orders ready lanes, and ticket those with equal turns.
	turn      float64
	ticket    uint64
	class     slotClass
	wakeAt    instant
	heapIndex [2]int
	tidyAt    instant
	// activeAt is when the lane last had a message; heldUpAt, when a cause of its own last held one.
	activeAt, heldUpAt instant
	waitingOn          store.WaitingOn
	// nextCost is the cost of the message to prepay for; 0 if none.
	nextCost int64

	// uncommitted is what the next commit adds to the counters.
	uncommitted store.Counters
	lastError   string
	lastErrorAt instant
	rate        rateMeter
	// rowHasState says that the lane was not plain when its row was written.
	rowHasState bool

	// Each flag says that the lane is in the list of that name, or is no longer in its shard.
	touched, dirty, stale, outbound, evicted bool
}

func (l *lane) move(e *entry, p place, sign int64) {
	l.count[p].add(e, sign)
	l.shard.count[p].add(e, sign)
}

func (l *lane) setPlace(it *item, p place) {
	l.move(&it.entry, it.place, -1)
	it.place = p
	l.move(&it.entry, p, 1)
}

// waiting adds up the messages that are not being sent.
func (l *lane) waiting() tally { return l.count.total().minus(l.inFlight) }

// markDirty says that the lane has changed together with its shard, and must be in the same commit.
func (l *lane) markDirty() {
	l.shard.changed = true
	if !l.dirty {
		l.dirty = true
		l.shard.dirty = append(l.shard.dirty, l)
	}
}

// markStale says that the lane's row should be written again, in whichever commit has room.
func (l *lane) markStale() {
	if !l.stale {
		l.stale = true
		l.shard.stale.Push(l)
	}
}

// front returns the first item of q that is not done, after removing those before it.
func front(q *leaky.Queue[*item]) *item {
	for q.Len() > 0 {
		if it := q.At(0); !it.done {
			return it
		}
		q.Pop()
	}
	return nil
}

// first returns the oldest item that is not being sent, if the lane has it in memory.
func (l *lane) first() *item {
	if len(l.aside) > 0 {
		return l.aside[0]
	}
	return front(&l.queue)
}

// strict lanes let no message overtake another, even one that waits for a retry.
func (l *lane) strict() bool { return l.s.batchSink != nil || l.policy.Concurrency == 1 }

// next returns the message to send next. Failing that, it says when a retry is due, if any is.
func (l *lane) next() (it *item, retryAt instant) {
	retryAt = never
	for _, it := range l.aside {
		if !it.blocked {
			if it.notBefore <= l.s.now {
				return it, never
			}
			retryAt = min(retryAt, it.notBefore)
		}
		if l.strict() {
			return nil, retryAt
		}
	}
	for len(l.aside) < maxAside {
		it := front(&l.queue)
		switch {
		case it == nil:
			return nil, retryAt
		case it.notBefore <= l.s.now && (l.strict() || l.lastOfKey[it.key] == nil):
			return it, never
		}
		// It is blocked by its key, or is a retry inherited from another owner.
		l.queue.Pop()
		l.claimKey(it)
		l.aside = append(l.aside, it)
		if !it.blocked {
			retryAt = min(retryAt, it.notBefore)
		}
		if l.strict() {
			break
		}
	}
	return nil, retryAt
}

// take moves the item that next returned to sending.
func (l *lane) take(it *item) {
	if !l.removeAside(it) {
		l.queue.Pop()
		l.claimKey(it)
	}
	it.sending = true
	l.sending = append(l.sending, it)
	l.inFlight.add(&it.entry, 1)
}

func bySeq(it *item, seq int64) int { return cmp.Compare(it.seq, seq) }

func (l *lane) putAside(it *item) {
	i, _ := slices.BinarySearchFunc(l.aside, it.seq, bySeq)
	l.aside = slices.Insert(l.aside, i, it)
}

func (l *lane) removeAside(it *item) bool {
	i, found := slices.BinarySearchFunc(l.aside, it.seq, bySeq)
	if found {
		l.aside = slices.Delete(l.aside, i, i+1)
	}
	return found
}

func (l *lane) claimKey(it *item) {
	if it.key == 0 || l.s.batchSink != nil {
		return
	}
	if l.lastOfKey == nil {
		l.lastOfKey = make(map[uint32]*item)
	}
	if last := l.lastOfKey[it.key]; last != nil {
		last.follower, it.blocked = it, true
	}
	l.lastOfKey[it.key], it.claimed = it, true
}

func (l *lane) releaseKey(it *item) {
	if !it.claimed || it.blocked {
		return // a blocked item stays in the chain, and is skipped below
	}
	next := it.follower
	for next != nil && next.done {
		next = next.follower
	}
	if next == nil {
		delete(l.lastOfKey, it.key)
	} else {
		next.blocked = false
	}
}

// finish ends a message's way through the lane. The caller counts how it ended.
func (l *lane) finish(it *item) {
	it.done = true
	l.move(&it.entry, it.place, -1)
	l.removeAside(it)
	l.releaseKey(it)
	if it.run != nil {
		l.finishEntry(it)
	} else {
		it.record.open.remove(it.index)
	}
	if it.byReference && it.msg != nil {
		l.shard.changes.FreeBlobs = append(l.shard.changes.FreeBlobs, it.msg.Origin.ID())
	}
	if l.inherited != nil {
		delete(l.inherited.retries, it.seq)
	}
	l.unload(it)
	l.activeAt = l.s.now
	l.markDirty()
}

// bury makes a dead letter of an item whose message is in memory.
func (l *lane) bury(it *item, reason string) {
	dead := store.DeadLetter{
		Tenant: l.tenant, At: l.s.now.time(), Reason: reason, Attempts: it.attempts, Message: message.Marshal(it.msg),
	}
	l.shard.changes.Dead = append(l.shard.changes.Dead, dead)
	l.s.buffer.dead += deadSize(&dead)
	l.s.commits.urgent = l.s.commits.urgent || l.s.buffer.dead > l.s.Buffer/16
	l.uncommitted.Dead++
	l.finish(it)
}

func deadSize(d *store.DeadLetter) int64 { return int64(len(d.Message)) + itemOverhead }

// lose counts messages that somebody else removed from the broker or the store.
func (l *lane) lose(count int64, where string) {
	l.uncommitted.Lost += count
	l.lastError, l.lastErrorAt = "messages are missing from the "+where, l.s.now
	l.markDirty()
	l.s.Log.Error("messages are lost", "tenant", l.tenant, "count", count, "missing_from", where)
}

// rateMeter measures deliveries per second over the last one to two seconds of activity.
// Its spans run from one delivery to another, and leave out the one they start with.
type rateMeter struct {
	start, previousStart instant
	count, previous      int64
}

func (r *rateMeter) add(now instant, n int64) {
	switch age := now.sub(r.start); {
	case age > store.RateLifetime:
		*r = rateMeter{start: now, previousStart: now}
	case age >= time.Second:
		*r = rateMeter{start: now, previousStart: r.start, previous: r.count + n}
	default:
		r.count += n
	}
}

func (r *rateMeter) perSecond(now instant) float64 {
	if now.sub(r.start) > store.RateLifetime {
		return 0
	}
	return float64(r.count+r.previous) / max(now.sub(r.previousStart).Seconds(), 1)
}
