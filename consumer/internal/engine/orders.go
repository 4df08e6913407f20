package engine

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

const (
	// A purge is answered when it has finished, or after this long; it then goes on, also with another owner.
	purgeAnswerAfter = 3 * time.Second
	peekMessages     = 1000
	peekBytes        = 8 << 20
)

// order is an operator's order that has no stored answer yet.
type order struct {
	store.Order
	// shard is set once the order is being carried out there.
	shard    *shard
	answerBy instant
	answer   store.Answer
	answered bool
}

func (s *session) setOrders(pending []store.Order) {
	orders := make(map[int64]*order, len(pending))
	for _, o := range pending {
		if orders[o.ID] = s.orders[o.ID]; orders[o.ID] == nil {
			orders[o.ID] = &order{Order: o, answer: store.Answer{Order: o.ID}}
		}
	}
	s.orders = orders
	s.carryOutOrders()
}

func (s *session) carryOutOrders() {
	for id, o := range s.orders {
		number := message.ShardOf(o.Tenant, s.Pool.Shards)
		sh := s.shard(number)
		switch owner := s.leases.view.Shards[number].Owner; {
		case o.shard != nil:
		case sh == nil && owner != 0:
			// Another owner answers it, and this worker would not learn so.
			delete(s.orders, id)
		case sh != nil && sh.phase == running:
			o.shard, o.answerBy = sh, s.now.add(purgeAnswerAfter)
			o.start(sh.lanes[o.Tenant])
		}
	}
}

func (o *order) start(l *lane) {
	switch {
	case l == nil || l.count.total().count == 0:
		o.reply()
	case o.Kind == store.Purge:
		o.answer.Count = l.purge()
	default:
		l.peek(o)
	}
}

func (o *order) reply() {
	o.answered, o.shard.changed = true, true
	o.shard.changes.Answers = append(o.shard.changes.Answers, o.answer)
	o.shard.s.commits.urgent = true
}

// purge starts to drop every waiting message, and counts them.
func (l *lane) purge() int64 {
	count := l.waiting().count
	l.purgeThrough, l.ahead = l.shard.lastSeq, maxAhead
	for it := front(&l.tail); it != nil; it = front(&l.tail) {
		l.discard(it, "purged", true)
	}
	l.markDirty()
	l.s.touch(l)
	return count
}

// answerPurges is part of a commit, so that an answer is stored with its effect.
func (sh *shard) answerPurges() {
	for _, o := range sh.s.orders {
		if o.shard != sh || o.Kind != store.Purge || o.answered {
			continue
		}
		l := sh.lanes[o.Tenant]
		finished := l == nil || l.waiting().count == 0 || l.first() != nil && l.first().seq > l.purgeThrough
		if finished || sh.s.now >= o.answerBy || sh.phase != running {
			o.reply()
		}
	}
}

// peeked is a message to show: in memory, or else at its entry.
type peeked struct {
	entry
	msg *message.Message
}

// peek answers with the first waiting messages, without disturbing them.
func (l *lane) peek(o *order) {
	s, sh := l.s, l.shard
	count := min(max(o.Count, 1), peekMessages)
	var list, tail []peeked
	l.eachItem(func(it *item) { list = append(list, peeked{it.entry, it.msg}) })
	slices.SortFunc(list, func(a, b peeked) int { return int(a.seq - b.seq) })
	for _, r := range l.runs {
		list = r.appendUnexpanded(list)
	}
	for i := range min(l.tail.Len(), count) {
		if it := l.tail.At(i); !it.done {
			tail = append(tail, peeked{it.entry, it.msg})
		}
	}
	after, more := store.RunKey{Tenant: l.tenant, First: l.paged}, l.unpaged.count > 0 && len(list) < count
	var done map[int64]bitset
	if l.inherited != nil {
		done = maps.Clone(l.inherited.done)
		for first, b := range done {
			done[first] = bitset{slices.Clone(b.words), b.len}
		}
	}
	s.spawn(sh.ctx, func(ctx context.Context) func() {
		var pages [][]store.Run
		var err error
		if more {
			pages, err = s.queryRuns(ctx, []store.RunKey{after}, count)
		}
		for _, row := range slices.Concat(pages...) {
			list = (&run{count: row.Count, data: row.Entries, done: done[row.First]}).appendUnexpanded(list)
		}
		list = append(list, tail...)
		answer := store.Answer{Order: o.ID}
		if err == nil {
			answer, err = sh.pack(ctx, o, list[:min(len(list), count)])
		}
		return func() {
			if err != nil || sh.phase == closed {
				o.shard = nil // to be tried again
				return
			}
			o.answer = answer
			o.reply()
		}
	})
}

func (r *run) appendUnexpanded(list []peeked) []peeked {
	for i, e := range r.entries() {
		if i >= r.expanded && !r.done.has(i) {
			list = append(list, peeked{entry: e})
		}
	}
	return list
}

// pack runs beside the loop. It leaves out messages that have gone meanwhile.
func (sh *shard) pack(ctx context.Context, o *order, list []peeked) (store.Answer, error) {
	answer := store.Answer{Order: o.ID}
	for _, p := range list {
		if len(answer.Messages) >= peekBytes {
			break
		}
		if p.msg == nil {
			read, err := sh.s.readEntries(ctx, sh.number, o.Tenant, []entry{p.entry})
			if err != nil {
				return answer, err
			}
			p.msg = read[0]
		}
		if p.msg != nil {
			whole := *p.msg
			whole.ByReference = false
			answer.Messages, answer.Count = message.Pack(answer.Messages, &whole), answer.Count+1
		}
	}
	return answer, nil
}
