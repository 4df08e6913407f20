package engine

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/message/receipt"
	"github.com/weir/weir/internal/store"
)

// answered acts on the end of a call: it settles the cost, leaves receipts, and finishes or keeps each message.
func (l *lane) answered(c *call, out *errand.Outcome) {
	l.queue.Land(c.items, out.Delivered)
	l.endpoint.End()
	l.addCalls(-1)
	if out.Delivered > 0 {
		l.delivered(c, out)
	}
	rest, outcome := c.items[out.Delivered:], "delivered"
	switch unsent := out.Answer.Unsent && out.Delivered == 0; {
	case out.Err == nil:
	case errors.Is(out.Err, errand.ErrNotSent):
		if outcome = ""; unsent {
			l.settle(c, rest, quota.Unsent, 0)
		} else if l.s.keepsReceipts() {
			l.leaveReceiptOf(c, out.Delivered, out, receipt.Receipt{Outcome: receipt.Busy})
		}
	case errors.Is(out.Err, delivery.ErrSkip):
		l.settle(c, rest, quota.Unsent, 0)
		outcome = l.skipped(c, out)
	case unsent:
		l.settle(c, rest, quota.Unsent, 0)
		outcome = l.refused(c, out)
	default:
		l.settle(c, rest, quota.Refused, 0)
		outcome = l.refused(c, out)
	}
	if outcome != "" {
		l.s.cfg.Observer.Sent(outcome, out.Took)
	}
	l.touch()
}

func amountOf(items []*fifo.Item) quota.Amount {
	amount := quota.Amount{Messages: int64(len(items))}
	for _, it := range items {
		amount.Cost += it.Cost() // a batch is too small to overflow it
	}
	return amount
}

// settle closes the account of some of a call's messages, with every limit that they passed.
func (l *lane) settle(c *call, items []*fifo.Item, ending quota.Ending, cost int64) {
	settlement := quota.Settlement{Ending: ending, SentAt: c.at.Time(), Reserved: amountOf(items), Cost: cost}
	l.settleLimits(settlement)
	for _, charge := range c.charges {
		charge.stake.Settle(l.s.now, settlement)
	}
}

func (l *lane) settleLimits(settlement quota.Settlement) {
	for l := range l.withRoot {
		l.account.Settle(l.s.now.Time(), settlement)
	}
	l.markDirty()
}

func (l *lane) delivered(c *call, out *errand.Outcome) {
	s, items := l.s, c.items[:out.Delivered]
	gained := store.Counters{Delivered: int64(len(items)), Cost: amountOf(items).Cost}
	if out.Answer.Settled {
		gained.Cost = max(out.Answer.Cost, 0)
	}
	l.settle(c, items, quota.Delivered, gained.Cost)
	l.shard.waits.note(l.tenant, items, c.at)
	l.endpoint.Delivered(s.now, c.retry, l.sharedAccount(), items[0].Seq(), len(items))
	for i, it := range items {
		if s.keepsReceipts() {
			cost := it.Cost()
			if out.Answer.Settled { // in equal parts, which add up
				cost = gained.Cost/gained.Delivered + (gained.Cost%gained.Delivered+int64(i))/gained.Delivered
			}
			l.leaveReceiptOf(c, i, out, receipt.Receipt{Outcome: receipt.Delivered, Cost: cost})
		}
		l.finish(it)
	}
	l.row.gained.Add(gained)
	l.latency.Add(out.Took)
	s.sink.rate.Add(s.now, gained.Delivered)
	if l.sharesSink() {
		s.endOutage()
	}
	for l := range l.withRoot {
		l.rate.Add(s.now, gained.Delivered)
		l.account.Delivered(s.now.Time(), out.Took, l.rate.PerSecond(s.now))
	}
}

// skipped finishes the message that the sink chose not to send, and names the outcome.
func (l *lane) skipped(c *call, out *errand.Outcome) (outcome string) {
	if l.s.keepsReceipts() {
		l.leaveReceiptOf(c, out.Delivered, out, receipt.Receipt{Outcome: receipt.Skipped})
	}
	l.row.gained.Dropped++
	l.finish(c.items[out.Delivered])
	return "skipped"
}

// refused acts on the sink's error for the first message that it did not take, and names the outcome.
func (l *lane) refused(c *call, out *errand.Outcome) (outcome string) {
	s, it := l.s, c.items[out.Delivered]
	refusal, outcome := l.refusalOf(c, out)
	l.setLastError(out.Err.Error())
	ruling := l.endpoint.Refuse(s.now, c.retry, refusal)
	if ruling.Began {
		for l := range l.withRoot {
			l.account.PushedBack(s.now.Time(), l.rate.PerSecond(s.now))
		}
	}
	if refusal.Kind == retry.Busy {
		for _, charge := range c.charges {
			charge.stake.PushedBack(s.now, c.at)
		}
	}
	if ruling.BackedOff {
		l.backedOff(out.Err)
	}
	l.queue.Postpone(it, fifo.Retry{Attempts: ruling.Attempts, NotBefore: ruling.RetryAt})
	ending := receipt.Busy
	switch {
	case ruling.Dead:
		reason := out.Err.Error()
		if outcome != "rejected" {
			reason = "no attempts left: " + reason
		}
		ending = receipt.Dead
		l.bury(it.Message(), ruling.Attempts, reason)
		l.finish(it)
	case ruling.Attempts > refusal.Attempts:
		ending = receipt.Retry
		fallthrough
	default:
		l.row.gained.Retried++
	}
	if s.keepsReceipts() {
		l.leaveReceiptOf(c, out.Delivered, out, receipt.Receipt{Outcome: ending})
	}
	if ruling.Pause && !l.policy.Paused {
		l.pauseItself(refusal.Kind == retry.Gone)
	}
	return outcome
}

// refusalOf reads the sink's error, and names the outcome.
func (l *lane) refusalOf(c *call, out *errand.Outcome) (r retry.Refusal, outcome string) {
	s, it, answer := l.s, c.items[out.Delivered], &out.Answer
	r = retry.Refusal{
		Seq: it.Seq(), ID: c.batch[out.Delivered].ID, Status: answer.Status, RetryAfter: answer.Wait, Attempts: it.Attempts(),
		Took: out.Took, TimedOut: out.Took >= s.cfg.SinkTimeout, Dice: rand.Float64(),
		Terms: retry.Terms{
			MaxAttempts: cmp.Or(l.policy.MaxAttempts, s.cfg.MaxAttempts), MaxBackoff: l.policy.MaxBackoff, PauseAfter: l.policy.PauseAfter,
		},
	}
	_, rejected := errors.AsType[*delivery.RejectedError](out.Err)
	busy, isBusy := errors.AsType[*delivery.BusyError](out.Err)
	switch outcome = "failed"; {
	case answer.Gone:
		r.Kind = retry.Gone
	case rejected && answer.Presumed:
		r.Kind, outcome = retry.Presumed, "rejected"
	case rejected:
		r.Kind, outcome = retry.Rejected, "rejected"
	case isBusy:
		if r.Kind, r.RetryAfter, outcome = retry.Busy, max(r.RetryAfter, busy.RetryAfter), "busy"; answer.Unsent {
			r.Kind = retry.Unreached
		}
		switch cmp.Or(busy.Scope, s.cfg.BusyScope) {
		case delivery.ScopePool:
			r.Account = s.sink.account
		case delivery.ScopeClass:
			r.Account = s.sink.account.Class(l.class)
		}
	case out.Panicked && len(c.items) > 1:
		r.Kind = retry.Unclear
	case out.Panicked:
		r.Kind = retry.Panicked
	}
	return r, outcome
}

// pauseItself stores the rule that an operator would. If that fails, the next refusal asks again.
func (l *lane) pauseItself(gone bool) {
	s, why := l.s, fmt.Sprintf("the endpoint has failed for %s", l.policy.PauseAfter)
	if gone {
		why = "the endpoint is gone"
	}
	class := l.class
	if l.policy.URL != "" && l.policy.URL == l.root().policy.URL {
		class = "" // the endpoint is the tenant's
	}
	s.io.Pause(l.tenant, class, why, func(err error) {
		if err != nil {
			return
		}
		s.cfg.Log.Warn("paused a tenant", "tenant", l.tenant, "class", class, "why", why)
		if s.commits.urgent = true; s.keepsReceipts() {
			l.leaveReceipt(receipt.Receipt{Message: delivery.Message{Tenant: l.tenant, Class: class}, Outcome: receipt.Paused, StartedAt: s.now.Time(), Error: why})
		}
	})
}
