package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

const (
	// A purge is answered when it has finished, or after this long; it then goes on, also with another owner.
	purgeAnswerAfter = 3 * time.Second
	peekMessages     = 1000
)

// order is an operator's order that has no stored answer yet.
type order struct {
	store.Order
	// shard is set once the order is being carried out there.
	shard    *shard
	answerBy when.Instant
	answer   store.Answer
	answered bool
	// cleared has the lanes that an order to forget is done with.
	cleared map[*lane]bool
}

func (s *session) setOrders(pending []store.Order) {
	orders := make(map[int64]*order, len(pending))
	for _, o := range pending {
		if orders[o.ID] = s.rules.orders[o.ID]; orders[o.ID] == nil {
			orders[o.ID] = &order{Order: o, answer: store.Answer{Order: o.ID}}
		}
	}
	s.rules.orders = orders
	s.carryOutOrders()
}

func (s *session) carryOutOrders() {
	for id, o := range s.rules.orders {
		number := message.ShardOf(o.Tenant, s.cfg.Pool.Shards)
		switch sh := s.shard(number); {
		case o.shard != nil:
		case sh == nil && s.keeper.Owner(number) != 0:
			// Another owner answers it, and this worker would not learn so.
			delete(s.rules.orders, id)
		case sh != nil && sh.phase == running && sh.hasAtHand(o.Tenant):
			o.shard, o.answerBy = sh, s.now.Add(purgeAnswerAfter)
			o.start()
		}
	}
}

// hasAtHand reports whether the tenant is known not to be dormant. If not, orders are looked at again once it is.
func (sh *shard) hasAtHand(tenant string) bool {
	r, isNew := sh.recall(tenant)
	if isNew {
		r.forOrder = true
	}
	return r == nil
}

func (o *order) start() {
	if o.Kind == store.Peek {
		o.peek()
		return
	}
	for l := range o.shard.lanesOf(o.Tenant, o.Class) {
		switch {
		case o.Kind == store.Wake:
			l.wake()
		case o.Kind == store.Reset:
			o.answer.Count += l.reset()
		case o.Kind == store.Count:
			o.answer.Count += l.queue.Waiting().Count
		case l.queue.Count().Len() == 0:
		case o.Kind == store.Skip:
			o.answer.Count += l.skip()
		case o.Kind == store.Purge, o.Kind == store.Forget:
			o.answer.Count += l.purge()
		}
	}
	if o.Kind != store.Forget && (o.Kind != store.Purge || o.answer.Count == 0) {
		o.reply()
	}
}

func (o *order) reply() {
	v := &o.shard.saving
	o.answered, v.changed = true, true
	v.changes.Answers = append(v.changes.Answers, o.answer)
	o.shard.s.commits.urgent = true
}

// purge starts to drop every waiting message, and counts them.
func (l *lane) purge() int64 {
	count := l.queue.Waiting().Count
	l.own.PurgeThrough = l.shard.inbox.LastSeq()
	l.queue.SetAhead(maxAhead)
	for it := l.queue.FirstOutbound(); it != nil; it = l.queue.FirstOutbound() {
		l.discard(it, purged)
	}
	l.markDirty()
	l.touch()
	return count
}

// skip has the oldest message become a dead letter, if the lane is stuck on it, and counts it.
// If it is being sent, that call may still deliver it.
func (l *lane) skip() int64 {
	head := l.queue.Head()
	if head == nil || head.Seq() == l.own.Skip || head.Attempts() == 0 && l.endpoint.Failure().Since == 0 {
		return 0
	}
	l.own.Skip = head.Seq()
	l.wake()
	return 1
}

// reset gives back what the lane's limits have counted, and counts those limits.
func (l *lane) reset() int64 {
	l.row.hasState = true // or the journal might stand in for the row
	l.markDirty()
	l.touch()
	return l.account.Reset(l.s.now.Time())
}

// answerPurges is part of a commit, so that an answer is stored with its effect.
func (sh *shard) answerPurges() {
	for _, o := range sh.s.rules.orders {
		if o.shard != sh || o.Kind != store.Purge || o.answered {
			continue
		}
		finished := true
		for l := range sh.lanesOf(o.Tenant, o.Class) {
			finished = finished && (l.own.PurgeThrough == 0 || l.queue.Waiting().Count == 0 || l.queue.First() != nil && l.queue.First().Seq() > l.own.PurgeThrough)
		}
		if finished || sh.s.now >= o.answerBy || sh.phase != running {
			o.reply()
		}
	}
}

// peek answers with the first waiting messages, lane by lane, without disturbing them.
func (o *order) peek() {
	sh, left := o.shard, min(max(o.Count, 1), peekMessages)
	var fronts []errand.Front
	for l := range sh.lanesOf(o.Tenant, o.Class) {
		if count := int(min(l.queue.Count().Len(), int64(left))); count > 0 {
			fronts, left = append(fronts, errand.Front{Class: l.class, Count: count, Preview: l.queue.Preview(count)}), left-count
		}
	}
	sh.io.Peek(o.Order, fronts, func(answer store.Answer, err error) {
		if err != nil || sh.phase == closed {
			o.shard = nil // to be tried again
			return
		}
		o.answer = answer
		o.reply()
	})
}
