package simulation

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/sinks"
)

// shareCap sets a cap of that class, or of the pool. A limit of "" or a concurrency of 0 is none.
func (p *pool) shareCap(class, limit string, concurrency int) {
	p.t.Helper()
	rule := policy.Rule{Key: policy.Key{Kind: policy.Cap, Class: class}}
	if limit != "" {
		rule.Settings.Limit = limits(p.t, limit)
	}
	if concurrency > 0 {
		rule.Settings.Concurrency = &concurrency
	}
	p.edit(rule)
}

// classRequests returns those of the classes, or all.
func (p *pool) classRequests(classes ...string) []request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.requests), func(r request) bool {
		return classes != nil && !slices.Contains(classes, p.published[r.id].class)
	})
}

// seenOf is like seen, with the requests of those classes alone.
func (p *pool) seenOf(classes ...string) checker.History {
	h := p.seen()
	h.Requests = slices.DeleteFunc(h.Requests, func(r checker.Request) bool {
		id, _ := strconv.Atoi(r.ID)
		return !slices.Contains(classes, p.message(id).class)
	})
	return h
}

// useOf expects the classes together never to pass the limit, and returns how much of it they used in the scope, in percent.
func (p *pool) useOf(limit checker.Limit, scope checker.Scope, classes ...string) (percent float64) {
	p.t.Helper()
	h := p.seenOf(classes...)
	p.check(spell(limit), h.CheckLimit(limit, checker.Scope{Together: true, Jitter: clockJitter}))
	use, err := h.Use(limit, together(scope))
	p.must(err)
	for _, share := range use {
		percent = 100 * share
	}
	return percent
}

// workAtSink records, by class, how long the sink works on each request. It works on when a worker hangs up.
type workAtSink map[string][]checker.Request

func (p *pool) workFor(latency func(m *sinks.Message) time.Duration) workAtSink {
	work := workAtSink{}
	p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
		d := latency(m)
		work[m.Class] = append(work[m.Class], checker.Request{At: time.Now(), Took: d})
		return d, nil
	})
	return work
}

// wantInFlight expects a class never to pass a concurrency, and returns how much of it it used in the scope, in percent.
func (p *pool) wantInFlight(work workAtSink, most int, scope checker.Scope, class string) (percent float64) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	h := checker.History{Requests: work[class]}
	p.check("in flight", h.CheckConcurrency(most, checker.Scope{Together: true}))
	return 100 * h.MeanInFlight(scope) / float64(most)
}

func (p *pool) longestWaitOf(class string) (longest time.Duration) {
	for _, r := range p.classRequests(class) {
		longest = max(longest, r.at.Sub(p.message(r.id).at))
	}
	return longest
}

func TestPromiseAModelsRateAndConcurrencyHoldThroughRestartsAndACrash(t *testing.T) {
	t.Parallel()
	limit := checker.Limit{Count: 500, Period: time.Minute, Burst: 9}
	for name, c := range map[string]struct {
		concurrency, each int
	}{"concurrency binds": {50, 5}, "rate binds": {400, 14}} {
		t.Run(name, func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.shareCap("opus", "500/min", c.concurrency)
				dice := rand.New(rand.NewPCG(1, 2))
				work := p.workFor(func(m *sinks.Message) time.Duration {
					if m.Class == "opus" {
						return 20*time.Second + time.Duration(dice.Int64N(int64(40*time.Second)))
					}
					return 30 * time.Millisecond
				})
				workers, tenants := p.work(3), names("t", 200)
				for _, tenant := range tenants {
					p.sendClass(tenant, "opus", c.each)
				}
				haiku := 0
				flow := func(d time.Duration) {
					for end := time.Now().Add(d); time.Now().Before(end); haiku++ {
						p.sendClass(tenants[haiku%len(tenants)], "haiku", 1)
						time.Sleep(100 * time.Millisecond)
					}
				}
				time.Sleep(2 * time.Second) // the source is read in order
				scope := observe(0)
				flow(time.Minute)
				wantAtMost(p, "the longest wait of another class", p.longestWaitOf("haiku"), noWait)
				want(p, "waiting on", p.class("t199", "opus").Status.WaitingOn, store.WaitingOnCap)
				for _, w := range workers {
					w.cancel()
					p.startWorker()
					flow(40 * time.Second)
				}
				wantAtMost(p, "the longest wait of another class in a restart", p.longestWaitOf("haiku"), 2*time.Second)
				p.check("duplicates", p.seen().CheckDuplicates(0))
				p.workers[4].crash()
				p.startWorker()
				flow(2 * time.Minute)
				scope.To = time.Now()
				rate, inFlight := p.useOf(limit, scope, "opus"), p.wantInFlight(work, c.concurrency, scope, "opus")
				t.Logf("used in percent: %.1f of the rate, %.1f of the concurrency", rate, inFlight)
				wantAtLeast(p, "the use of the one that binds", max(rate, inFlight), 90)
				wantAtLeast(p, "requests of another class", len(p.classRequests("haiku")), haiku)
			}, withClasses, func(s *setup) {
				s.broker.Shards, s.engine.SinkTimeout, s.engine.DrainTimeout = 16, 65*time.Second, 65*time.Second
			})
		})
	}
}

func TestPromiseAMessageFitsAllFourLevels(t *testing.T) {
	t.Parallel()
	for _, batches := range []bool{false, true} {
		t.Run(fmt.Sprint("batches ", batches), func(t *testing.T) {
			story(t, "40/s", func(p *pool) {
				p.setClass("big-b", policy.Settings{Limit: limits(t, "2/s")})
				p.shareCap("", "100/s", 0)
				p.shareCap("big-*", "30/s", 0)
				p.shareCap("big-a", "10/s", 0)
				p.work(3)
				tenants := p.apart("t", 3)
				for _, tenant := range tenants {
					for _, class := range []string{"big-a", "big-b", "big-c", "small"} {
						p.sendClass(tenant, class, 1000)
					}
				}
				time.Sleep(5 * time.Second)
				scope := observe(20 * time.Second)
				p.wantUsed(bucket(100, 100), together(scope))
				p.wantKept(bucket(40, 40), checker.Scope{})
				p.check("a class's limit", p.seenOf("big-b").CheckLimit(bucket(2, 2), checker.Scope{Jitter: clockJitter}))
				wantAtLeast(p, "the use of the pattern's cap", p.useOf(bucket(30, 30), scope, "big-a", "big-b", "big-c"), 97)
				wantAtLeast(p, "the use of the name's cap", p.useOf(bucket(10, 10), scope, "big-a"), 97)
				for _, tenant := range tenants {
					p.wantClassesInOrder(tenant)
				}
			}, withClasses, func(s *setup) { s.batches = batches })
		})
	}
}

func TestAMessageIsChargedToAllLevelsOrNone(t *testing.T) {
	t.Parallel()
	story(t, "30/day fixed", func(p *pool) {
		p.shareCap("", "50/day fixed", 0)
		p.shareCap("opus", "10/day fixed", 0)
		p.work(2)
		tenants := p.apart("t", 2)
		p.sendClass(tenants[0], "opus", 100)
		time.Sleep(20 * time.Second)
		p.wantDelivered(tenants[0], 10, 10)
		p.sendClass(tenants[0], "haiku", 100)
		time.Sleep(20 * time.Second)
		p.wantDelivered(tenants[0], 30, 30)
		p.sendClass(tenants[1], "haiku", 100)
		time.Sleep(20 * time.Second)
		p.wantDelivered(tenants[1], 20, 20)
		p.shareCap("", "unlimited", 0)
		p.edit(policy.Rule{Key: policy.Key{Kind: policy.Cap, Class: "opus"}, Deleted: true})
		p.setLimit(tenants[0], "35/day fixed")
		time.Sleep(5 * time.Second)
		p.wantDelivered(tenants[0], 35, 35)
		p.wantDelivered(tenants[1], 30, 30)
	}, withClasses)
}

func TestAClassCapIsSettledAndOutlastsATemporaryRule(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.shareCap("opus", "1000/day fixed", 0)
		p.setAnswer(func(*sinks.Message) (time.Duration, error) {
			return time.Millisecond, reply{Answer: delivery.Answer{Settled: true, Cost: 10}}
		})
		p.work(2)
		for _, tenant := range p.apart("t", 2) {
			for range 100 {
				p.publish(sent{tenant: tenant, class: "opus", cost: 100}, 0)
			}
		}
		time.Sleep(30 * time.Second)
		want(p, "requests", p.countRequests(), 91) // each needs room for its estimate
		p.edit(policy.Rule{
			Key:      policy.Key{Kind: policy.Cap, Class: "opus", Temporary: true},
			Settings: policy.Settings{Limit: limits(t, "100/min")}, ExpiresAt: time.Now().Add(3 * time.Second),
		})
		time.Sleep(time.Minute)
		wantAtMost(p, "requests", p.countRequests(), 93)
	}, withClasses)
}

func TestPromiseAClassCapIsDividedByWeightAndThenByPriority(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.shareCap("ad-*", "120/s", 0)
		p.setClass("ad-urgent", policy.Settings{Priority: new(5)})
		p.work(2)
		tenants := append(p.apart("t", 2), "many")
		p.setRule(policy.Tenant, tenants[1], policy.Settings{Weight: new(2)})
		p.sendClass(tenants[0], "ad-1", 1200)
		p.sendClass(tenants[1], "ad-1", 2400)
		for _, class := range names("ad-", 30) {
			p.sendClass("many", class, 40)
		}
		time.Sleep(evenedOut)
		p.wantShares(bucket(120, 120), observe(15*time.Second, tenants...), 0.25, 0.5, 0.25)
		p.sendClass("many", "ad-urgent", 30)
		time.Sleep(1200 * time.Millisecond)
		want(p, "urgent deliveries", len(p.deliveredOf("many", "ad-urgent")), 30)
	}, withClasses)
}

// The tenant's own bound and the cap have room at different times, and its other class takes all that it can.
func TestACappedClassIsNotStarvedByItsTenantsOthers(t *testing.T) {
	t.Parallel()
	for name, s := range map[string]policy.Settings{
		"a slow limit": {Limit: limits(t, "12/min")}, "a quick limit": {Limit: limits(t, "10/s")}, "one call at a time": {Concurrency: new(1)},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.shareCap("opus", "10/s", 0)
				p.setRule(policy.Tenant, "acme", s)
				if s.Concurrency != nil {
					p.answerIn(5 * time.Second)
				}
				p.work(1)
				p.sendClass("acme", "haiku", 1000)
				p.sendClass("acme", "opus", 1000)
				p.sendClass("other", "opus", 1000)
				time.Sleep(80 * time.Second)
				opus, haiku := len(p.deliveredOf("acme", "opus")), len(p.deliveredOf("acme", "haiku"))
				wantAtLeast(p, "the capped class's deliveries", opus, (opus+haiku)/4)
				wantAtLeast(p, "the other's", haiku, max(opus-1, 7))
			}, withClasses)
		})
	}
}

func TestPromiseCheapMessagesOvertakeACostlyOneThatIsNotStarved(t *testing.T) {
	t.Parallel()
	const burst, costly = 6000, 3000 // which takes 30 s to save up
	for _, class := range []string{"", "opus"} {
		for _, workers := range []int{1, 2} {
			t.Run(fmt.Sprintf("class %q on %d workers", class, workers), func(t *testing.T) {
				story(t, "unlimited", func(p *pool) {
					limit := bucket(100, burst)
					p.shareCap(class, spell(limit), 0)
					p.work(workers)
					tenants := p.apart("t", workers)
					for range 2000 {
						p.publish(sent{tenant: tenants[0], class: class, cost: 10}, 0)
					}
					time.Sleep(20 * time.Second)
					big := tenants[workers-1] + "big"
					for i := 0; p.owner(big) != p.owner(tenants[workers-1]); i++ {
						big = fmt.Sprint("big", i)
					}
					p.publish(sent{tenant: big, class: class, cost: costly}, 0)
					scope := observe(80*time.Second, tenants[0])
					wantAtMost(p, "the longest pause of cheap messages", p.longestPause(scope), time.Second)
					wantBetween(p, "the costly one's wait", p.longestWait(checker.Scope{Tenants: []string{big}, To: time.Now()}), 30*time.Second, 65*time.Second)
					p.wantKept(limit, checker.Scope{Together: true})
				}, withClasses)
			})
		}
	}
}

func TestWhatIsTooLittleForACostlyMessageGoesToCheapOnes(t *testing.T) {
	t.Parallel()
	for _, workers := range []int{1, 2} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.setCap("1000/5min fixed")
				p.work(workers)
				tenants := append(p.apart("t", workers), "cheap")
				p.publish(sent{tenant: tenants[0], cost: 600}, 0)
				p.publish(sent{tenant: tenants[0], cost: 600}, 0)
				time.Sleep(20 * time.Second)
				p.send(tenants[1], 2000)
				time.Sleep(5 * time.Second)
				p.wantDelivered(tenants[1], 400, 400)
				time.Sleep(10 * time.Minute)
				p.wantDelivered(tenants[0], 2, 2)
				p.wantDelivered(tenants[1], 1800, 1800)
				p.wantKept(checker.Limit{Algorithm: checker.FixedWindow, Count: 1000, Period: 5 * time.Minute}, checker.Scope{Together: true})
			})
		})
	}
}

func TestPromiseAPoolsConcurrencyIsUsedAndDivided(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		concurrency int
		least       float64
	}{{1, 85}, {2, 90}, {12, 99}} {
		t.Run(fmt.Sprint(c.concurrency), func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.shareCap("", "", c.concurrency)
				work := p.workFor(func(*sinks.Message) time.Duration { return 70 * time.Millisecond })
				p.work(3)
				tenants := p.apart("t", 3)
				p.weighted(100*c.concurrency+200, tenants...)
				time.Sleep(3 * time.Second)
				scope := observe(25*time.Second, tenants...)
				wantAtLeast(p, "the use in percent", p.wantInFlight(work, c.concurrency, scope, ""), c.least)
				wantAtMost(p, "the longest pause of a tenant", p.longestPause(scope), 3*time.Second)
				if c.concurrency == 12 {
					p.wantShares(bucket(200, 200), scope, 1./6, 2./6, 3./6)
				}
			})
		})
	}
}

func TestTheCallsOfAWorkerThatIsCutOffStillCount(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.shareCap("", "", 10)
		work := p.workFor(func(*sinks.Message) time.Duration { return 28 * time.Second })
		p.work(2)
		tenants := p.apart("t", 2)
		p.dump(100, tenants...)
		time.Sleep(30 * time.Second)
		p.owner(tenants[0]).cutOff(time.Hour)
		time.Sleep(35 * time.Second)
		wantAtLeast(p, "the use in percent afterwards", p.wantInFlight(work, 10, observe(time.Minute), ""), 99)
		p.shareCap("", "", 3)
		time.Sleep(30 * time.Second)
		before := p.countRequests()
		time.Sleep(56 * time.Second)
		want(p, "requests under a lower concurrency", p.countRequests()-before, 6)
	})
}

// The provider secretly allows 60/s of that class, over all tenants.
func TestPromiseAnAdaptiveCapFindsASecretLimit(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.edit(policy.Rule{Key: policy.Key{Kind: policy.Cap, Class: "opus"}, Settings: policy.Settings{Limit: limits(t, "200/s"), Adaptive: new(true)}})
		secret := rate.NewLimiter(60, 60)
		p.setAnswer(failing(errBusy, func(m *sinks.Message) bool { return m.Class == "opus" && !secret.Allow() }))
		p.work(3)
		for _, tenant := range names("t", 40) {
			p.sendClass(tenant, "opus", 600) // enough that no worker runs out, whatever share it gets
		}
		time.Sleep(30 * time.Second)
		requests, delivered := p.countRequests(), p.totals().Delivered
		time.Sleep(time.Minute)
		requests, delivered = p.countRequests()-requests, p.totals().Delivered-delivered
		wantAtLeast(p, "deliveries a second", float64(delivered)/60, 54)
		wantAtMost(p, "refusals in percent", 100*float64(int64(requests)-delivered)/float64(requests), 2)
		p.sendClass("t0", "haiku", 500)
		time.Sleep(time.Second)
		want(p, "requests of another class", len(p.classRequests("haiku")), 500)
	}, withClasses)
}

func TestAResetGivesBackWhatLimitsHaveCounted(t *testing.T) {
	t.Parallel()
	story(t, "10/day fixed", func(p *pool) {
		p.setClass("ad", policy.Settings{Limit: limits(t, "4/day fixed")})
		p.shareCap("", "27/day fixed", 0)
		w := p.work(1)[0]
		reset := func(class string, limits int64) {
			t.Helper()
			id, err := p.store.PlaceOrder(t.Context(), store.Order{Kind: store.Reset, Tenant: "acme", Class: class})
			p.must(err)
			time.Sleep(2 * time.Second)
			answer, err := p.store.Answer(t.Context(), id)
			p.must(err)
			want(p, "the limits that were reset", answer.Count, limits)
		}
		p.sendClass("acme", "ad", 4)
		time.Sleep(10 * time.Second)
		reset("", 2)
		reset("", 0)
		w.crash()
		p.startWorker()
		time.Sleep(15 * time.Second)
		p.sendClass("acme", "ad", 100)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 8, 8)
		reset("ad", 1)
		p.wantDelivered("acme", 12, 12)
		reset("ad", 1)
		p.wantDelivered("acme", 14, 14) // the tenant's own still counts
		p.send("acme", 100)
		reset("", 2)
		p.wantDelivered("acme", 24, 24)
		reset("", 2)
		p.wantDelivered("acme", 27, 27) // and so does the cap
	}, withClasses)
}

func TestClassesThatShareALaneDoNotEscapeACap(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.shareCap("ad-*", "5/day fixed", 0)
		p.work(1)
		for _, class := range names("ad-", 1020) {
			p.sendClass("acme", class, 1)
		}
		time.Sleep(3 * time.Second)
		p.wantDelivered("acme", 5, 5)
	}, withClasses)
}
