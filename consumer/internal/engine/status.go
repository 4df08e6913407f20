package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/internal/store"
)

// status describes the worker to operators and to other workers.
func (s *session) status() store.WorkerStatus {
	return store.WorkerStatus{
		Leaving: s.leaving(), Clock: s.now.Time(), Skew: s.clock.Skew(), Problems: s.cfg.Health.Problems(),
		Slots: s.cfg.Slots, SlotsUsed: s.slots.Used(), Buffer: s.cfg.Buffer, BufferUsed: s.buffer.Used(), Lag: s.io.Lag(),
		RulesVersion: s.rules.version, Holds: s.sink.account.News(s.now), Loans: s.loans(),
		CapCalls: s.caps.calls(), Evicted: s.keeper.Evicted(),
	}
}

// summarize does the same for a shard.
func (sh *shard) summarize() store.ShardSummary {
	summary := store.ShardSummary{
		InboxLog: sh.admission.cursor.Log, InboxOffset: sh.admission.cursor.Offset,
		Backlog: sh.books.Backlog(), Held: sh.books.Held().Count, Bytes: sh.books.Total().Bytes,
		Garbage: sh.trims.Garbage(), Largest: sh.findLargest(),
	}
	summary.RowsBehind = sh.journal.Len() > len(sh.saving.dirty)
	borrowed, _ := sh.loans()
	summary.Loans = borrowed + len(sh.lent.loans)
	if now := sh.s.now; sh.phase == running {
		summary.Stalled = now.Sub(sh.admission.behindAt) < time.Second
		if !sh.s.sink.outage.Down() {
			summary.Ready = int64(sh.ready)
		}
	} else {
		summary.Holds = sh.s.sink.account.Bequeath(now)
	}
	return summary
}

// status describes the lane to operators. That of a family's root speaks for the whole tenant.
func (l *lane) status() store.TenantStatus {
	switch {
	case l.kin == nil:
		return l.ownStatus()
	case l.class == "":
		return l.kin.status()
	}
	st := l.ownStatus()
	l.kin.delay(&st, l.ahead())
	return st
}

// ownStatus describes the lane as if its tenant had no other.
func (l *lane) ownStatus() store.TenantStatus {
	now, count, waiting := l.s.now, l.queue.Count(), l.queue.Waiting()
	st := store.TenantStatus{
		Backlog: count.Backlog(), Held: count.Held().Count, Cost: l.account.Likely(count.Total().Count, count.Total().Cost),
		Oldest: l.queue.Oldest().Time(), WaitingOn: l.waitingOn, Rate: l.rate.PerSecond(now), Throttle: l.account.Throttle(),
	}
	if l.sinkHoldsUntil() > now {
		st.NotBefore = l.sinkHoldsUntil().Time()
	}
	// Slow calls end in waves, so that a second or two of deliveries say little.
	if took := l.latency.Value(); l.waitingOn == store.WaitingOnConcurrency && took > 250*time.Millisecond && !l.s.io.Batches() {
		st.Rate = float64(l.endpoint.Calls()) / took.Seconds()
	}
	failure := l.endpoint.Failure()
	if st.FailingSince, st.LastStatus = failure.Since.Time(), failure.Status; l.order() != fifo.ByKey {
		st.Blocker = failure.Message
	}
	if waiting.Count == 0 || l.policy.Paused || l.lacksURL() {
		return st
	}
	eta := max(l.account.Estimate(now.Time(), waiting.Count, waiting.Cost), l.sinkHoldsUntil().Sub(now))
	if (st.WaitingOn != store.WaitingOnLimit || st.Throttle < 1) && st.Rate > 0 {
		eta = max(eta, time.Duration(min(float64(waiting.Count)/st.Rate, 1e9))*time.Second)
	}
	st.DrainAt = now.Add(eta).Time()
	return st
}
