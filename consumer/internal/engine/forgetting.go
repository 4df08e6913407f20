package engine

import (
	"github.com/weir/weir/consumer/internal/engine/lease"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/retry"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
)

// A forgotten tenant's rows can be deleted only once its owner will not write them again. So an
// order to forget starts as a purge, and is answered when the tenant has no lane and is in no page
// of the journal.

// answerForgets must come before a commit's rows are chosen.
func (sh *shard) answerForgets() {
	for _, o := range sh.s.rules.orders {
		if o.shard != sh || o.Kind != store.Forget || o.answered {
			continue
		}
		if o.answer.Count = o.clearLanes(); o.answer.Count == 0 {
			sh.journal.Compact()
		}
		if o.answer.Count == 0 || sh.s.now >= o.answerBy || sh.phase != running {
			o.reply()
		}
	}
}

// clearLanes clears each of the tenant's lanes once it is empty, and counts those that are left.
func (o *order) clearLanes() (left int64) {
	sh := o.shard
	for name := range sh.journal.All {
		if tenant, _ := message.SplitLane(name); tenant == o.Tenant {
			sh.lane(name) // to settle it
		}
	}
	if o.cleared == nil {
		o.cleared = make(map[*lane]bool)
	}
	for l := range sh.lanesOf(o.Tenant, "") {
		if left++; !o.cleared[l] && l.queue.Count().Len() == 0 && l.calls() == 0 && (l.kin == nil || l.kin.calls == 0) {
			o.cleared[l] = true
			l.clear()
		}
	}
	return left
}

// clear makes an empty lane the same as a new one, so that it is evicted once its row is written.
func (l *lane) clear() {
	l.account, l.endpoint = quota.NewAccount(lease.Gap(l.s.cfg.Info.TTL)), retry.New(retry.Saved{}, retry.Failure{})
	l.setPolicy()
	l.activeAt, l.row.hasState = l.s.now.Add(-idleAfter), true
	l.markDirty()
	l.touch()
}
