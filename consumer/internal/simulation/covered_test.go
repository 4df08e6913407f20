package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
)

func (p *pool) cover(key policy.Key, limit string, d time.Duration) {
	p.t.Helper()
	key.Temporary = true
	p.edit(policy.Rule{Key: key, Settings: policy.Settings{Limit: limits(p.t, limit)}, ExpiresAt: time.Now().Add(d)})
}

func TestACoveredWindowStaysUsedUp(t *testing.T) {
	t.Parallel()
	tenant, plan, shared := policy.Key{Kind: policy.Tenant, Name: "acme"}, policy.Key{Kind: policy.Plan, Name: "gold"}, policy.Key{Kind: policy.Cap}
	for _, c := range []struct{ lasting, cover policy.Key }{
		{tenant, tenant},
		{plan, plan},
		{plan, tenant},
		{shared, shared},
		{policy.Key{Kind: policy.Pattern, Name: "a*"}, policy.Key{Kind: policy.Pattern, Name: "acm*"}},
	} {
		for _, window := range []string{"fixed", "log", "sliding"} {
			t.Run(fmt.Sprint(c, window), func(t *testing.T) {
				story(t, "unlimited", func(p *pool) {
					if c.lasting == plan {
						p.setRule(policy.Tenant, "acme", policy.Settings{Plan: &plan.Name})
					}
					p.setRule(c.lasting.Kind, c.lasting.Name, policy.Settings{Limit: limits(t, "100/s + 10/day "+window)})
					p.work(1)
					p.send("acme", 30)
					time.Sleep(3 * time.Second)
					p.cover(c.cover, "1/min", 3*time.Second)
					time.Sleep(10 * time.Second)
					p.wantDelivered("acme", 10, 10)
				})
			})
		}
	}
}

func TestACoveredWindowGoesOnCounting(t *testing.T) {
	t.Parallel()
	forTenantAndCap(t, func(p *pool, kind policy.Kind) {
		key := policy.Key{Kind: kind, Name: map[policy.Kind]string{policy.Tenant: "acme"}[kind]}
		p.setRule(key.Kind, key.Name, policy.Settings{Limit: limits(t, "1000/day fixed")})
		p.cover(key, "unlimited", 20*time.Second)
		w := p.work(1)[0]
		p.send("acme", 900)
		time.Sleep(2 * time.Second)
		p.wantDelivered("acme", 900, 900)
		w.stop()
		p.work(1)
		time.Sleep(20 * time.Second)
		p.send("acme", 900)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 1000, 1000)
		want(p, "the pool's format", p.view().Format, 1)
	})
}
