package engine

import (
	"context"
	"fmt"
	"slices"

	"github.com/weir/weir/consumer/internal/quota"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// poll reads what operators have changed, if the pool's version has risen.
func (s *session) poll(version int64) {
	s.carryOutOrders()
	if s.polling || version <= s.rulesVersion && !s.ordersStale {
		return
	}
	s.polling, s.ordersStale = true, false
	after := s.rulesVersion
	s.spawn(s.ctx, func(ctx context.Context) func() {
		rules, version, err := s.Store.Rules(ctx, after)
		var orders []store.Order
		if err == nil {
			orders, err = s.Store.Orders(ctx)
		}
		if err != nil {
			err = fmt.Errorf("read policies and orders: %w", err)
		}
		s.report(ctx, "policies", err)
		return func() {
			if s.polling = false; err != nil {
				s.ordersStale = true
				return
			}
			if s.rulesVersion = version; len(rules) > 0 {
				s.setRules(rules, version)
			}
			s.setOrders(orders)
			select {
			case s.lead.replay <- struct{}{}:
			default:
			}
		}
	})
}

// setRules applies changed rules, and the expiry of others, to every lane.
func (s *session) setRules(changes []policy.Rule, version int64) {
	s.rules.Apply(changes)
	s.rulesVersion, s.rulesExpire = version, never
	if next := s.rules.NextExpiry(s.now.time()); !next.IsZero() {
		s.rulesExpire = instantOf(next)
	}
	if err := s.sharedCap.set(s.rules.Cap(s.now.time())); err != nil {
		s.Log.Error("ignored an invalid shared cap", "error", err)
	}
	for _, sh := range s.shards {
		for _, l := range sh.lanes {
			l.setPolicy()
		}
	}
}

// setPolicy looks up the lane's policy. Limits are read at send time, so it reaches the backlog at once.
func (l *lane) setPolicy() {
	now := l.s.now.time()
	old, p := l.policy, l.s.rules.Resolve(l.tenant, now)
	l.s.slots.unready(l)
	l.policy = p
	if old != nil && l.count.total().count > 0 {
		l.s.touch(l)
	}
	changed := old == nil || !slices.Equal(old.Limits, p.Limits)
	if changed {
		if err := l.meter.SetLimits(now, p.Limits); err != nil {
			l.s.Log.Error("ignored an invalid limit", "tenant", l.tenant, "error", err)
		}
	}
	if !p.Adaptive {
		l.pacer = nil
	} else if l.pacer == nil {
		l.pacer = new(quota.Pacer)
	}
	if !p.Shadow {
		l.shadow = nil
	} else if l.shadow == nil || changed {
		l.shadow, _ = quota.NewShadow(p.Limits) // an invalid limit was logged above
	}
	if old == nil {
		return
	}
	if changed {
		l.markStale()
		l.s.touch(l)
	}
	if p.MaxBacklog != old.MaxBacklog {
		l.cutBacklog()
	}
}

// cutBacklog has the oldest messages overflow, as many as the backlog is above a new maximum.
func (l *lane) cutBacklog() {
	backlog := l.count.backlog().count
	if l.excess = 0; l.policy.MaxBacklog > 0 && l.shadow == nil {
		l.excess = max(backlog-l.policy.MaxBacklog, 0)
	}
	if backlog > 0 {
		l.markStale()
	}
}
