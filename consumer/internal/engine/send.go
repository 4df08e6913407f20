package engine

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fair"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/store"
)

const (
	batchMessages = 1024
	batchBytes    = 512 << 10
	// cappedBatch keeps one lane from taking all that the cap has granted.
	cappedBatch = 16
)

// ready has the lane wait for a slot.
func (l *lane) ready() {
	claim := fair.Claim{Tier: fair.Unproven, Weight: l.policy.Weight, Uncapped: l.account.Shadowed()}
	switch {
	case l.endpoint.Suspect():
		claim.Tier = fair.Probe
	case l.endpoint.Calls() == 0:
		claim.Tier = fair.First
	case l.endpoint.Proven(l.s.now):
		claim.Tier = fair.Proven
	}
	l.s.slots.Join(&l.seat, claim)
	l.shard.ready++
}

func (l *lane) unready() {
	if l.seat.Ready() {
		l.s.slots.Leave(&l.seat)
		l.shard.ready--
	}
}

// dispatch starts sends while there are ready lanes, slots and a lease.
func (s *session) dispatch() {
	capSpent := false
	for range stepWork {
		l, ok := s.slots.Next(capSpent)
		if !ok {
			return
		}
		if s.tick(); !s.leased {
			return
		}
		batch, refused := l.collect()
		if len(batch) == 0 && refused {
			capSpent = true // the lane keeps its turn, or cheaper messages could pass it for ever
			continue
		}
		if len(batch) > 0 {
			l.send(batch)
		}
		l.review()
	}
	s.alarm = s.now
}

// collect takes what the lane may send in one call, and spends its units. refused says that the
// shared cap stopped it.
func (l *lane) collect() (batch []*fifo.Item, refused bool) {
	s, most := l.s, 1
	if s.io.Batches() {
		most = min(l.endpoint.Window(), batchMessages)
		if s.sharedCap.limits != nil {
			most = min(most, cappedBatch)
		}
	}
	for bytes := int64(0); len(batch) < most && bytes < batchBytes; {
		v := l.mayGo()
		if v.obstacle != none {
			break
		}
		if !l.account.Shadowed() && !s.takeFromCap(v.next.Cost()) {
			return batch, true
		}
		spent, shadowed := l.account.Spend(s.now.Time(), v.next.Cost())
		if !spent {
			break
		}
		if shadowed {
			l.row.gained.Shadowed++
		}
		l.queue.Take(v.next, l.order())
		batch, bytes = append(batch, v.next), bytes+v.next.Size()
	}
	return batch, false
}

func (l *lane) send(items []*fifo.Item) {
	s := l.s
	webhook := delivery.Webhook{URL: l.policy.URL, Secrets: l.policy.Secrets}
	batch := make([]delivery.Message, len(items))
	amount := quota.Amount{Messages: int64(len(items))}
	var bytes int64
	for i, it := range items {
		amount.Cost, bytes = amount.Cost+it.Cost(), bytes+it.Size()
		batch[i] = it.Message().ForSink(it.Attempts()+1, webhook)
		if received := when.Instant(it.Message().Received); !it.Indexed() && it.Attempts() == 0 && received > l.heldUpAt {
			s.cfg.Observer.Started(s.now.Sub(received))
		}
	}
	l.unready()
	slot := s.slots.Occupy(&l.seat, quota.Fair(s.sharedCap.limits, amount), bytes, s.sharedCap.limits != nil)
	call := l.endpoint.Begin(s.now)
	l.shard.calls++
	l.markDirty()
	l.shard.io.Send(batch, func(out errand.Outcome) {
		s.slots.Vacate(slot)
		if l.shard.calls--; l.shard.phase != closed {
			l.answered(items, call, out)
		}
	})
}

func (l *lane) answered(items []*fifo.Item, call retry.Call, out errand.Outcome) {
	l.queue.Land(items, out.Delivered)
	l.endpoint.End(l.s.now, call, out.Delivered)
	if out.Delivered > 0 {
		l.delivered(items[:out.Delivered], out.Took)
	}
	switch {
	case out.Err == nil:
		l.s.cfg.Observer.Sent("delivered", out.Took)
	case !errors.Is(out.Err, errand.ErrNotSent):
		l.s.cfg.Observer.Sent(l.refused(items[out.Delivered:], call, out), out.Took)
	}
	l.touch()
}

func (l *lane) delivered(items []*fifo.Item, took time.Duration) {
	now := l.s.now
	gained := store.Counters{Delivered: int64(len(items))}
	for _, it := range items {
		gained.Cost += it.Cost() // a batch is too small to overflow it
		l.finish(it)
	}
	l.row.gained.Add(gained)
	l.rate.Add(now, gained.Delivered)
	l.s.sink.rate.Add(now, gained.Delivered)
	l.s.endOutage()
	l.account.Delivered(now.Time(), took, l.rate.PerSecond(now))
}

// refused acts on the sink's error for the first of the items that it did not take, and names the outcome.
func (l *lane) refused(items []*fifo.Item, call retry.Call, out errand.Outcome) (outcome string) {
	s, it := l.s, items[0]
	refusal := retry.Refusal{
		Took: out.Took, TimedOut: out.Took >= s.cfg.SinkTimeout, Attempts: it.Attempts(), MaxAttempts: s.cfg.MaxAttempts, Dice: rand.Float64(),
	}
	outcome, reason := "failed", "no attempts left: "+out.Err.Error()
	if _, rejected := errors.AsType[*delivery.RejectedError](out.Err); rejected {
		refusal.Kind, outcome, reason = retry.Rejected, "rejected", out.Err.Error()
	} else if busy, ok := errors.AsType[*delivery.BusyError](out.Err); ok {
		refusal.Kind, refusal.RetryAfter, outcome = retry.Busy, busy.RetryAfter, "busy"
	} else if out.Panicked && len(items) > 1 {
		refusal.Kind = retry.Unclear
	}
	l.setLastError(out.Err.Error())
	ruling := l.endpoint.Refuse(s.now, call, refusal)
	if ruling.Began {
		l.account.PushedBack(s.now.Time(), l.rate.PerSecond(s.now))
	}
	if ruling.BackedOff {
		s.backedOff(l.tenant, out.Err)
	}
	if l.queue.Postpone(it, fifo.Retry{Attempts: ruling.Attempts, NotBefore: ruling.RetryAt}); ruling.Dead {
		l.discard(it, fate{reason: reason})
	} else {
		l.row.gained.Retried++
	}
	return outcome
}
