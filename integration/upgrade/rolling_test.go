package upgrade

import (
	"net/http"
	"slices"
	"strconv"
	"testing"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/testkit/checker"
)

// quota is what each tenant in spent and halfSpent may send. Its window outlasts any test.
const quota = 6

// backlog is more than one row of the backlog index holds.
const backlog = 300

// There are several tenants of a kind, so that each worker has some.
var (
	steady    = rig.Tenants("steady", 8)    // under no limit, with traffic throughout
	draining  = rig.Tenants("draining", 4)  // a backlog that grows and drains throughout
	paused    = rig.Tenants("paused", 4)    // a backlog that only the other binary will read
	spent     = rig.Tenants("spent", 4)     // the release spends all of the quota
	halfSpent = rig.Tenants("halfspent", 4) // the release spends half, and today's binary the rest
)

// refused is the tenant whose messages become dead letters at the first attempt.
const refused = "refused"

func TestRollingUpgradeAndRollback(t *testing.T) {
	t.Parallel()
	rig.Each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		t.Parallel()
		p := newPool(t, kind, "WEIR_DEFAULT_CONCURRENCY=1", "WEIR_SHARDS=6")
		p.Receiver.Script(func(r rig.Request) rig.Answer {
			if r.Tenant == refused && r.Earlier == 0 {
				return rig.Answer{Status: http.StatusUnprocessableEntity}
			}
			return rig.Answer{}
		})
		p.asRelease(func() {
			p.Run("limit", "set", "draining-*", "10/s", "burst=1")
			p.Run("limit", "set", "*spent-*", strconv.Itoa(quota)+"/3650d", "log")
			p.each(paused, "tenant", "pause")
		})
		first, second := p.startOld(), p.startOld()
		endTraffic := p.Flow(rig.Traffic{Tenants: steady, Rate: 10})
		p.dump(paused, backlog)
		p.dump(spent, quota+2)
		p.dump(halfSpent, quota/2)
		p.awaitDeferred(paused)
		p.awaitQuotaSpent(spent)
		p.AwaitDelivered(halfSpent...)
		p.work()
		for _, report := range [][]string{{"pool", "show"}, {"tenant", "list"}, {"tenant", "show", refused}, {"dlq", "list"}} {
			p.Run(report...)
		}
		rig.Check(t, rig.Want(p.migrations() == 3, "today's commands migrated the release's database"))

		third := p.startNew()
		rig.Check(t, rig.Want(p.migrations() > 3, "today's worker did not migrate"))
		p.replace(first)
		restarted := p.startOld() // on a schema newer than it knows
		p.replace(second)
		fourth := p.startNew()
		p.replace(restarted)

		// Today's binary alone carries on from what the release stored.
		p.dump(halfSpent, quota)
		p.awaitQuotaSpent(slices.Concat(spent, halfSpent))
		p.drainAndRefill()

		// Nothing needed a new format, so the release can take the pool back.
		p.startOld()
		p.replace(third)
		p.replace(fourth)
		p.awaitQuotaSpent(slices.Concat(spent, halfSpent))
		endTraffic()
		p.asRelease(func() {
			p.Run("limit", "set", "draining-*", "unlimited")
			p.Run("limit", "set", "*spent-*", "unlimited")
			p.each(paused, "tenant", "resume")
			p.Run("dlq", "replay", "--all")
		})
		p.AwaitDelivered()
		p.Stop()
		p.judge()
	})
}

func (p *pool) each(tenants []string, command ...string) {
	p.t.Helper()
	for _, tenant := range tenants {
		p.Run(append(command, tenant)...)
	}
}

func (p *pool) dump(tenants []string, n int) {
	p.t.Helper()
	for _, tenant := range tenants {
		p.Dump(tenant, n)
	}
}

// replace stops a worker, and has those that remain work.
func (p *pool) replace(w *rig.Worker) {
	p.t.Helper()
	w.Stop()
	p.AwaitBalanced()
	p.work()
}

// work has the running workers read the source, add to backlogs and send from them, and store a dead letter.
func (p *pool) work() {
	p.t.Helper()
	p.dump(draining, 100)
	p.Dump(refused, 1)
	p.AwaitTenant(refused, "have a dead letter", func(s admin.Tenant) bool { return s.Dead == int64(p.Published(refused)) })
	for _, tenant := range slices.Concat(steady, draining) {
		p.AwaitAccepted(tenant, min(p.Receiver.Accepted(tenant)+1, p.Published(tenant)))
	}
}

// awaitDeferred waits until each message of the tenants has been delivered, or is in the delay log.
func (p *pool) awaitDeferred(tenants []string) {
	p.t.Helper()
	for _, tenant := range tenants {
		p.AwaitTenant(tenant, "hold no message in memory", func(s admin.Tenant) bool {
			return s.Delivered+s.Backlog == int64(p.Published(tenant))
		})
	}
}

// awaitQuotaSpent gives each tenant one more message, and waits until its owner has deferred that.
// A quota that was refilled would have let one through by then.
func (p *pool) awaitQuotaSpent(tenants []string) {
	p.t.Helper()
	p.dump(tenants, 1)
	p.awaitDeferred(tenants)
	for _, tenant := range tenants {
		p.AwaitAccepted(tenant, quota)
		sent := len(p.Receiver.Requests(tenant))
		rig.Must(p.t, rig.Want(sent == quota, "tenant %q has sent %d under a quota of %d", tenant, sent, quota))
	}
}

// drainAndRefill sends the paused backlogs and the dead letters, and then stores such backlogs anew.
func (p *pool) drainAndRefill() {
	p.t.Helper()
	p.each(paused, "tenant", "resume")
	p.Run("dlq", "replay", "--all")
	p.AwaitDelivered(append(paused, refused)...)
	p.each(paused, "tenant", "pause")
	// A pause takes a moment to reach the owner. Until then, messages go.
	for _, tenant := range paused {
		rig.Await(p.t, "the pause to hold "+tenant, func() error {
			p.Dump(tenant, 1)
			var waitingOn store.WaitingOn
			err := p.db.QueryRow(p.t.Context(), `SELECT waiting_on FROM weir.tenants WHERE tenant = $1`, tenant).Scan(&waitingOn)
			return rig.Want(err == nil && waitingOn == store.WaitingOnPause, "it waits on %q: %v", waitingOn, err)
		})
	}
	p.dump(paused, backlog)
	p.awaitDeferred(paused)
}

// judge expects every message to have been accepted once and in order, and the pool to have counted the same.
func (p *pool) judge() {
	p.t.Helper()
	h := p.History()
	rig.Check(p.t, h.CheckLoss(), rig.Want(len(h.Dead) == 0 && h.Dropped == 0, "%d dead letters remain, and %d were dropped", len(h.Dead), h.Dropped))
	dead, tries := p.Published(refused), len(p.Receiver.Requests(refused))
	rig.Check(p.t, rig.Want(tries == 2*dead, "%d dead letters, each replayed once, made %d requests", dead, tries))

	// A replay has a new idempotency key, so what is judged here are the requests that were accepted.
	h.Requests = slices.DeleteFunc(h.Requests, func(r checker.Request) bool { return !r.Accepted })
	rig.Check(p.t, h.CheckDuplicates(0), h.CheckOrder(checker.Strict, 0))

	totals := p.Overview().Totals
	rig.Check(p.t, rig.Want(totals.Delivered == int64(len(h.Published)) && totals.Dead == int64(dead) && totals.Lost == 0,
		"of %d messages and %d dead letters, the pool counted %+v", len(h.Published), dead, totals))
	p.t.Logf("%d messages, %d deferred, %d dead letters", len(h.Published), totals.Deferred, dead)
}
