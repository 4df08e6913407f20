package simulation

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testkit/checker"
)

func sixteenShards(s *setup) { s.broker.Shards = 16 }

func TestPromiseThirtyTenantsOnThreeWorkersUseTheirLimits(t *testing.T) {
	t.Parallel()
	limit := bucket(20, 5)
	onBoth(t, spell(limit), func(p *pool) {
		p.setRule(policy.Pattern, "t*", policy.Settings{Concurrency: new(1)})
		p.answerIn(30 * time.Millisecond)
		p.work(3)
		p.dump(340, names("t", 30)...)
		time.Sleep(time.Second)
		p.wantUsed(limit, observe(15*time.Second))
		time.Sleep(2 * time.Second)
		p.wantKept(limit, checker.Scope{})
		p.wantEachOnceInOrder()
	}, sixteenShards)
}

func (p *pool) wantEachOnceInOrder() {
	p.t.Helper()
	h := p.seen()
	p.check("loss", h.CheckLoss())
	p.check("duplicates", h.CheckDuplicates(0))
	p.check("order", h.CheckOrder(checker.FirstAttempts, time.Nanosecond))
	want(p, "dead letters", len(h.Dead), 0)
}

// The first limit of each case binds. The checker knows that a sliding window is due one less than its count.
func TestPromiseEachAlgorithmIsUsedAndKept(t *testing.T) {
	t.Parallel()
	daily := checker.Limit{Algorithm: checker.FixedWindow, Count: 1_000_000, Period: 24 * time.Hour}
	for _, c := range []struct {
		limits []checker.Limit
		cost   int64
		span   time.Duration
	}{
		{[]checker.Limit{bucket(20, 40)}, 1, time.Minute},
		{[]checker.Limit{perSecond(20, checker.LeakyBucket)}, 1, time.Minute},
		{[]checker.Limit{perSecond(20, checker.FixedWindow)}, 1, time.Minute},
		{[]checker.Limit{perSecond(20, checker.SlidingLog)}, 1, time.Minute},
		{[]checker.Limit{perSecond(20, checker.SlidingWindow)}, 1, time.Minute},
		{[]checker.Limit{bucket(2000, 100)}, 1, 3 * time.Second},
		{[]checker.Limit{perSecond(2000, checker.LeakyBucket)}, 1, 3 * time.Second},
		{[]checker.Limit{perSecond(2000, checker.FixedWindow)}, 1, 3 * time.Second},
		{[]checker.Limit{perSecond(2000, checker.SlidingLog)}, 1, 3 * time.Second},
		{[]checker.Limit{perSecond(2000, checker.SlidingWindow)}, 1, 3 * time.Second},
		{[]checker.Limit{bucket(1000, 1000)}, 30, time.Minute},
		// These recover too slowly to survive a crash unaided, so they are spent only as it is stored.
		{[]checker.Limit{{Algorithm: checker.FixedWindow, Count: 600, Period: 30 * time.Second}}, 1, time.Minute},
		{[]checker.Limit{{Algorithm: checker.SlidingLog, Count: 500, Period: time.Minute}}, 1, 2 * time.Minute},
		{[]checker.Limit{bucket(500, 25), daily}, 1, 5 * time.Second},
	} {
		t.Run(spell(c.limits...), func(t *testing.T) {
			story(t, spell(c.limits...), func(p *pool) {
				limit := c.limits[0]
				p.answerIn(4 * time.Millisecond)
				p.work(2)
				for range limit.Count * int64(c.span/limit.Period+4) / c.cost {
					p.publish(sent{tenant: "acme", cost: c.cost}, 0)
				}
				time.Sleep(limit.Period * 17 / 10)
				p.wantUsed(limit, observe(c.span))
				for _, limit := range c.limits {
					p.wantKept(limit, checker.Scope{})
				}
			})
		})
	}
}

func TestTheStricterOfTwoLimitsHolds(t *testing.T) {
	t.Parallel()
	story(t, "20/s + 500/h log", func(p *pool) {
		p.work(1)
		p.send("acme", 600)
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 500, 500)
		p.wantKept(bucket(20, 20), checker.Scope{})
	})
}

// Each change comes at another point between two commits, whose answers tell a worker of it.
func TestPromiseANewLimitReachesTheBacklogInASecondWithNoFreshBurst(t *testing.T) {
	t.Parallel()
	slow, fast := bucket(10, 10), bucket(150, 150)
	onBoth(t, spell(slow), func(p *pool) {
		p.work(3)
		p.send("acme", 4000)
		time.Sleep(2 * time.Second)
		for range 4 {
			raised := time.Now()
			p.setLimit("acme", spell(fast))
			time.Sleep(time.Second)
			p.wantUsed(fast, observe(3060*time.Millisecond))
			// The old bucket was empty, so the new one has to earn all that it sends.
			p.wantKept(bucket(150, 2), checker.Scope{From: raised})
			p.setLimit("acme", spell(slow))
			time.Sleep(time.Second)
			lowered := observe(10 * time.Second)
			p.wantUsed(slow, lowered)
			p.wantKept(bucket(10, 2), lowered)
		}
	})
}

// Each change turns the backlog on or off.
func TestPromiseEveryKindOfRuleReachesTheBacklogInASecond(t *testing.T) {
	t.Parallel()
	const tenant, off = "acme:sms", "1/week"
	on := bucket(50, 50)
	story(t, off, func(p *pool) {
		wantOn := func() {
			t.Helper()
			time.Sleep(time.Second)
			p.wantUsed(on, observe(2*time.Second))
		}
		wantOff := func() {
			t.Helper()
			time.Sleep(time.Second)
			before := p.countRequests()
			time.Sleep(2 * time.Second)
			want(p, "requests", p.countRequests(), before)
		}
		// An override lasts as long as one of those checks, so it fails if the override ends early.
		override := func(limit string) {
			p.edit(policy.Rule{
				Key: policy.Key{Kind: policy.Tenant, Name: tenant, Temporary: true}, ExpiresAt: time.Now().Add(3*time.Second + clockJitter),
				Settings: policy.Settings{Limit: limits(t, limit)},
			})
		}
		p.setRule(policy.Plan, "gold", policy.Settings{Limit: limits(t, spell(on))})
		p.work(2)
		p.send(tenant, 1000)
		wantOff()
		p.setRule(policy.Pattern, "*:sms", policy.Settings{Plan: new("gold")})
		wantOn()
		override(off)
		wantOff()
		wantOn()
		p.pause(tenant, true)
		wantOff()
		p.setRule(policy.Plan, "gold", policy.Settings{Limit: limits(t, off)})
		p.pause(tenant, false)
		time.Sleep(time.Second) // the one message that the pause saved up
		wantOff()
		override(spell(on))
		wantOn()
		wantOff()
		p.setRule(policy.Default, "", policy.Settings{Limit: limits(t, spell(on))})
		p.edit(policy.Rule{Key: policy.Key{Kind: policy.Pattern, Name: "*:sms"}, Deleted: true})
		wantOn()
		p.setCap("1/week fixed")
		wantOff()
	})
}

func TestPromiseTheETAIsWhenTheLastMessageStarts(t *testing.T) {
	t.Parallel()
	byLimit := func(limit string) func(*pool) { return func(p *pool) { p.setLimit("acme", limit) } }
	for name, c := range map[string]struct {
		slow func(p *pool)
		// percent is how far off the ETA may be. One that goes by the recent rate is less exact.
		percent float64
	}{
		"token":      {byLimit("20/s"), 2},
		"leaky":      {byLimit("20/s leaky"), 2},
		"fixed":      {byLimit("200/10s fixed"), 2},
		"log":        {byLimit("200/10s log"), 2},
		"sliding":    {byLimit("200/10s sliding"), 2},
		"two limits": {byLimit("50/s + 700/min fixed"), 2},
		"concurrency": {func(p *pool) {
			p.answerIn(100 * time.Millisecond)
			p.setRule(policy.Tenant, "acme", policy.Settings{Limit: limits(t, "unlimited"), Concurrency: new(2)})
		}, 5},
		"cap": {func(p *pool) {
			p.setCap("40/s")
			p.setLimit("acme", "unlimited")
		}, 5},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, "1/s", func(p *pool) {
				c.slow(p)
				p.work(2)
				p.send("acme", 1200)
				time.Sleep(5 * time.Second)
				p.wantETA("acme", 1200, c.percent)
			})
		})
	}
	t.Run("a limit that was just set", func(t *testing.T) {
		story(t, "10/s", func(p *pool) {
			p.work(2)
			p.send("acme", 2500)
			time.Sleep(5 * time.Second)
			p.setLimit("acme", "50/s")
			p.wantETA("acme", 2500, 2)
		})
	})
}

// wantETA asks for the ETA as an operator does, and then waits to see when the last of all messages starts.
func (p *pool) wantETA(tenant string, all int, percent float64) {
	p.t.Helper()
	shown, err := admin.New(p.store).Tenant(p.t.Context(), admin.TenantName{Tenant: tenant})
	if p.must(err); shown.ETASeconds == nil {
		p.t.Fatalf("there is no ETA in %+v", shown)
	}
	asked := time.Now()
	time.Sleep(90 * time.Second)
	p.wantDelivered(tenant, all, all)
	delivered := p.delivered(tenant)
	took := delivered[len(delivered)-1].at.Sub(asked).Seconds()
	what := fmt.Sprintf("the error in percent of an ETA of %.2f s, for what took %.2f s", *shown.ETASeconds, took)
	wantAtMost(p, what, 100*math.Abs(*shown.ETASeconds/took-1), percent)
}
