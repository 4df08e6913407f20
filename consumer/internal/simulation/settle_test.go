package simulation

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/weir/weir/internal/message/delivery"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/sinks"
)

// Each prompt reserves this many tokens, and uses about so many.
const reservedTokens, usedTokens = 4000, 200

func (p *pool) prompt(n int, tenants ...string) {
	for range n {
		for _, tenant := range tenants {
			p.publish(sent{tenant: tenant, cost: reservedTokens}, 0)
		}
	}
}

// complete has the sink deliver after that long, at a cost of 150 to 250.
func (p *pool) complete(latency time.Duration) {
	p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
		return latency, reply{Answer: delivery.Answer{Settled: true, Cost: usedTokens - 50 + int64(idOf(m.Body)*37%101)}}
	})
}

// tokensUsed adds up the settled cost of the calls that started in a span, by tenant and under "" for all.
func (p *pool) tokensUsed(from, to time.Time) map[string]int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	used := map[string]int64{}
	for _, r := range p.requests {
		if r.accepted && !r.at.Before(from) && r.at.Before(to) {
			used[r.tenant] += r.answer.Cost
			used[""] += r.answer.Cost
		}
	}
	return used
}

func (p *pool) wantEachUsed(tenants []string, used map[string]int64, allowed, burst int64) {
	p.t.Helper()
	least, most := used[tenants[0]], used[tenants[0]]
	for _, tenant := range tenants {
		least, most = min(least, used[tenant]), max(most, used[tenant])
	}
	wantAtLeast(p, "the least use in percent", 100*float64(least)/float64(allowed), 95)
	wantAtMost(p, "the most tokens used", most, allowed+burst)
}

func TestPromiseTenantsGetTheCallsThatTheirBudgetsAllow(t *testing.T) {
	t.Parallel()
	story(t, "100000/day fixed delivered", func(p *pool) {
		tenants := names("t", 200)
		if !fullSize() {
			tenants = tenants[:20]
		}
		p.complete(2 * time.Second)
		p.work(3)
		p.prompt(510, tenants...)
		time.Sleep(3 * time.Minute)
		p.wantEachUsed(tenants, p.tokensUsed(p.start, time.Now()), 100_000, 0)
	})
}

func TestPromiseARateOfTokensIsUsedAsTheySettle(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		limit   string
		latency time.Duration
		burst   int64
	}{
		{"40000/min", 50 * time.Millisecond, 666},
		{"40000/min", 280 * time.Millisecond, 666},
		{"40000/min burst=40000 delivered", 2 * time.Second, 0},
	} {
		t.Run(fmt.Sprint(c.limit, " ", c.latency), func(t *testing.T) {
			story(t, c.limit, func(p *pool) {
				tenants := names("t", 200)
				if !fullSize() {
					tenants = tenants[:10]
				}
				p.complete(c.latency)
				p.work(3)
				p.prompt(600, tenants...)
				time.Sleep(40 * time.Second)
				scope := observe(time.Minute)
				p.wantEachUsed(tenants, p.tokensUsed(scope.From, scope.To), 40_000, max(c.burst, reservedTokens))
			})
		})
	}
}

// Each round of calls uses a twentieth of what a window has left, so a window needs 60 rounds to reach 95%.
func TestPromiseACapOfTokensIsUsedAsTheySettle(t *testing.T) {
	t.Parallel()
	for limit, c := range map[string]struct{ latency, from time.Duration }{
		"600000/min burst=600000": {time.Second, 90 * time.Second}, // by when the first burst is spent
		"600000/min fixed":        {300 * time.Millisecond, time.Minute},
	} {
		t.Run(limit, func(t *testing.T) {
			story(t, "unlimited", func(p *pool) {
				p.setCap(limit)
				p.complete(c.latency)
				p.work(3)
				p.prompt(550, names("t", 20)...)
				time.Sleep(time.Until(p.start.Add(c.from)))
				scope := observe(time.Minute)
				p.wantEachUsed([]string{""}, p.tokensUsed(scope.From, scope.To), 600_000, 2*reservedTokens)
			})
		})
	}
}

func ownOrShared(t *testing.T, limit string, script func(p *pool)) {
	t.Helper()
	t.Run("own", func(t *testing.T) { story(t, limit, script, unpacked) })
	t.Run("shared", func(t *testing.T) {
		story(t, "unlimited", func(p *pool) {
			p.setCap(limit)
			script(p)
		}, unpacked)
	})
}

var errNoConnection = reply{&sinks.BusyError{Err: errors.New("connection refused")}, delivery.Answer{Unsent: true}}

func TestRefusedConnectionsSpendNothing(t *testing.T) {
	t.Parallel()
	ownOrShared(t, "10/day fixed", func(p *pool) {
		p.setAnswer(failing(errNoConnection, func(*sinks.Message) bool { return true }))
		p.work(2)
		p.send("acme", 20)
		time.Sleep(40 * time.Second)
		wantAtLeast(p, "connections tried", p.countRequests(), 11)
		p.answerIn(time.Millisecond)
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 10, 10)
		want(p, "the pool's format", p.view().Format, 1)
	})
}

func TestOneTenantsRefusedConnectionsLeaveTheCapToOthers(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.setCap("10/day fixed")
		p.setRule(policy.Default, "", policy.Settings{Limit: limits(t, "unlimited"), Concurrency: new(10)})
		p.work(2)
		tenants := p.apart("t", 2)
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant == tenants[0] {
				return 3 * time.Second, errNoConnection
			}
			return time.Millisecond, nil
		})
		p.send(tenants[0], 20)
		time.Sleep(2 * time.Second)
		p.send(tenants[1], 20)
		time.Sleep(5 * time.Second)
		p.wantDelivered(tenants[1], 9, 10) // a probe may hold one
		p.pause(tenants[0], true)
		time.Sleep(70 * time.Second)
		p.wantDelivered(tenants[1], 10, 10)
	})
}

func TestRefusalsSpendALimitAndNotABudget(t *testing.T) {
	t.Parallel()
	overloaded := reply{&sinks.BusyError{Err: errors.New("status 529")}, delivery.Answer{Status: 529}}
	for limit, delivered := range map[string]int{"20000/day fixed": 0, "20000/day fixed delivered": 5} {
		t.Run(limit, func(t *testing.T) {
			ownOrShared(t, limit, func(p *pool) {
				calls := 0
				p.setAnswer(failing(overloaded, func(*sinks.Message) bool { calls++; return calls <= 5 }))
				p.work(1)
				p.prompt(8, "acme")
				time.Sleep(time.Minute)
				p.wantDelivered("acme", delivered, delivered)
				want(p, "requests", p.countRequests(), 5+delivered)
			})
		})
	}
}

func TestADebtOutlastsItsWorker(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*worker){"stop": (*worker).stop, "crash": (*worker).crash} {
		t.Run(name, func(t *testing.T) {
			ownOrShared(t, "1000/day fixed", func(p *pool) {
				p.setAnswer(func(*sinks.Message) (time.Duration, error) {
					return time.Second, reply{Answer: delivery.Answer{Settled: true, Cost: 1000}}
				})
				w := p.work(1)[0]
				p.send("acme", 1)
				if time.Sleep(500 * time.Millisecond); name == "crash" {
					time.Sleep(time.Second) // else the answer comes while the worker stops
				}
				end(w)
				p.work(1)
				p.send("acme", 5)
				time.Sleep(30 * time.Second)
				want(p, "requests", p.countRequests(), 1)
			})
		})
	}
}

// The calls that a crash cuts off stay spent at their estimates, and so does what was prepaid.
func TestACrashKeepsWhatWasSettled(t *testing.T) {
	t.Parallel()
	ownOrShared(t, "200000/day fixed delivered", func(p *pool) {
		const inFlight, prepaid = 4, 4
		p.setRule(policy.Tenant, "acme", policy.Settings{Concurrency: new(inFlight)})
		p.complete(time.Second)
		p.work(2)
		p.prompt(1100, "acme")
		time.Sleep(time.Minute)
		p.owner("acme").crash()
		time.Sleep(5 * time.Minute)
		used := p.tokensUsed(p.start, time.Now())["acme"]
		wantBetween(p, "tokens used", used, 200_000-(inFlight+prepaid+1)*reservedTokens, 200_000-inFlight*(reservedTokens-250))
	})
}

// What comes back late was refilled long ago, so it must not add to the next burst.
func TestALateRefundAllowsNoSecondBurst(t *testing.T) {
	t.Parallel()
	limit := checker.Limit{Count: 2, Period: time.Second, Burst: 10}
	ownOrShared(t, spell(limit)+" delivered", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Concurrency: new(100), MaxAttempts: new(policy.Attempts(1))})
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if idOf(m.Body) < 10 {
				return 11 * time.Second, reply{err: delivery.ErrSkip}
			}
			return time.Millisecond, nil
		})
		p.work(1)
		p.send("acme", 10)
		time.Sleep(10 * time.Second)
		from := time.Now()
		p.send("acme", 40)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 19, 20)
		p.wantKept(limit, checker.Scope{From: from, To: time.Now()})
	})
}

// fullSize has tests with many alike tenants use all of them, and not a sample.
func fullSize() bool { return os.Getenv("WEIR_TEST_FULL") != "" }

// What is left of the budget would cover what the last prompts will use, but not what each must reserve.
func TestTheETAWaitsForRoomForAnEstimate(t *testing.T) {
	t.Parallel()
	story(t, "5000/min log delivered", func(p *pool) {
		p.complete(100 * time.Millisecond)
		p.work(1)
		p.prompt(9, "acme")
		time.Sleep(10 * time.Second)
		p.wantDelivered("acme", 5, 6)
		p.wantETA("acme", 9, 10)
	})
}
