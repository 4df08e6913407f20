package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/pace"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// maxRivals is how many of the tenants that wait on the shared cap an ETA allows for.
const maxRivals = 1000

// rival is a tenant that takes its share of the cap until its backlog is gone.
type rival struct {
	tenant                 string
	messages, cost, weight float64
	// rate is the most messages a second that its own limit allows, if it has one.
	rate *float64
}

// rivalsOf reads the tenants that wait on the shared cap, if one of rows does.
func (s *Service) rivalsOf(ctx context.Context, rows []store.Tenant) ([]store.Tenant, error) {
	if !slices.ContainsFunc(rows, func(t store.Tenant) bool { return t.Status.WaitingOn == store.WaitingOnCap }) {
		return nil, nil
	}
	rivals, _, err := s.store.Tenants(ctx, store.TenantQuery{
		WaitingOn: []store.WaitingOn{store.WaitingOnCap}, Sort: store.ByBacklog, Page: store.Page{Limit: maxRivals},
	})
	if err != nil {
		return nil, fmt.Errorf("list tenants: %w", err)
	}
	return rivals, nil
}

func newOutlook(rules *policy.Set, now time.Time, rivals []store.Tenant) outlook {
	return outlook{rules: rules, now: now, rivals: mapped(rivals, func(t store.Tenant) rival {
		p := rules.Resolve(t.Tenant, now)
		return rival{t.Tenant, float64(t.Status.Backlog + t.Status.Held), float64(t.Status.Cost), float64(p.Weight), allowedRate(p.Limits, t.Counters)}
	})}
}

// throughCaps returns the least seconds in which the caps that cover a class let the messages of own pass.
func (o outlook) throughCaps(t Tenant, class string, own forecast, p *policy.Policy) (wait float64) {
	for _, c := range o.rules.Caps(o.now) {
		if c.Covers(class) && len(c.Limits) > 0 && !p.Shadow {
			wait = max(wait, o.throughCap(c, t, own, p))
		}
	}
	return wait
}

// throughCap also allows for what the tenant's rivals get by their weights meanwhile.
func (o outlook) throughCap(c policy.SharedCap, t Tenant, own forecast, p *policy.Policy) float64 {
	limits := c.Limits
	f := forecast{from: o.now, messages: own.messages, cost: own.cost, spellAt: func(at time.Time) spell {
		temporary, _ := current(o.rules, policy.Key{Kind: policy.Cap, Class: c.Class, Temporary: true}, at)
		s := spell{until: temporary.ExpiresAt}
		for _, then := range o.rules.Caps(at) {
			if then.Class == c.Class {
				s.limits = then.Limits
			}
		}
		return s
	}}
	wait := func() float64 {
		last, _ := f.lastStart()
		return seconds(last.Sub(o.now))
	}
	// Among several caps, a row does not say which it waits on. Nor is a rival's share known by class.
	if t.WaitingOn != store.WaitingOnCap || len(o.rules.Caps(o.now)) > 1 || c.Concurrency > 0 || o.family != nil {
		return wait()
	}
	if limiter, err := throttle.New(limits); err == nil && len(limits) == 1 && isBucket(limits[0]) {
		limiter.Charge(o.now, 0, limiter.Remaining(o.now, 0)) // or nobody would wait on it
		f.limiter, _ = limiter.MarshalBinary()
	}
	// A rival's own limit may keep it from its share, so each round shortens the wait of the last.
	shared := maxTemporary.Seconds()
	for range 4 {
		messages, cost := float64(own.messages), float64(own.cost)
		for _, r := range o.rivals {
			share := min(float64(own.cost)*r.weight/float64(p.Weight)/max(r.cost, 1), 1)
			if r.rate != nil {
				share = min(share, *r.rate*shared/r.messages)
			}
			if r.tenant != t.Tenant {
				messages, cost = messages+share*r.messages, cost+share*r.cost
			}
		}
		f.messages, f.cost = int64(min(messages, 1e15)), int64(min(cost, 1e15))
		shared = wait()
	}
	return shared
}

// throughTenant returns the least seconds in which its tenant's limits let a class's messages pass,
// after those of the classes that go before it and that nothing of their own holds.
func (o outlook) throughTenant(row store.Tenant, own forecast, p *policy.Policy) float64 {
	if row.Class == "" {
		return 0
	}
	f := forecast{limiter: o.tenantLimiter, from: o.now, messages: own.messages, cost: own.cost, spellAt: func(at time.Time) spell {
		s := o.spellOf(row.Tenant, "", at)
		s.hours = nil // a class may have its own
		return s
	}}
	for _, other := range o.family {
		theirs, st := o.rules.ResolveClass(row.Tenant, other.Class, o.now), other.Status
		free := st.WaitingOn == store.WaitingOnLimit && len(theirs.Limits) == 0 && theirs.Hours == nil && theirs.TTL+theirs.MaxAge == 0
		if n := st.Backlog + st.Held; other.Class != row.Class && free && n > 0 && theirs.Priority >= p.Priority {
			if theirs.Priority == p.Priority {
				n = min(n, own.messages)
			}
			f.messages, f.cost = f.messages+n, min(f.cost, 1e15)+min(pace.MulDivDown(st.Cost, n, st.Backlog+st.Held), 1e15)
		}
	}
	last, _ := f.lastStart()
	return seconds(last.Sub(o.now))
}
