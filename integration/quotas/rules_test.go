package quotas

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// Each change turns the backlog on or off, so the first or last request after it shows how long it took.
func TestPlansAndExpiryReachAWaitingBacklog(t *testing.T) {
	t.Parallel()
	const tenant, on, off = "acme:sms", "50/s", "1/week"
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT="+off)
	p.Run("plan", "set", "gold", on)
	p.Start(2)
	p.Dump("acme:mail", 2)
	p.Dump(tenant, 4000)
	awaitBacklog(p, tenant, 3999)

	set := func(args ...string) (done time.Time) {
		p.Run(args...)
		return time.Now()
	}
	expiry := func() time.Time {
		rules := rig.JSON[[]admin.Rule](p, "limit", "list", "--search", tenant)
		rig.Must(t, rig.Want(len(rules) == 1, "the tenant's rules are %+v", rules))
		return rules[0].ExpiresAt
	}
	wantPrompt := func(what string, took time.Duration) {
		t.Logf("%s: %v", what, took.Round(time.Millisecond))
		rig.Check(t, rig.Want(took <= promptly(), "%s took too long", what))
	}
	// stopped waits until the backlog has stood still for a second, and returns how many requests it has had.
	stopped := func(what string, since time.Time) int {
		var requests []checker.Request
		rig.Await(t, "the backlog to stop", func() error {
			requests = p.Receiver.Requests(tenant)
			quiet := time.Since(slices.MaxFunc([]time.Time{since, requests[len(requests)-1].At}, time.Time.Compare))
			return rig.Want(quiet > rig.Size(2*time.Second, time.Second), "it has had %d requests", len(requests))
		})
		wantPrompt(what, requests[len(requests)-1].At.Sub(since))
		return len(requests)
	}
	// started waits for the request after the first n, and returns when it came.
	started := func(what string, since time.Time, n int) time.Time {
		p.AwaitAccepted(tenant, n+10)
		first := p.Receiver.Requests(tenant)[n].At
		wantPrompt(what, first.Sub(since))
		return first
	}

	started("a pattern joins a plan", set("limit", "set", "*:sms", "--plan", "gold"), 1)
	changed := set("limit", "set", tenant, off, "--for", rig.Size("8s", "4s"))
	ends := expiry()
	n := stopped("a temporary override slows it", changed)
	resumed := started("that override expires", ends, n)
	rig.Check(t, rig.Want(resumed.After(ends.Add(-rig.Jitter())), "the override ended %v early", ends.Sub(resumed)))

	n = stopped("the plan is lowered", set("plan", "set", "gold", off))
	changed = set("limit", "set", tenant, on, "--for", "5s")
	ends = expiry()
	started("a temporary override speeds it up", changed, n)
	stopped("that override expires", ends)

	p.Stop()
	h := p.History()
	early := ends.Sub(h.Requests[len(h.Requests)-1].At)
	rig.Check(t, rig.Want(early < promptly(), "the override ended %v early", early), h.CheckDuplicates(0),
		h.CheckLimit(checker.Limit{Count: 50, Period: time.Second, Burst: 50}, checker.Scope{Jitter: rig.Jitter()}))
	wantNumbers(t, p, "acme:mail", 1)
}

func TestOverflow(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_LIMIT=1/week")
	p.Run("limit", "set", "full", "--max-backlog", "3")
	p.Run("limit", "set", "dropping", "--max-backlog", "3", "--overflow", "drop")
	p.Run("limit", "set", "aged", "--max-age", "5s")
	p.Start(1)
	tenants := []string{"full", "dropping", "aged", "lowered", "plain"}
	for _, tenant := range tenants {
		p.Dump(tenant, 1)
	}
	p.AwaitDelivered()
	published := time.Now()
	for _, tenant := range tenants {
		p.Dump(tenant, 5)
	}
	awaitBacklog(p, "lowered", 5)
	p.Run("limit", "set", "lowered", "--max-backlog", "3")

	letters := p.AwaitDead(2 + 5 + 2)
	rig.Check(t, rig.Want(time.Since(published) > 5*time.Second-rig.Jitter(), "messages aged in %v", time.Since(published)))
	wantDead(t, letters, "full", 2, "maximum backlog of 3")
	wantDead(t, letters, "lowered", 2, "maximum backlog of 3")
	wantDead(t, letters, "aged", 5, "maximum age of 5s")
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
