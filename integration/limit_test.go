package integration

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestANewLimitReachesTheBacklog(t *testing.T) {
	each(t, rig.BrokersOr(rig.NATS), func(t *testing.T, kind rig.Kind) {
		const total, burst = 300, 10
		p := newPool(t, kind, "WEIR_DEFAULT_LIMIT=1/h burst=10")
		p.Start(poolSize(kind))
		p.Dump("acme", total)
		shown := p.AwaitTenant("acme", "wait on its limit", func(s admin.Tenant) bool {
			return s.Backlog == total-burst && s.Delivered == burst && s.WaitingOn == "limit" && s.ETASeconds != nil
		})
		hours := *shown.ETASeconds / 3600
		rig.Check(t, rig.Want(shown.Received == total && shown.Held == 0 && hours > total-burst-1 && hours < total-burst+1,
			"the tenant is shown as %+v, with an ETA of %.1f h", shown, hours))

		raised := time.Now()
		p.Run("limit", "set", "acme", "150/s")
		h := wantClean(t, p)
		// The old bucket was empty, so the new one must earn all that it sends.
		for i, r := range h.Requests[burst:] {
			since := r.At.Sub(raised)
			rig.Must(t, rig.Want(float64(i) <= 150*since.Seconds()+1, "raising the limit gave a burst: %d requests in %v", i+1, since))
		}
	})
}

// algorithms has a limit of each kind. Each is also the name of the tenant that has it.
var algorithms = map[string]checker.Limit{
	"20/s burst=40": bucket(20, 40),
	"10/s leaky":    {Algorithm: checker.LeakyBucket, Count: 10, Period: time.Second},
	"20/s fixed":    {Algorithm: checker.FixedWindow, Count: 20, Period: time.Second},
	"20/s log":      {Algorithm: checker.SlidingLog, Count: 20, Period: time.Second},
	"20/s sliding":  {Algorithm: checker.SlidingWindow, Count: 20, Period: time.Second},
}

func TestEachAlgorithmHolds(t *testing.T) {
	t.Parallel()
	runEachAlgorithm(t, newPool(t, rig.NATS), 0)
}

// runEachAlgorithm keeps the tenants backlogged for some periods, and then for the span that it returns.
func runEachAlgorithm(t testing.TB, p *rig.Pool, span time.Duration) (checker.History, checker.Scope) {
	tenants := slices.Sorted(maps.Keys(algorithms))
	for _, tenant := range tenants {
		p.Run("limit", "set", tenant, tenant)
		p.Dump(tenant, 20*(int(span.Seconds())+30))
	}
	p.Start(1)
	for _, tenant := range tenants {
		p.AwaitAccepted(tenant, int(algorithms[tenant].Burst+4*algorithms[tenant].Count))
	}
	backlogged := watch(span)
	p.Stop()
	h := p.History()
	rig.Check(t, h.CheckOrder(checker.Strict, 0), h.CheckDuplicates(0))
	for tenant, limit := range algorithms {
		rig.Check(t, rig.CheckLimit(h, limit, 1, checker.Scope{Tenants: []string{tenant}}))
	}
	return h, backlogged
}

func TestALongWaitHoldsUpNobodyAndSurvivesARestart(t *testing.T) {
	each(t, rig.BrokersOr(rig.NATS), func(t *testing.T, kind rig.Kind) {
		p := newPool(t, kind, "WEIR_SHARDS=1", "WEIR_DEFAULT_LIMIT=1/2s")
		p.Run("limit", "set", "hourly", "1/h")
		p.Run("limit", "set", "restarted", "1/5s")
		w := p.Start(1)[0]
		p.Dump("hourly", 2)
		awaitBacklog(p, "hourly", 1)
		others, published := rig.Tenants("other", 20), time.Now()
		for _, tenant := range append(others, "restarted") {
			p.Dump(tenant, 2)
		}
		p.AwaitDelivered(others...)
		w.Stop()
		p.Start(1)
		p.AwaitDelivered("restarted")

		wantWait := func(tenant string, least time.Duration) {
			waited := p.Receiver.Requests(tenant)[1].At.Sub(published)
			rig.Check(t, rig.Want(waited > least-rig.ClockError, "%s waited %v, not %v", tenant, waited, least))
		}
		for _, tenant := range others {
			wantWait(tenant, 2*time.Second)
		}
		wantWait("restarted", 5*time.Second)
		rig.Check(t, rig.Want(p.Receiver.Accepted("hourly") == 1, "the restart refilled an hourly limit"))
		p.Run("limit", "delete", "hourly")
		wantClean(t, p)
	})
}
