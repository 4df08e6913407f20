package integration

import (
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestANewLimitReachesTheBacklog(t *testing.T) {
	each(t, rig.Kinds, func(t *testing.T, kind rig.Kind) {
		span, total := rig.Size(2*time.Second, 10*time.Second), rig.Size(900, 5000)
		p := rig.New(t, kind, "WEIR_DEFAULT_LIMIT=10/s")
		p.Start(poolSize(kind))
		p.Dump("acme", total)
		shown := p.AwaitTenant("acme", "have a backlog", func(s admin.Tenant) bool { return s.Received == int64(total) && s.Delivered > 10 })
		arrived := int64(p.Receiver.Accepted("acme"))
		rig.Check(t, rig.Want(shown.Backlog+shown.Held+shown.Delivered == shown.Received && shown.Backlog > shown.Received*9/10 &&
			shown.Delivered <= arrived && shown.Delivered >= arrived-10-int64(10*slack().Seconds()) && shown.WaitingOn == "limit",
			"after %d deliveries the tenant is shown as %+v", arrived, shown))

		raised := time.Now()
		p.Run("limit", "set", "acme", "150/s")
		time.Sleep(time.Second) // all that a change may take
		fast := measure(span)
		p.Run("limit", "set", "acme", "50/s")
		time.Sleep(time.Second)

		asked := time.Now()
		shown = p.Tenant("acme")
		answered := time.Since(asked)
		h := wantClean(t, p)
		slow := checker.Scope{From: asked, To: h.Requests[len(h.Requests)-1].At, Jitter: rig.Jitter()}
		wantUse(t, h, bucket(150, 150), fast)
		wantUse(t, h, bucket(50, 50), slow)
		rig.Check(t, h.CheckLimit(bucket(10, 10), checker.Scope{To: raised, Jitter: rig.Jitter()}),
			h.CheckLimit(bucket(150, 150), checker.Scope{Jitter: rig.Jitter()}), h.CheckLimit(bucket(50, 50), slow))

		// The old bucket was empty, so the new one must earn all that it sends.
		earned, err := h.Use(bucket(150, 150), checker.Scope{From: raised, To: fast.To.Add(-span / 2)})
		rig.Must(t, err)
		rig.Check(t, rig.Want(earned["acme"] < 1.1, "raising the limit gave a burst: %.0f%% of the rate", 100*earned["acme"]))

		rig.Must(t, rig.Want(shown.ETASeconds != nil, "no ETA in %+v", shown))
		eta, took := time.Duration(*shown.ETASeconds*1e9), slow.To.Sub(asked)
		t.Logf("ETA %v; the backlog took %v (%+.1f%%)", eta, took.Round(time.Millisecond), 100*(eta.Seconds()/took.Seconds()-1))
		rig.Check(t, rig.Want((eta-took).Abs() <= took/20+rig.Size(time.Second+answered, 0), "the ETA was off by %v", eta-took))
	})
}

func TestEachAlgorithmHoldsAndIsUsed(t *testing.T) {
	limits := map[string]checker.Limit{
		"20/s burst=40": bucket(20, 40),
		"10/s leaky":    {Algorithm: checker.LeakyBucket, Count: 10, Period: time.Second},
		"20/s fixed":    {Algorithm: checker.FixedWindow, Count: 20, Period: time.Second},
		"20/s log":      {Algorithm: checker.SlidingLog, Count: 20, Period: time.Second},
		"20/s sliding":  {Algorithm: checker.SlidingWindow, Count: 20, Period: time.Second},
	}
	seconds := rig.Size(4, 60)
	p := rig.New(t, rig.NATS, "WEIR_DEFAULT_CONCURRENCY=1")
	var tenants []string // each is named after its limit
	for text := range limits {
		p.Run("limit", "set", text, text)
		tenants = append(tenants, text)
	}
	p.Start(1)
	for _, tenant := range tenants {
		p.Dump(tenant, 20*(seconds+30))
	}
	awaitProgress(p, tenants, 10)
	p.AwaitAccepted("20/s burst=40", 50)
	scope := measure(time.Duration(seconds) * time.Second)
	p.Stop()
	h := p.History()
	rig.Check(t, h.CheckOrder(checker.Strict, 0), h.CheckDuplicates(0))
	for tenant, limit := range limits {
		t.Run(tenant, func(t *testing.T) {
			scope.Tenants = []string{tenant}
			wantUse(t, h, limit, scope)
			rig.Check(t, h.CheckLimit(limit, checker.Scope{Tenants: scope.Tenants, Jitter: rig.Jitter()}))
		})
	}
}

func TestALongWaitHoldsUpNobodyAndSurvivesARestart(t *testing.T) {
	t.Parallel()
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		const short = 2 * time.Second
		long := rig.Size(8*time.Second, time.Minute)
		p := rig.New(t, kind, "WEIR_SHARDS=1", "WEIR_DEFAULT_LIMIT=1/2s")
		p.Run("limit", "set", "a", "1/"+long.String())
		w := p.Start(1)[0]
		p.Dump("a", 2)
		awaitBacklog(p, "a", 1)
		others := rig.Tenants("other", 20)
		for _, tenant := range others {
			p.Dump(tenant, 2)
		}
		p.AwaitDelivered(others...)
		w.Stop()
		p.Start(1)
		restarted := time.Now()
		wantClean(t, p)

		wantGap := func(tenant string, least, most time.Duration) {
			requests := p.Receiver.Requests(tenant)
			gap := requests[1].At.Sub(requests[0].At)
			rig.Check(t, rig.Want(gap > least-rig.Jitter() && gap < most+slack(), "%s waited %v, not %v", tenant, gap, least))
		}
		for _, tenant := range others {
			wantGap(tenant, short, short)
		}
		wantGap("a", long, max(long, restarted.Sub(p.Receiver.Requests("a")[0].At)))
	})
}
