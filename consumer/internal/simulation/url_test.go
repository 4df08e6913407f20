package simulation

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

func TestATenantWithoutAURLWaitsForOne(t *testing.T) {
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.work(2)
		p.send("acme", 5)
		p.send("other", 1)
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 0, 0)
		status := p.tenant("acme").Status
		want(p, "backlog and held", [2]int64{status.Backlog, status.Held}, [2]int64{5, 0})
		want(p, "waiting on", status.WaitingOn, store.WaitingOnURL)
		p.setRule(policy.Tenant, "acme", policy.Settings{URL: new("https://acme.example/hooks")})
		p.send("acme", 1)
		time.Sleep(time.Second)
		p.wantDelivered("acme", 6, 6)
		p.wantInOrder("acme")
		p.wantDelivered("other", 0, 0)
	}, func(s *setup) { s.engine.NeedURL = true })
}
