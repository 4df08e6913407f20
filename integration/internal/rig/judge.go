package rig

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// OneAtATime gives each tenant one request in flight. Its requests then arrive in the order that they started,
// however busy the machine is.
const OneAtATime = "WEIR_DEFAULT_CONCURRENCY=1"

// ClockError is how far a worker's reading of the database's clock may be from the receiver's.
const ClockError = 200 * time.Millisecond

// CheckLimit judges a limit in a way that no delay on the way to the receiver can fail. The limit binds when requests
// start. Those that arrive in a span had started in it, or were among the few in flight when it began.
func CheckLimit(h checker.History, limit checker.Limit, inFlight int64, scope checker.Scope) error {
	switch limit.Algorithm {
	case checker.TokenBucket:
		limit.Burst += inFlight
	case checker.LeakyBucket:
		limit.Algorithm, limit.Burst = checker.TokenBucket, 1+inFlight
	default:
		limit.Count += inFlight
	}
	scope.Jitter = ClockError
	return h.CheckLimit(limit, scope)
}

// CheckClean finds loss, duplicates, dead letters and any message that overtook another. It needs OneAtATime.
func CheckClean(h checker.History) []error {
	return []error{h.CheckLoss(), h.CheckDuplicates(0), h.CheckOrder(checker.Strict, 0), Want(len(h.Dead) == 0, "dead letters: %v", h.Dead)}
}

// Crash is a span whose deliveries to those tenants may not have been committed, so that each may come once more.
// Each tenant's first request after the span belongs to it too, since that one may have been on its way.
type Crash struct {
	Tenants  []string
	From, To time.Time
}

// CheckRepeats finds the duplicates that none of the crashes explains. It needs OneAtATime.
func CheckRepeats(h checker.History, crashes ...Crash) (errs []error) {
	type delivery struct{ at, afterRequest time.Time }
	delivered, lastRequest := map[checker.Ref]delivery{}, map[string]time.Time{}
	explained := 0
	for _, r := range h.Requests {
		ref := checker.Ref{Tenant: r.Tenant, ID: r.ID}
		before, repeated := delivered[ref]
		if r.Accepted {
			delivered[ref] = delivery{r.At, lastRequest[r.Tenant]}
		}
		lastRequest[r.Tenant] = r.At
		if !repeated {
			continue
		}
		if slices.ContainsFunc(crashes, func(c Crash) bool {
			return slices.Contains(c.Tenants, r.Tenant) && !before.at.Before(c.From) && before.afterRequest.Before(c.To)
		}) {
			explained++
		} else {
			errs = append(errs, fmt.Errorf("no crash explains that %v came at %v and again at %v", ref, before.at.UTC(), r.At.UTC()))
		}
	}
	return append(errs, h.CheckDuplicates(explained))
}

// AwaitCommitted waits until the pool has stored what it has delivered to the tenants. No crash can repeat a delivery
// from before the time that it returns. It needs OneAtATime.
func (p *Pool) AwaitCommitted(tenants []string) time.Time {
	p.t.Helper()
	now, accepted := time.Now(), map[string]int{}
	for _, tenant := range tenants {
		accepted[tenant] = p.Receiver.Accepted(tenant)
	}
	p.AwaitCounted(accepted)
	return now
}

// AwaitCounted waits until the pool has stored at least that many deliveries for each tenant.
func (p *Pool) AwaitCounted(deliveries map[string]int) {
	p.t.Helper()
	uncommitted := maps.Clone(deliveries)
	Await(p.t, "deliveries to be committed", func() error {
		for _, stored := range p.List(admin.TenantQuery{}) {
			if int(stored.Delivered) >= uncommitted[stored.Tenant] {
				delete(uncommitted, stored.Tenant)
			}
		}
		return Want(len(uncommitted) == 0, "these counts are not stored: %v", uncommitted)
	})
}

// LongestPause returns the longest time that a tenant went without a delivery, among those that end between from and to.
func LongestPause(requests []checker.Request, from, to time.Time) (longest time.Duration) {
	last := map[string]time.Time{}
	for _, r := range requests {
		if !r.Accepted {
			continue
		}
		if before, ok := last[r.Tenant]; ok && !r.At.Before(from) && r.At.Before(to) {
			longest = max(longest, r.At.Sub(before))
		}
		last[r.Tenant] = r.At
	}
	return longest.Round(time.Millisecond)
}
