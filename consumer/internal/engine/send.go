package engine

import (
	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/fair"
	"github.com/weir/weir/consumer/internal/engine/fifo"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message/delivery"
)

const (
	batchMessages = 1024
	batchBytes    = 512 << 10
	// cappedBatch keeps one lane from taking all that a cap has granted, or all of its tenant's burst.
	cappedBatch = 16
	// callEvery is after how many ready lanes one that waits for a cap is called, however many more are ready.
	callEvery = 8
)

// ready has the lane wait for a slot.
func (l *lane) ready() {
	l.seat.Follow(&l.root().seat)
	l.s.slots.Join(&l.seat, fair.Claim{Tier: l.tier(), Weight: l.policy.Weight})
	l.shard.ready++
}

func (l *lane) tier() fair.Tier {
	switch {
	case l.probesSink():
		return fair.SinkProbe
	case l.endpoint.Suspect():
		return fair.Probe
	case l.endpoint.Calls() == 0:
		return fair.First
	case l.endpoint.Proven(l.s.now):
		return fair.Proven
	}
	return fair.Unproven
}

func (l *lane) unready() {
	if l.seat.Ready() {
		l.s.slots.Leave(&l.seat)
		l.shard.ready--
	}
}

// dispatch starts sends while there are ready lanes, slots and a lease.
func (s *session) dispatch() {
	if s.receiptsJammed() || s.leaving() {
		return
	}
	var held fair.Held
	for n := range stepWork {
		if n%callEvery == 0 {
			s.callNext()
		}
		held.SinkProbes = !s.await(s.sink.outage.NextProbe())
		l, ok := s.slots.Next(s.now, held)
		if !ok && s.callNext() {
			continue
		}
		if !ok {
			s.await(s.slots.GrowsAt(s.now))
			return
		}
		if s.tick(); !s.leased {
			return
		}
		batch := l.collect()
		if len(batch) > 0 {
			l.send(batch)
		}
		l.review()
		s.reviewTouched()
	}
	s.alarm = s.now
}

// collect takes what the lane may send in one call, and spends its units. If a cap refuses
// the first message, the lane joins its queue.
func (l *lane) collect() (batch []*fifo.Item) {
	s, most := l.s, 1
	if s.io.Batches() {
		most = min(l.endpoint.Window(), batchMessages)
		if len(l.caps()) > 0 || l.kin != nil && len(l.root().policy.Limits) > 0 {
			most = min(most, cappedBatch)
		}
	}
	for bytes := int64(0); len(batch) < most && bytes < batchBytes; {
		v := l.mayGo()
		if v.obstacle != none {
			break
		}
		if i := l.refusingCap(v.next.Cost(), len(batch) > 0); i >= 0 {
			if len(batch) == 0 {
				l.queueAt(i, v.next.Cost())
			}
			break
		}
		if !l.spend(v.next.Cost()) {
			break
		}
		l.takeFromCaps(v.next.Cost())
		l.queue.Take(v.next, l.order())
		batch, bytes = append(batch, v.next), bytes+v.next.Size()
	}
	return batch
}

// spend charges a message that mayGo has let pass.
func (l *lane) spend(cost int64) bool {
	wouldWait := false
	for l := range l.withRoot {
		spent, shadowed := l.account.Spend(l.s.now.Time(), cost)
		if !spent {
			return false
		}
		wouldWait = wouldWait || shadowed
	}
	if wouldWait {
		l.row.gained.Shadowed++
	}
	return true
}

// call is one call of the sink.
type call struct {
	items []*fifo.Item
	// batch is the sink's until the call has ended.
	batch   []delivery.Message
	at      when.Instant
	retry   retry.Call
	charges []charge
}

func (l *lane) send(items []*fifo.Item) {
	s := l.s
	webhook := delivery.Webhook{URL: l.policy.URL, Secrets: l.policy.Secrets, Headers: l.policy.Headers}
	c := &call{items: items, batch: make([]delivery.Message, len(items)), at: s.now}
	c.charges = l.chargeCaps(amountOf(items))
	var bytes int64
	for i, it := range items {
		bytes += it.Size()
		c.batch[i] = it.Message().ForSink(it.Attempts()+1, webhook)
		if received := when.Instant(it.Message().Received); !it.Indexed() && it.Attempts() == 0 && received > l.heldUpAt {
			s.cfg.Observer.Started(s.now.Sub(received))
		}
	}
	l.unready()
	slot := s.slots.Occupy(&l.seat, int64(len(items)), bytes)
	if l.root().seat.Follow(&l.seat); l.kin != nil {
		l.kin.place.Served()
	}
	if l.probesSink() {
		s.sink.outage.Probed(s.now)
	}
	c.retry = l.endpoint.Begin(s.now, l.sharedAccount())
	l.addCalls(1)
	l.shard.calls++
	l.markDirty()
	l.shard.io.Send(c.batch, func(out *errand.Outcome) {
		s.slots.Vacate(slot)
		for _, charge := range c.charges {
			charge.end()
		}
		if l.shard.calls--; l.shard.phase != closed {
			l.answered(c, out)
		} else {
			l.endLoan(c, out)
		}
	})
}
