package engine

import (
	"maps"
	"slices"

	"github.com/weir/weir/consumer/internal/engine/errand"
	"github.com/weir/weir/consumer/internal/engine/quota"
	"github.com/weir/weir/consumer/internal/engine/when"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
)

// rules is what the worker knows of operators' edits.
type rules struct {
	set     policy.Set
	version int64
	// expire is when the next temporary rule ends.
	expire when.Instant
	orders map[int64]*order
	// ordersStale asks for a poll although the version has not risen.
	polling, ordersStale bool
}

// poll reads what operators have changed, if the pool's version has risen.
func (s *session) poll(version int64) {
	s.carryOutOrders()
	r := &s.rules
	if r.polling || version <= r.version && !r.ordersStale {
		return
	}
	r.polling, r.ordersStale = true, false
	s.io.Poll(r.version, func(edits errand.Edits, err error) {
		if r.polling = false; err != nil {
			r.ordersStale = true
			return
		}
		if r.version = edits.Version; len(edits.Rules) > 0 {
			s.setRules(edits.Rules, edits.Version)
		}
		s.setOrders(edits.Orders)
		s.extendTerm()
		s.io.LookForReplays()
	})
}

// setRules applies changed rules, and the expiry of others, to the lanes that they reach.
func (s *session) setRules(changes []policy.Rule, version int64) {
	r := &s.rules
	var reach policy.Reach
	if r.expire <= s.now {
		reach = r.set.Expired(r.expire.Time(), s.now.Time())
	}
	for i := range changes {
		reach.Add(changes[i].Key)
	}
	r.set.Apply(changes)
	r.version, r.expire = version, when.Never
	if next := r.set.NextExpiry(s.now.Time()); !next.IsZero() {
		r.expire = when.Of(next)
	}
	s.setCaps()
	tenants, named := reach.Named()
	if !named {
		for _, sh := range s.shards {
			for name, l := range sh.lanes {
				if tenant, _ := message.SplitLane(name); reach.Has(tenant) {
					l.setPolicy()
				}
			}
		}
		return
	}
	for tenant := range tenants {
		if sh := s.shard(message.ShardOf(tenant, s.cfg.Pool.Shards)); sh != nil {
			for l := range sh.lanesOf(tenant, "") {
				l.setPolicy()
			}
		}
	}
}

// setPolicy looks up the lane's policy. Limits are read at send time, so it reaches the backlog at once.
func (l *lane) setPolicy() {
	now := l.s.now.Time()
	old, p := l.policy, l.s.rules.set.Resolve(l.tenant, now)
	adaptive := p.Adaptive
	if l.class != "" {
		p = l.s.rules.set.ResolveClass(l.tenant, l.class, now)
		adaptive = p.Adaptive && !adaptive // or it would be slowed twice
	}
	l.policy = p
	l.findCaps()
	changed, err := l.account.SetTerms(now, quota.Terms{Limits: p.Limits, Covered: p.Covered, Adaptive: adaptive, Shadow: p.Shadow})
	if err != nil {
		l.s.cfg.Log.Error("ignored an invalid limit", "tenant", l.tenant, "error", err)
	}
	if changed && (old != nil || l.row.hasState) {
		l.markStale()
	}
	if old == nil {
		return
	}
	if changed || l.queue.Count().Len() > 0 {
		l.touch()
	}
	if p.URL != old.URL || !slices.Equal(p.Secrets, old.Secrets) || !maps.Equal(p.Headers, old.Headers) {
		l.wake()
	} else if old.Paused && !p.Paused && l.endpoint.Pardon() {
		l.markStale() // or its next refusal would pause it again
	}
	if p.MaxBacklog != old.MaxBacklog {
		l.cutBacklog()
	}
}

// cutBacklog has the oldest messages overflow, as many as the backlog is above a new maximum.
func (l *lane) cutBacklog() {
	backlog := l.queue.Count().Backlog()
	if l.excess = 0; l.policy.MaxBacklog > 0 && !l.account.Shadowed() {
		l.excess = max(l.boundedBacklog()-l.policy.MaxBacklog, 0)
	}
	if backlog > 0 {
		l.markStale()
	}
}
