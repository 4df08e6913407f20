package simulation

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/sinks"
)

// The endpoint secretly allows 50/s, a quarter of the limit. The first case is the one in docs/policies.md.
func TestPromiseAnAdaptiveTenantFindsASecretLimit(t *testing.T) {
	t.Parallel()
	limit := bucket(200, 200)
	for _, c := range []struct {
		burst      int
		retryAfter time.Duration
		leastRate  float64
	}{{50, 0, 49}, {50, time.Second, 48}, {5, 0, 46}, {5, time.Second, 44}, {1, 0, 44}} {
		t.Run(fmt.Sprintf("burst %d, retry after %s", c.burst, c.retryAfter), func(t *testing.T) {
			story(t, spell(limit), func(p *pool) {
				p.setRule(policy.Tenant, "acme", policy.Settings{Adaptive: new(true)})
				secret := rate.NewLimiter(50, c.burst)
				p.setAnswer(failing(&sinks.BusyError{Err: errFailed, RetryAfter: c.retryAfter}, func(*sinks.Message) bool { return !secret.Allow() }))
				p.work(1)
				p.send("acme", 13_000)
				time.Sleep(25 * time.Second)
				requests, delivered := p.countRequests(), len(p.delivered("acme"))
				time.Sleep(time.Minute)
				requests, delivered = p.countRequests()-requests, len(p.delivered("acme"))-delivered
				wantAtLeast(p, "deliveries a second", float64(delivered)/60, c.leastRate)
				wantAtMost(p, "refusals in percent", 100*float64(requests-delivered)/float64(requests), 0.2)
				wantBetween(p, "the share of the limit that it shows", p.tenant("acme").Status.Throttle, 0.2, 0.3)

				p.setAnswer(accept)
				time.Sleep(45 * time.Second)
				p.wantUsed(limit, observe(5*time.Second))
				p.wantKept(limit, checker.Scope{})
				want(p, "dead letters", len(p.deadLetters()), 0)
			})
		})
	}
}

func TestAnAdaptiveTenantBacksOffOnlyWhenLatencyMoreThanDoubles(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Adaptive: new(true), Concurrency: new(100)})
		p.answerIn(20 * time.Millisecond)
		p.work(1)
		p.send("acme", 2000)
		time.Sleep(3 * time.Second)
		p.answerIn(85 * time.Millisecond) // twice the usual plus 50 ms is 90
		p.wantUsed(bucket(100, 100), observe(4*time.Second))
		p.answerIn(300 * time.Millisecond)
		time.Sleep(5 * time.Second)
		wantBetween(p, "the limit's use in percent", p.use(bucket(100, 100), observe(time.Second)), 20, 70)
	})
}
