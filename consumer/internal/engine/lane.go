package engine

import (
	"github.com/weir/weir/consumer/internal/engine/fair"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/ranked"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/consumer/internal/engine/saved"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// lane is the messages of one tenant and class, and all that decides when they go.
type lane struct {
	s             *session
	shard         *shard
	tenant, class string
	policy        *policy.Policy
	// kin is nil unless the tenant has classes.
	kin *kin
	// capping is nil unless the pool has caps.
	capping *capping

	queue    fifo.Queue
	account  quota.Account
	endpoint retry.Endpoint
	seat     fair.Seat[*lane]
	timer    ranked.Node[*lane]
	own      saved.Own

	// excess is how many messages must overflow because the maximum backlog was lowered.
	excess    int64
	waitingOn store.WaitingOn
	// rate measures deliveries, and latency the calls that made them.
	rate    when.Rate
	latency when.Mean
	// activeAt is when the lane last had a message; heldUpAt, when a cause of its own last held one.
	activeAt, heldUpAt, tidyAt when.Instant

	reads  laneReads
	row    laneRow
	listed listed
}

// listed says which lists of its shard or session a lane is in, or that it is no longer in its shard.
type listed struct {
	touched, dirty, stale, outbound, parked, evicted bool
	// These two last until the I/O that the lane asked for has ended.
	reading, paging bool
}

// name is the lane's in its shard, the delay log and the journal.
func (l *lane) name() string { return message.LaneOf(l.tenant, l.class) }

func (l *lane) runKey(first int64) store.RunKey {
	return store.RunKey{Tenant: l.tenant, Class: l.class, First: first}
}

// calls counts those in flight, with this worker or an earlier owner.
func (l *lane) calls() int {
	calls := l.endpoint.Calls()
	for _, b := range l.shard.borrowed[l] {
		if b.Ending == "" {
			calls++
		}
	}
	return calls
}

// addCalls keeps the tenant's count in step with calls.
func (l *lane) addCalls(n int) {
	if l.kin != nil {
		l.kin.calls += n
	}
}

func (l *lane) order() fifo.Order {
	switch {
	case l.s.io.Batches():
		return fifo.Batched
	case l.policy.Concurrency == 1:
		return fifo.Strict
	}
	return fifo.ByKey
}

// touch has the lane reviewed before the next send. Whatever changes a lane touches it.
func (l *lane) touch() {
	if !l.listed.touched {
		l.listed.touched = true
		l.s.touched = append(l.s.touched, l)
	}
}

// wakeAt is when the lane's timer touches it.
func (l *lane) wakeAt() when.Instant {
	if !l.timer.InHeap() {
		return when.Never
	}
	return when.Instant(l.timer.Key().Minor)
}

// wakeBy has the lane reviewed at t, or earlier.
func (l *lane) wakeBy(t when.Instant) {
	if t < l.wakeAt() {
		l.s.timers.Put(&l.timer, ranked.Key{Minor: int64(t)})
	}
}

// finish ends a message's way through the lane. The caller counts how it ended.
func (l *lane) finish(it *fifo.Item) {
	l.freeBlob(it.Message())
	if m := it.Message(); l.own.Replayed > 0 && m != nil && m.Origin.Replayed() {
		l.own.Replayed--
	}
	l.endpoint.Finish(it.Seq())
	if emptied := l.queue.Finish(it); emptied != 0 {
		changes := &l.shard.saving.changes
		changes.DeleteRuns = append(changes.DeleteRuns, l.runKey(emptied))
	}
	if it.Indexed() {
		l.wantTrim()
		l.shard.trims.Finished(l.name(), it.Size())
	}
	l.activeAt = l.s.now
	l.markDirty()
}

func (l *lane) freeBlob(m *message.Message) {
	if changes := &l.shard.saving.changes; m != nil && m.ByReference {
		changes.FreeBlobs = append(changes.FreeBlobs, m.Origin.ID())
	}
}

// fate is why a message is not to be sent, and whether it is dropped or becomes a dead letter.
// The zero fate is to be sent.
type fate struct {
	reason string
	drop   bool
}

var purged = fate{reason: "purged", drop: true}

// discard finishes an item. Its message must be in memory, unless it is dropped with no receipt.
func (l *lane) discard(it *fifo.Item, f fate) {
	l.record(it.Message(), it.Attempts(), f)
	l.finish(it)
}

// record counts a message that will not be sent, and keeps it as a dead letter unless it is dropped.
// Only a purge drops one that was replayed.
func (l *lane) record(m *message.Message, attempts int, f fate) {
	outcome := receipt.Dead
	if f == purged || f.drop && (m == nil || !m.Origin.Replayed()) {
		outcome = receipt.Dropped
		l.row.gained.Dropped++
	} else {
		l.bury(m, attempts, f.reason)
	}
	if l.s.keepsReceipts() {
		l.leaveReceipt(receipt.Receipt{Message: m.ForSink(0, delivery.Webhook{}), Outcome: outcome, StartedAt: l.s.now.Time(), Cost: m.Cost, Error: f.reason})
	}
}

// bury keeps a message as a dead letter.
func (l *lane) bury(m *message.Message, attempts int, reason string) {
	s, changes := l.s, &l.shard.saving.changes
	dead := store.DeadLetter{Tenant: l.tenant, Class: m.Class, At: s.now.Time(), Reason: reason, Attempts: attempts, Message: message.Marshal(m)}
	changes.Dead = append(changes.Dead, dead)
	if s.buffer.Pin(deadSize(dead)) > s.cfg.Buffer/16 {
		s.commits.urgent = true
	}
	l.row.gained.Dead++
}

// deadSize is the memory that dead letters take until they are stored.
func deadSize(dead ...store.DeadLetter) (size int64) {
	for i := range dead {
		size += int64(len(dead[i].Message)) + fifo.Overhead
	}
	return size
}

// lose counts messages that somebody else removed from the broker or the store.
func (l *lane) lose(count int64, where string) {
	l.row.gained.Lost += count
	l.setLastError("messages are missing from the " + where)
	l.s.cfg.Log.Error("messages are lost", "tenant", l.tenant, "count", count, "missing_from", where)
}

func (l *lane) setLastError(text string) {
	for l := range l.withRoot {
		l.row.lastError, l.row.lastErrorAt = text, l.s.now
	}
	l.markDirty()
}
