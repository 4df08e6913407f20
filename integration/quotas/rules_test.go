package quotas

import (
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
)

// Each limit is a count for the day, so the number of requests shows which one is in force.
func TestPlansAndExpiryReachAWaitingBacklog(t *testing.T) {
	t.Parallel()
	const tenant, lasts = "acme:sms", 2 * time.Second
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=1/day log")
	p.Run("plan", "set", "gold", "3/day log")
	p.Start(2)
	p.Dump("acme:mail", 2)
	p.Dump(tenant, 20)
	wantHeldAt := func(n int) {
		t.Helper()
		awaitHeldAt(p, tenant, n)
		sent := p.Receiver.Accepted(tenant)
		rig.Must(t, rig.Want(sent == n, "%d were sent, not %d", sent, n))
	}
	wantHeldAt(1)
	p.Run("limit", "set", "*:sms", "--plan", "gold")
	wantHeldAt(3)
	p.Run("plan", "set", "gold", "5/day log")
	wantHeldAt(5)

	earliestEnd := time.Now().Add(lasts - rig.ClockError)
	p.Run("limit", "set", tenant, "5/day log", "--for", lasts.String())
	p.Run("plan", "set", "gold", "8/day log")
	wantHeldAt(8)
	early := earliestEnd.Sub(p.Receiver.Requests(tenant)[5].At)
	rig.Check(t, rig.Want(early <= 0, "the override ended %v early", early))

	p.Run("limit", "set", tenant, "12/day log", "--for", "1h")
	wantHeldAt(12)
	p.Stop()
	wantNumbers(t, p, tenant, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12)
	wantNumbers(t, p, "acme:mail", 1)
}

func TestOverflow(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=1/week")
	p.Run("limit", "set", "full", "--max-backlog", "3")
	p.Run("limit", "set", "dropping", "--max-backlog", "3", "--overflow", "drop")
	p.Start(1)
	tenants := []string{"full", "dropping", "aged", "lowered", "plain"}
	for _, tenant := range tenants {
		p.Dump(tenant, 1)
	}
	p.AwaitDelivered()
	p.AwaitCommitted(tenants) // until its answer is in, a message counts towards the maximum
	p.Run("limit", "set", "aged", "--max-age", "2s")
	published := time.Now()
	for _, tenant := range tenants {
		p.Dump(tenant, 5)
	}
	awaitBacklog(p, "lowered", 5)
	p.Run("limit", "set", "lowered", "--max-backlog", "3")

	letters := p.AwaitDead(2 + 5 + 2)
	rig.Check(t, rig.Want(time.Since(published) > 2*time.Second-rig.ClockError, "messages aged in %v", time.Since(published)))
	wantDead(t, letters, "full", 2, "maximum backlog of 3")
	wantDead(t, letters, "lowered", 2, "maximum backlog of 3")
	wantDead(t, letters, "aged", 5, "maximum age of 2s")
	p.AwaitTenant("dropping", "count what it dropped", func(s admin.Tenant) bool { return s.Dropped == 2 && s.Dead == 0 })

	p.Run("limit", "set", "--default", "unlimited")
	for tenant, survivors := range map[string][]int{
		"full": {1, 2, 3, 4}, "dropping": {1, 2, 3, 4}, "aged": {1}, "lowered": {1, 4, 5, 6}, "plain": {1, 2, 3, 4, 5, 6},
	} {
		p.AwaitAccepted(tenant, len(survivors))
		wantNumbers(t, p, tenant, survivors...)
	}
	h := finish(t, p)
	rig.Check(t, rig.Want(h.Dropped == 2 && len(h.Dead) == 9, "%d were dropped, and %d are dead", h.Dropped, len(h.Dead)))
}

func TestShadowModeDeliversAtOnceAndCounts(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=10/day log")
	p.Run("limit", "set", "trial", "--shadow", "--max-backlog", "1")
	p.Run("limit", "set", "--shared", "20/day log")
	p.Start(1)
	p.Dump("trial", 100)
	p.AwaitDelivered()
	shown := p.AwaitTenant("trial", "be counted", func(s admin.Tenant) bool { return s.Delivered == 100 })
	rig.Check(t, rig.Want(shown.Shadowed == 90 && shown.Dead == 0, "the tenant is shown as %+v", shown))

	// The same limit holds another tenant, and the cap has lost nothing to the first.
	p.Dump("enforced", 100)
	awaitHeldAt(p, "enforced", 10)
	wantNumbers(t, p, "enforced", 1, 2, 3, 4, 5, 6, 7, 8, 9, 10)
}
