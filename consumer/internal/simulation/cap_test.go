package simulation

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
)

// evenedOut is when the shares of a cap are steady. Its first burst goes to whoever asks first, and the others then catch up.
const evenedOut = 12 * time.Second

func (p *pool) setCap(limit string) {
	p.t.Helper()
	p.setRule(policy.Cap, "", policy.Settings{Limit: limits(p.t, limit)})
}

func together(scope checker.Scope) checker.Scope {
	scope.Together = true
	return scope
}

// These are the rows of the table in docs/caps.md.
func TestPromiseEachKindOfCapIsUsedAndKept(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		limit   checker.Limit
		percent float64
	}{
		{bucket(300, 300), 99.5},
		{bucket(300, 150), 99.5},
		{perSecond(300, checker.FixedWindow), 99.5},
		{perSecond(300, checker.SlidingLog), 97},
		{perSecond(300, checker.SlidingWindow), 97},
	} {
		t.Run(spell(c.limit), func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.setCap(spell(c.limit))
				p.work(3)
				p.dump(2800, p.apart("t", 3)...)
				time.Sleep(2700 * time.Millisecond)
				wantAtLeast(p, "the cap's use in percent", p.use(c.limit, together(observe(24*time.Second))), c.percent)
				p.wantKept(c.limit, checker.Scope{Together: true})
			})
		})
	}
}

// weighted gives the tenants the weights 1, 2 and so on, and backlogs in proportion.
func (p *pool) weighted(n int, tenants ...string) {
	for i, tenant := range tenants {
		p.setRule(policy.Tenant, tenant, policy.Settings{Weight: new(i + 1)})
	}
	for range n {
		for i, tenant := range tenants {
			p.send(tenant, i+1)
		}
	}
}

// wantShares expects each tenant of the scope to be within 1% of its part of what they got together.
func (p *pool) wantShares(limit checker.Limit, scope checker.Scope, parts ...float64) {
	p.t.Helper()
	whole := p.use(limit, together(scope))
	for i, tenant := range scope.Tenants {
		own := checker.Scope{Tenants: []string{tenant}, From: scope.From, To: scope.To}
		wantBetween(p, fmt.Sprintf("the percentage that %s got of its share", tenant), 100*p.use(limit, own)/(whole*parts[i]), 99, 101)
	}
}

func TestPromiseACapIsDividedByWeightAcrossACrash(t *testing.T) {
	t.Parallel()
	limit := bucket(300, 300)
	story(t, "unlimited", func(p *pool) {
		p.setCap(spell(limit))
		p.work(3)
		busy, quiet := p.apart("busy", 3), p.apart("quiet", 3)
		p.weighted(5200, busy...)
		time.Sleep(evenedOut)
		wantSteady := func() {
			end := p.trickle(1430*time.Millisecond, quiet...)
			scope := observe(20*time.Second, busy...)
			end()
			p.wantShares(limit, scope, 1./6, 2./6, 3./6)
			scope.Tenants = nil
			wantAtLeast(p, "the cap's use in percent", p.use(limit, together(scope)), 99.5)
			scope.Tenants = quiet
			wantAtMost(p, "the longest wait of a quiet tenant", p.longestWait(scope), noWait)
		}
		wantSteady()
		want(p, "waiting on", p.tenant(busy[0]).Status.WaitingOn, store.WaitingOnCap)
		p.owner(busy[2]).crash()
		wantAtLeast(p, "the cap's use across the crash", p.use(limit, together(observe(14*time.Second))), 99.5)
		wantSteady()
		p.wantKept(limit, checker.Scope{Together: true})
	})
}

func TestPromiseWhatOneTenantLeavesOfACapTheOthersUse(t *testing.T) {
	t.Parallel()
	limit := bucket(300, 300)
	for _, workers := range []int{1, 3} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.setCap(spell(limit))
				p.work(workers)
				tenants := names("t", 3)
				if workers > 1 {
					tenants = p.apart("t", 3)
				}
				p.weighted(3200, tenants[:2]...)
				p.setRule(policy.Tenant, tenants[2], policy.Settings{Limit: limits(t, "30/s"), Weight: new(3)})
				p.send(tenants[2], 1100)
				time.Sleep(evenedOut)
				scope := observe(20 * time.Second)
				wantAtLeast(p, "the cap's use in percent", p.use(limit, together(scope)), 99.5)
				scope.Tenants = tenants[:2]
				p.wantShares(limit, scope, 1./3, 2./3)
				scope.Tenants = tenants[2:]
				p.wantUsed(bucket(30, 30), scope)
			})
		})
	}
}

func TestPromiseTenantsDivideACapByWhatItCounts(t *testing.T) {
	t.Parallel()
	for _, limit := range []checker.Limit{bucket(600, 600), {Count: 200, Period: time.Second, Burst: 200, Messages: true}} {
		t.Run(spell(limit), func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.setCap(spell(limit))
				p.work(2)
				tenants := p.apart("t", 2)
				for range 5200 {
					p.publish(sent{tenant: tenants[0], cost: 2}, 0)
					p.publish(sent{tenant: tenants[1], cost: 5}, 0)
				}
				time.Sleep(evenedOut)
				scope := observe(20*time.Second, tenants...)
				p.wantShares(limit, scope, 0.5, 0.5)
				p.wantUsed(limit, together(scope))
			})
		})
	}
}

// This is the contract at the top of docs/policies.md. All start at once, so that together they meet the cap.
func TestPromiseAContractOfSeveralLimitsIsUsedInFull(t *testing.T) {
	t.Parallel()
	story(t, "500/min log requests + 90000/min log + 10000/day fixed requests", func(p *pool) {
		limit := checker.Limit{Algorithm: checker.SlidingLog, Count: 2000, Period: time.Second, Messages: true}
		p.setCap(spell(limit))
		p.setLimit("gold", "2000/min log requests + 360000/min + 100000/day fixed requests")
		p.work(3)
		costs, due := map[string]int64{"gold": 10}, map[string]int{"gold": 4000}
		for _, tenant := range p.apart("chatty", 3) {
			costs[tenant], due[tenant] = 10, 1000
		}
		for _, tenant := range p.apart("wordy", 3) {
			costs[tenant], due[tenant] = 300, 600
		}
		for tenant, n := range due {
			p.pause(tenant, true)
			time.Sleep(time.Second)
			for range n + 50 {
				p.publish(sent{tenant: tenant, cost: costs[tenant]}, 0)
			}
		}
		for tenant := range due {
			p.pause(tenant, false)
		}
		time.Sleep(2 * time.Minute)
		for tenant, n := range due {
			p.wantDelivered(tenant, n, n)
		}
		p.wantKept(limit, checker.Scope{Together: true})
		wantAtLeast(p, "requests in the busiest second", p.busiestSecond(), 1900)
	})
}

// farStore takes the round trips that the Postgres store does: one for a commit or a page of the
// index, and two for the ledger, whose lock is held for one.
type farStore struct {
	store.Worker
	trip time.Duration
	lock chan struct{}
}

func (s farStore) Commit(ctx context.Context, c *store.Commit) (store.View, error) {
	time.Sleep(s.trip / 2)
	defer time.Sleep(s.trip / 2)
	return s.Worker.Commit(ctx, c)
}

func (s farStore) UpdateCap(ctx context.Context, w store.WorkerID, update func([]byte, []store.WorkerID) []byte) error {
	time.Sleep(s.trip / 2)
	s.lock <- struct{}{}
	time.Sleep(s.trip / 2)
	err := s.Worker.UpdateCap(ctx, w, update)
	time.Sleep(s.trip / 2)
	<-s.lock
	time.Sleep(s.trip / 2)
	return err
}

func TestPromiseACapIsUsedWithPostgresFarAway(t *testing.T) {
	t.Parallel()
	limit := bucket(200, 200)
	for _, workers := range []int{1, 3} {
		for _, trip := range []time.Duration{25 * time.Millisecond, 50 * time.Millisecond, 100 * time.Millisecond} {
			t.Run(fmt.Sprint(workers, " workers ", trip), func(t *testing.T) {
				story(t, "unlimited", func(p *pool) {
					lock := make(chan struct{}, 1)
					p.rewire = func(_ *worker, cfg *engine.Config) { cfg.Store = farStore{cfg.Store, trip, lock} }
					p.setCap(spell(limit))
					p.work(workers)
					time.Sleep(3 * time.Second)
					p.dump(6000/workers, p.apart("t", workers)...)
					time.Sleep(5 * time.Second)
					wantAtLeast(p, "the cap's use in percent", p.use(limit, together(observe(20*time.Second))), 97)
					p.wantKept(limit, checker.Scope{Together: true})
				})
			})
		}
	}
}

func TestPromiseACapOfRequestsAndTokensIsUsedUnderMixedCosts(t *testing.T) {
	t.Parallel()
	requests := checker.Limit{Count: 50, Period: time.Minute, Burst: 1, Messages: true}
	tokens := checker.Limit{Count: 240_000, Period: time.Minute, Burst: 4000}
	for name, c := range map[string]struct {
		binds checker.Limit
		costs []int64
	}{
		"requests": {requests, []int64{200, 4500, 900, 3000, 4800, 50, 2000}},
		"tokens":   {tokens, []int64{5000, 12000, 6500, 20000, 8000}},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.setCap("50/min requests + 240000/min")
				p.work(3)
				for i, tenant := range p.apart("t", 3) {
					for n := range 250 {
						p.publish(sent{tenant: tenant, cost: c.costs[(i+n)%len(c.costs)]}, 0)
					}
				}
				time.Sleep(5 * time.Second)
				wantAtLeast(p, "the cap's use in percent", p.use(c.binds, together(observe(4*time.Minute))), 97)
				p.wantKept(requests, checker.Scope{Together: true})
				p.wantKept(tokens, checker.Scope{Together: true})
			})
		})
	}
}
