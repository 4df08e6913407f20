package integration

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/internal/testkit/kafkatest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// Each benchmark here is one whole run, which logs its figures and fails if it misses one.
// WEIR_TEST_FULL changes their sizes, and never what they must reach.
const (
	leastUse              = 0.98
	quietLatency          = 300 * time.Millisecond // at the 99th percentile
	stopPause, crashPause = 2 * time.Second, 20 * time.Second
	workerMemory          = 200e6
)

// onEach measures on each kind of source in turn. Kafka is three brokers, with three replicas of everything.
func onEach(b *testing.B, kinds []rig.Kind, measure func(*testing.B, *rig.Pool, rig.Kind)) {
	for _, kind := range kinds {
		b.Run(string(kind), func(b *testing.B) {
			var source rig.Broker
			if kind == rig.NATS {
				source = rig.NewBroker(b, kind)
			} else {
				source = rig.NewKafka(b, kafkatest.StartApache(b, kafkatest.Apache{Nodes: 3, FullSpeed: true}), kind)
			}
			measure(b, rig.NewOn(b, source, pgtest.URL(b), rig.OneAtATime), kind)
		})
	}
}

// wantUse expects each tenant in the scope, which must have had a backlog throughout, to have used its limit.
func wantUse(b *testing.B, what string, h checker.History, limit checker.Limit, scope checker.Scope) {
	b.Helper()
	use, err := h.Use(limit, scope)
	rig.Must(b, err)
	shares := slices.Sorted(maps.Values(use))
	b.Logf("%s used %.1f%% to %.1f%% of %d per %v, over %v", what, 100*shares[0], 100*shares[len(shares)-1],
		limit.Count, limit.Period, scope.To.Sub(scope.From).Round(time.Millisecond))
	rig.Check(b, h.CheckUse(limit, scope, leastUse))
}

func wantUnder(b *testing.B, what string, got, bound time.Duration) {
	b.Helper()
	b.Logf("%s: %v", what, got.Round(time.Millisecond))
	rig.Check(b, rig.Want(got < bound, "%s is not under %v", what, bound))
}

func percentile(sorted []time.Duration, percent int) time.Duration {
	return sorted[(len(sorted)-1)*percent/100]
}

func BenchmarkThreeWorkersUseOneLimit(b *testing.B) {
	onEach(b, rig.Kinds, func(b *testing.B, p *rig.Pool, _ rig.Kind) {
		run := shareOneLimit(b, p, 30, rig.Size(5*time.Second, 30*time.Second))
		wantUse(b, "30 tenants", run.History, sharedLimit, run.undisturbed)
		wantUnder(b, "the longest pause while workers were replaced", rig.LongestPause(run.Requests, run.undisturbed.To, run.killed), stopPause)
		wantUnder(b, "the longest pause after a crash", rig.LongestPause(run.Requests, run.killed, run.ended), crashPause)
		b.Logf("%d messages; %d duplicates among the %d tenants of the killed worker", len(run.Published), len(run.Duplicates()), run.orphans)
		// A crash repeats under a second of its tenants' deliveries, and what was in flight.
		rig.Check(b, run.CheckDuplicates(run.orphans*int(sharedLimit.Count+1)))
	})
}

func BenchmarkAFloodDelaysOnlyItsOwnTenant(b *testing.B) {
	onEach(b, rig.Kinds, func(b *testing.B, p *rig.Pool, kind rig.Kind) {
		size, second := rig.Size(30_000, 1_000_000), onShardOf(flood, "second")
		p.Run("limit", "set", second, "30/s")
		workers := p.Start(poolSize(kind), "WEIR_DEFAULT_LIMIT=100/s")
		end := p.Flow(rig.Traffic{Tenants: besideFlood, Rate: 4})
		p.AwaitProgress(besideFlood, 4)

		began := time.Now()
		p.Dump(flood, size)
		dumped := time.Since(began)
		p.Dump(second, 5000)
		awaitRead(p, flood)
		read := time.Since(began)
		p.AwaitAccepted(second, 60)
		draining := watch(rig.Size(5*time.Second, 30*time.Second))
		end()
		p.AwaitDelivered(besideFlood...)
		b.Logf("%d messages were published in %v, and read in %v", size, dumped.Round(time.Millisecond), read.Round(time.Millisecond))
		b.Logf("the longest wait of a quiet tenant: %v", percentile(p.Latencies(began, besideFlood...), 100).Round(time.Millisecond))
		// A quiet message waits only for what is ahead of it in the source, so they keep arriving while the flood is read.
		wantUnder(b, "the longest gap in their deliveries", rig.LongestPause(p.Receiver.Requests(besideFlood...), began, draining.From), read/2)
		wantUnder(b, "their p99 once the flood was read", percentile(p.Latencies(draining.From, besideFlood...), 99), quietLatency)
		wantReadable(b, p, flood)

		limited := lift(p)
		p.Run("limit", "delete", second)
		wantDrained(b, p, size*9/10)
		b.Logf("without a limit, the backlog took %v", time.Since(limited.To).Round(time.Second))
		for _, w := range workers {
			peak := w.PeakRSS()
			b.Logf("a worker's peak memory: %d MB", peak/1e6)
			rig.Check(b, rig.Want(peak < workerMemory, "a worker took %d MB", peak/1e6))
		}
		h := wantClean(b, p)
		for tenant, limit := range map[string]checker.Limit{flood: bucket(100, 100), second: bucket(30, 30)} {
			draining.Tenants, limited.Tenants = []string{tenant}, []string{tenant}
			wantUse(b, tenant, h, limit, draining)
			rig.Check(b, rig.CheckLimit(h, limit, 1, limited))
		}
	})
}

func BenchmarkANewLimitIsUsedWithinASecond(b *testing.B) {
	onEach(b, rig.Brokers, func(b *testing.B, p *rig.Pool, kind rig.Kind) {
		span, total := rig.Size(2*time.Second, 10*time.Second), rig.Size(1000, 3500)
		p.Start(poolSize(kind), "WEIR_DEFAULT_LIMIT=10/s")
		p.Dump("acme", total)
		p.AwaitTenant("acme", "have a backlog", func(s admin.Tenant) bool { return s.Received == int64(total) && s.Delivered > 10 })
		change := func(limit string) {
			p.Run("limit", "set", "acme", limit)
			time.Sleep(time.Second)
		}
		change("150/s")
		fast := watch(span)
		change("50/s")
		asked, shown := time.Now(), p.Tenant("acme")
		h := wantClean(b, p)
		slow := checker.Scope{From: asked, To: h.Requests[len(h.Requests)-1].At}
		wantUse(b, "the raised limit", h, bucket(150, 150), fast)
		wantUse(b, "the lowered limit", h, bucket(50, 50), slow)
		rig.Check(b, rig.CheckLimit(h, bucket(150, 150), 1, checker.Scope{}), rig.CheckLimit(h, bucket(50, 50), 1, slow))

		rig.Must(b, rig.Want(shown.ETASeconds != nil, "no ETA in %+v", shown))
		eta, took := time.Duration(*shown.ETASeconds*1e9), slow.To.Sub(asked)
		wantUnder(b, "the error of an ETA of "+eta.Round(time.Second).String(), (eta - took).Abs(), took/20)
	})
}

func BenchmarkEachAlgorithmIsUsed(b *testing.B) {
	h, backlogged := runEachAlgorithm(b, rig.New(b, rig.NATS, rig.OneAtATime), rig.Size(10*time.Second, time.Minute))
	for tenant, limit := range algorithms {
		backlogged.Tenants = []string{tenant}
		wantUse(b, tenant, h, limit, backlogged)
	}
}

func BenchmarkHangingEndpointsDelayNobodyElse(b *testing.B) {
	// At full size the hanging requests time out twice, and are sent again.
	latencies := besideHangingEndpoints(b, rig.New(b, rig.NATS), rig.Size(50, 700))
	wantUnder(b, "the healthy tenants' p99", percentile(latencies, 99), quietLatency)
}

func BenchmarkTenantsResumeSoon(b *testing.B) {
	onEach(b, rig.Brokers, func(b *testing.B, p *rig.Pool, _ rig.Kind) {
		tenants := startWithBacklog(p, 3, rig.Size(500, 140_000))
		b.Logf("the backlog is %d", p.Overview().Backlog)
		wantUnder(b, "the longest pause after a clean stop", endLead(p, tenants, (*rig.Worker).Stop), stopPause)
		rig.Check(b, checker.History{Requests: p.Receiver.Requests()}.CheckDuplicates(0))
		wantUnder(b, "the longest pause after a crash", endLead(p, tenants, (*rig.Worker).Kill), crashPause)
		rig.Check(b, rig.CheckLimit(p.History(), bucket(5, 5), 1, checker.Scope{}))
	})
}
