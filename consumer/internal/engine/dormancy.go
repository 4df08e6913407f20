package engine

import (
	"time"

	"github.com/weir/weir/consumer/internal/engine/dormant"
	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/saved"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/leaky"
)

// A daily quota remembers a tenant all day. If it has nothing waiting and its rows say all there is
// to know, it need not be in memory meanwhile: it is dormant, and is recalled when it is next needed.
// A tenant's lanes leave and come back together, so one that has a root in memory is all there.

const (
	// recallEvery spaces the queries, so that their rate does not follow the message rate.
	recallEvery   = 10 * time.Millisecond
	recallTenants = 4096
	// Once onceSeenTimes as many tenants as Config.ManyLanes have gone dormant, the log may be told
	// that they look like a mistake, and not again within onceSeenEvery.
	onceSeenTimes, onceSeenEvery = 4, time.Hour
)

// dormancy is what a shard knows of its dormant tenants.
type dormancy struct {
	// filter has those that this owner has let go, and once listed is set, all others.
	filter dormant.Filter
	listed bool
	// asked has the tenants that a record or an order waits for. Their lanes are not evicted, since
	// the answer would then be out of date.
	asked map[string]*recall
}

// recall is the question whether a tenant is dormant. If so, its lanes are back once it is answered.
type recall struct {
	shard    *shard
	tenant   string
	answered bool
	// forOrder says that no record will release it.
	forOrder bool
	// unreadable says that the last try found a row that cannot be decoded.
	unreadable bool
}

// recalls asks the store about many tenants at a time.
type recalls struct {
	waiting   leaky.Queue[*recall]
	busy      bool
	notBefore when.Instant
	// unreadable are asked for again at rereadAt, and hold up no others meanwhile.
	unreadable []*recall
	rereadAt   when.Instant
	onceSeen   onceSeen
}

// onceSeen counts since the last look at whether tenants ever have a second message.
type onceSeen struct {
	messages, left, recalled int
	warnedAt                 when.Instant
}

// amongMany reports whether the worker has too many lanes to keep the idle ones.
func (sh *shard) amongMany() bool { return len(sh.lanes)*len(sh.s.shards) > sh.s.cfg.ManyLanes }

// listDormant learns which tenants the last owner left dormant. Until then, any may be.
func (sh *shard) listDormant() {
	sh.io.ListDormant(func(found dormant.Filter) {
		sh.dormancy.filter.Merge(found)
		sh.dormancy.listed = true
	})
}

func (sh *shard) hasDormant() bool { return !sh.dormancy.listed || !sh.dormancy.filter.Empty(sh.s.now) }

// recall returns what has to be answered before the tenant's lanes are used or made, or nil.
// If it is new, the caller must release it.
func (sh *shard) recall(tenant string) (r *recall, isNew bool) {
	d := &sh.dormancy
	if sh.lanes[tenant] != nil || d.listed && !d.filter.MayHave(tenant, sh.s.now) {
		return nil, false
	}
	if r = d.asked[tenant]; r == nil {
		r, isNew = &recall{shard: sh, tenant: tenant}, true
		d.asked[tenant] = r
		sh.s.recalls.waiting.Push(r)
	}
	if r.answered {
		return nil, false
	}
	return r, isNew
}

func (r *recall) wanted() bool {
	return r.shard.phase == running && r.shard.dormancy.asked[r.tenant] == r
}

func (r *recall) release() {
	if r.wanted() {
		delete(r.shard.dormancy.asked, r.tenant)
	}
}

func (q *recalls) again(list []*recall) {
	for _, r := range list {
		q.waiting.Push(r)
	}
}

func (s *session) startRecalls() {
	q := &s.recalls
	if len(q.unreadable) > 0 && s.await(q.rereadAt) {
		q.again(q.unreadable)
		q.unreadable = nil
	}
	if q.busy || q.waiting.Len() == 0 || !s.leased || !s.await(q.notBefore) {
		return
	}
	batch := make([]*recall, 0, min(q.waiting.Len(), recallTenants))
	tenants := make([]string, 0, cap(batch))
	for q.waiting.Len() > 0 && len(batch) < recallTenants {
		if r := q.waiting.Pop(); r.wanted() {
			batch, tenants = append(batch, r), append(tenants, r.tenant)
		} else {
			r.answered = true // whoever waits for it asks again
		}
	}
	if len(batch) == 0 {
		s.alarm = s.now
		return
	}
	q.busy, q.notBefore = true, s.now.Add(recallEvery)
	s.io.Recall(tenants, func(found map[string]errand.Recalled, err error) {
		if q.busy = false; err != nil {
			q.notBefore = s.now.Add(errand.RetryAfter)
			q.again(batch)
			return
		}
		for _, r := range batch {
			one := found[r.tenant]
			if r.unreadable = one.Unreadable; r.unreadable {
				q.unreadable, q.rereadAt = append(q.unreadable, r), s.now.Add(errand.RetryAfter)
			} else {
				r.answer(one.Lanes)
			}
		}
		s.carryOutOrders()
		for _, r := range batch {
			if r.forOrder && r.answered {
				r.release()
			}
		}
	})
}

func (r *recall) answer(rows []saved.Tenant) {
	sh := r.shard
	if r.answered = true; len(rows) == 0 || !r.wanted() || sh.lanes[r.tenant] != nil {
		return
	}
	for i := range rows {
		sh.restore(&rows[i]).touch()
	}
	sh.s.recalls.onceSeen.recalled++
}

// evictable reports whether an empty lane's changes are all stored, and nobody is asking after its tenant.
func (l *lane) evictable() bool {
	return !l.listed.dirty && !l.row.stale && l.row.savedIn <= l.shard.saving.stored && l.shard.dormancy.asked[l.tenant] == nil
}

// mayLieDormant reports whether a row could stand in for an empty lane. None has the queue of shadow
// mode, and a wait that the endpoint has asked for must hear of a new URL.
func (l *lane) mayLieDormant() bool {
	return l.row.hasState && !l.account.Shadowed() && l.endpoint.NotBefore() <= l.s.now
}

// lieDormant evicts all lanes of a root's tenant, if each is idle and stored. A lane that is not
// has the root reviewed once it is.
func (l *lane) lieDormant() {
	s := l.s
	var until when.Instant
	for l := range l.withClasses {
		remembers := l.remembersUntil()
		switch {
		case l.queue.Count().Len() > 0:
			return
		case l.calls() > 0 || l.idleAt() > s.now || l.account.Prepaid() || !l.evictable():
			l.wakeBy(s.now.Add(commitEvery))
			return
		case remembers > s.now && !l.mayLieDormant():
			l.wakeBy(remembers)
			return
		case remembers > s.now && (l.row.keptUntil < remembers || l.row.keptUntil == when.Never):
			l.markStale() // its limits have changed since the row was written
			l.wakeBy(s.now.Add(commitEvery))
			return
		}
		until = max(until, remembers)
	}
	for l := range l.withClasses {
		l.evict()
	}
	l.shard.dormancy.filter.Add(l.tenant, until)
	s.noteDormant(l.tenant)
}

// noteDormant warns if nearly every message is the only one of its tenant.
func (s *session) noteDormant(tenant string) {
	o := &s.recalls.onceSeen
	if o.left++; o.left < onceSeenTimes*max(s.cfg.ManyLanes, 100) {
		return
	}
	if o.messages < o.left*3/2 && o.recalled < o.left/10 && s.now.Sub(o.warnedAt) > onceSeenEvery {
		o.warnedAt = s.now
		s.cfg.Log.Warn("nearly every message is of a new tenant, with a limit and a row of its own: check WEIR_TENANT_FROM, "+
			"and set WEIR_TENANT_RETENTION to prune idle rows",
			"new_tenants", o.left, "such_as", tenant)
	}
	*o = onceSeen{warnedAt: o.warnedAt}
}
