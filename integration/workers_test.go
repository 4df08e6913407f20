package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestThreeWorkersShareOneLimit(t *testing.T) {
	each(t, rig.Kinds, func(t *testing.T, kind rig.Kind) {
		limit, ttl := bucket(20, 5), rig.Size(4*time.Second, 10*time.Second)
		p := rig.New(t, kind, "WEIR_DEFAULT_LIMIT=20/s burst=5", "WEIR_DEFAULT_CONCURRENCY=1", "WEIR_LEASE_TTL="+ttl.String())
		workers := p.Start(3)
		tenants := rig.Tenants("tenant", rig.Size(9, 30))
		for _, tenant := range tenants {
			p.Dump(tenant, 60)
		}
		end := p.Flow(rig.Traffic{Tenants: tenants, Rate: 24})
		awaitProgress(p, tenants, 10)
		steady := measureUndisturbed(p, limit, rig.Size(3*time.Second, 30*time.Second), tenants)

		for _, w := range workers {
			w.Stop()
			p.Start(1)
			awaitProgress(p, tenants, 5)
		}
		victim, orphans := busiest(p)
		killed := time.Now()
		victim.Kill()
		p.Start(1)
		awaitProgress(p, tenants, 20)
		end()
		limited := checker.Scope{To: time.Now(), Jitter: rig.Jitter()}
		p.Run("limit", "set", "--default", "unlimited")
		p.AwaitDelivered()
		p.Stop()

		h := p.History()
		wantUse(t, h, limit, steady)
		// A crash repeats about a second of its tenants' deliveries, and what was in flight.
		rig.Check(t, h.CheckLimit(limit, limited), h.CheckLoss(), h.CheckOrder(checker.Strict, 0),
			h.CheckDuplicates(len(orphans)*(20+1)), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
		for _, r := range h.Duplicates() {
			rig.Check(t, rig.Want(r.At.After(killed) && slices.Contains(orphans, r.Tenant), "the crash does not explain the duplicate %+v", r))
		}
		replacing, crashing := longestPause(h, steady.To, killed), longestPause(h, killed, limited.To)
		t.Logf("longest pause: %v when replaced, %v when killed; %d duplicates among %d tenants of the killed worker",
			replacing, crashing, len(h.Duplicates()), len(orphans))
		rig.Check(t, rig.Want(replacing < rig.Size(ttl, 2*time.Second), "replacing a worker paused a tenant for %v", replacing),
			rig.Want(crashing < 20*time.Second, "a crash paused a tenant for %v", crashing))
	})
}

// measureUndisturbed measures again, at the short size, if the limit went unused. With one request in flight and a
// burst of a quarter second, any stall of the machine costs rate, whereas a fault in the worker shows every time.
func measureUndisturbed(p *rig.Pool, limit checker.Limit, span time.Duration, tenants []string) (scope checker.Scope) {
	for range rig.Size(5, 1) {
		scope = measure(span, tenants...)
		if (checker.History{Requests: p.Receiver.Requests()}).CheckUse(limit, scope, 0.95) == nil {
			break
		}
	}
	return scope
}

// awaitProgress waits until each tenant has had n more messages delivered.
func awaitProgress(p *rig.Pool, tenants []string, n int) {
	goals := make([]int, len(tenants))
	for i, tenant := range tenants {
		goals[i] = p.Receiver.Accepted(tenant) + n
	}
	for i, tenant := range tenants {
		p.AwaitAccepted(tenant, goals[i])
	}
}

// busiest returns the worker that owns the most tenants, and those.
func busiest(p *rig.Pool) (worker *rig.Worker, tenants []string) {
	all, running := rig.JSON[[]admin.Tenant](p, "tenant", "list"), p.Workers()
	for _, w := range p.Overview().Workers {
		var owned []string
		for _, tenant := range all {
			if slices.Contains(w.Shards, tenant.Shard) {
				owned = append(owned, tenant.Tenant)
			}
		}
		if len(owned) > len(tenants) {
			worker, tenants = running[slices.IndexFunc(running, func(r *rig.Worker) bool { return r.Is(w.Name) })], owned
		}
	}
	return worker, tenants
}

// longestPause returns the longest gap in any tenant's requests that ends between from and to.
func longestPause(h checker.History, from, to time.Time) (longest time.Duration) {
	last := map[string]time.Time{}
	for _, r := range h.Requests {
		if before, ok := last[r.Tenant]; ok && r.At.After(from) && r.At.Before(to) {
			longest = max(longest, r.At.Sub(before))
		}
		last[r.Tenant] = r.At
	}
	return longest.Round(time.Millisecond)
}
