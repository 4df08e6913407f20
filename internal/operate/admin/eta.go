package admin

import (
	"slices"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

// Bound says how far an ETA can be trusted.
type Bound string

// The bounds of an ETA.
const (
	Exact   Bound = "exact" // within a tenth, unless the rules are edited or the sink changes its pace
	AtLeast Bound = "at-least"
)

// slowestCall is how long a call is feared to take, until the sink has shown its pace.
const slowestCall = 30 * time.Second

// outlook is what ETAs are worked out from. That is done when they are read, so that a new limit
// shows at once and a slow lane's figure does not go stale between commits.
type outlook struct {
	rules *policy.Set
	now   time.Time
	// rivals wait on the shared cap.
	rivals []rival
	// family, for the ETA of a class, holds the rows of all the tenant's classes; tenantLimiter, what they have spent together.
	family        []store.Tenant
	tenantLimiter []byte
}

// eta returns the seconds until the last waiting message can start, or nil. It makes one forecast
// from what is certain, and one from no more than the sink has been seen to do. If those differ by
// over a tenth, it gives the first as a lower bound.
func (o outlook) eta(t Tenant, row store.Tenant, p *policy.Policy) (*float64, Bound) {
	switch messages := t.Backlog + t.Held; {
	case !p.Paused && t.WaitingOn == store.WaitingOnNothing && messages <= int64(p.Concurrency): // any are in flight
		return new(0.0), Exact
	case messages == 0, row.Class == "" && !hasLimit(p), t.WaitingOn == WaitingOnOwner, t.WaitingOn == store.WaitingOnURL:
		return nil, ""
	case t.WaitingOn == store.WaitingOnSink && t.Rate == 0 && row.Status.NotBefore.Sub(o.now) < slowestCall:
		return nil, "" // nothing moves, and nothing says when it will
	}
	least, likely, most := o.forecasts(t, row, p)
	shared := max(o.throughCaps(t, row.Class, least, p), o.throughTenant(row, least, p))
	wait := func(f forecast) (float64, bool) {
		last, ends := f.lastStart()
		return max(seconds(last.Sub(o.now)), shared), ends
	}
	low, ends := wait(least)
	if !ends || outlives(p, t.OldestSeconds+low) {
		return nil, ""
	}
	middle, _ := wait(likely)
	high, ends := wait(most)
	if byOwner, known := o.byOwner(t, row); known && row.Class != "" {
		high = max(high, byOwner) // it alone knows whom the class shares its tenant's limit with
	}
	if byOwner, known := o.byOwner(t, row); known && byOwner < middle-1 && byOwner > middle-slowestCall.Seconds() {
		low, middle, high = min(low, byOwner), byOwner, high-(middle-byOwner) // it alone knows how many are in flight
	}
	if ends && high-low <= max(low/10, 1.5) && t.WaitingOn != store.WaitingOnSink && (t.WaitingOn != store.WaitingOnCap || t.Rate > 0) {
		if t.WaitingOn == store.WaitingOnCap { // others may take from it without waiting on it
			middle = max(middle, (middle+high)/2)
		}
		return &middle, Exact
	}
	if least.perCall > 0 {
		least.perCall *= 1.2 // a lower bound must hold although the pace is measured from few calls
		low, _ = wait(least)
	}
	if low < 1 {
		return nil, ""
	}
	return &low, AtLeast
}

// byOwner returns the owner's own ETA, which is good under a lasting limit only.
func (o outlook) byOwner(t Tenant, row store.Tenant) (wait float64, known bool) {
	at := row.Status.DrainAt
	return seconds(at.Sub(o.now)), !at.IsZero() && t.WaitingOn == store.WaitingOnLimit && o.rules.ChangesAt(row.Tenant, row.Class, o.now).IsZero()
}

func (o outlook) forecasts(t Tenant, row store.Tenant, p *policy.Policy) (least, likely, most forecast) {
	status, calls := row.Status, int64(p.Concurrency)
	likely = forecast{
		limiter: row.Limiter, spellAt: func(at time.Time) spell { return o.spellOf(row.Tenant, row.Class, at) },
		from: latest(o.now, status.NotBefore), messages: status.Backlog + status.Held, cost: status.Cost, burst: calls,
	}
	least, most = likely, likely
	// Those in flight have started, and the row does not say how many they are.
	started := min(status.Held, calls)
	if t.WaitingOn == store.WaitingOnConcurrency {
		started = calls
	}
	least.messages = max(likely.messages-started, 1)
	least.cost = likely.costOf(least.messages)

	most.perCall = status.Rate / float64(calls)
	switch t.WaitingOn {
	case store.WaitingOnConcurrency:
		// The row is written as each call ends. If none has for long, the pace is no longer known.
		if (o.now.Sub(row.UpdatedAt)-store.RateLifetime).Seconds()*status.Rate > float64(calls) {
			most.perCall = 0
		}
		least.perCall, likely.perCall, most.burst = most.perCall, most.perCall, 1
		if t.OldestSeconds*status.Rate < float64(max(5*calls, 32)) { // the first calls to end are the short ones
			most.perCall /= 2
		}
	case store.WaitingOnSlots, store.WaitingOnCap:
		most.burst = 1
	case store.WaitingOnLimit, store.WaitingOnHours, store.WaitingOnPause:
		if t.Throttle == 1 {
			most.perCall = max(most.perCall*o.headroom(row, p), 1/slowestCall.Seconds())
		}
	}
	if most.perCall == 0 {
		most.perCall, most.burst = 1/time.Hour.Seconds(), 1
	}
	return least, likely, most
}

// headroom is what the sink can be trusted with, as a multiple of its last rate. One that keeps up
// with a bucket has room to spare. A window's burst may have gone faster than the sink can keep up.
func (o outlook) headroom(row store.Tenant, p *policy.Policy) float64 {
	limits := slices.Concat(p.Limits, o.rules.Resolve(row.Tenant, o.now).Limits) // a class also has its tenant's
	buckets := slices.DeleteFunc(limits, func(l throttle.Limit) bool { return !isBucket(l) })
	if allowed := allowedRate(buckets, row.Counters); allowed != nil && *allowed <= 1.5*row.Status.Rate {
		return 1.5
	}
	return 0.5
}

func (o outlook) spellOf(tenant, class string, at time.Time) spell {
	p := o.rules.Resolve(tenant, at)
	if class != "" {
		p = o.rules.ResolveClass(tenant, class, at)
	}
	s := spell{hours: p.Hours, paused: p.Paused, calls: p.Concurrency, until: o.rules.ChangesAt(tenant, class, at)}
	if !p.Shadow {
		s.limits, s.covered = p.Limits, p.Covered
	}
	return s
}

// outlives reports whether messages that have waited so long would overflow, and so never start.
func outlives(p *policy.Policy, waited float64) bool {
	return !p.Shadow && (p.TTL > 0 && waited > p.TTL.Seconds() || p.MaxAge > 0 && waited > p.MaxAge.Seconds())
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
