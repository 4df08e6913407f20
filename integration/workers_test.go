package integration

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestThreeWorkersShareOneLimit(t *testing.T) {
	each(t, rig.Size([]rig.Kind{rig.NATS, rig.KafkaUnkeyed}, rig.Kinds), func(t *testing.T, kind rig.Kind) {
		shareOneLimit(t, newPool(t, kind, "WEIR_LEASE_TTL=4s"), 9, 0)
	})
}

// shared is what shareOneLimit saw. The workers ran undisturbed, were replaced one by one, and then one was killed.
type shared struct {
	checker.History
	undisturbed   checker.Scope
	killed, ended time.Time
	orphans       int
}

var sharedLimit = bucket(20, 5)

// shareOneLimit keeps that many tenants above their limit.
func shareOneLimit(t testing.TB, p *rig.Pool, count int, undisturbed time.Duration) (run shared) {
	p.Env = append(p.Env, "WEIR_DEFAULT_LIMIT=20/s burst=5")
	workers, tenants := p.Start(3), rig.Tenants("tenant", count)
	for _, tenant := range tenants {
		p.Dump(tenant, 100)
	}
	end := p.Flow(rig.Traffic{Tenants: tenants, Rate: 24})
	p.AwaitProgress(tenants, 40)
	run.undisturbed = watch(undisturbed, tenants...)

	for _, w := range workers {
		w.Stop()
		p.Start(1)
		p.AwaitProgress(tenants, 5)
	}
	committed := p.AwaitCommitted(tenants)
	victim, orphans := p.Owner(tenants[0], tenants)
	victim.Kill()
	run.killed, run.orphans = time.Now(), len(orphans)
	p.Start(1)
	p.AwaitProgress(tenants, 20)
	end()
	limited := lift(p)
	p.AwaitDelivered()
	p.Stop()

	run.History, run.ended = p.History(), limited.To
	rig.Check(t, rig.CheckLimit(run.History, sharedLimit, 1, limited), run.CheckLoss(), run.CheckOrder(checker.Strict, 0),
		rig.Want(len(run.Dead) == 0, "dead letters: %v", run.Dead))
	rig.Check(t, rig.CheckRepeats(run.History, rig.Crash{Tenants: orphans, From: committed, To: run.killed})...)
	return run
}

// The lease outlasts the test's patience, so no tenant can have waited for it.
func TestACleanStopDoesNotWaitForTheLease(t *testing.T) {
	each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		p := newPool(t, kind, "WEIR_LEASE_TTL=10m")
		tenants := startWithBacklog(p, 2, 100)
		endLead(p, tenants, (*rig.Worker).Stop)
		h := p.History()
		rig.Check(t, h.CheckDuplicates(0), h.CheckOrder(checker.Strict, 0), rig.CheckLimit(h, bucket(5, 5), 1, checker.Scope{}))
	})
}

// startWithBacklog gives eight tenants that many messages each, and more than their limit from then on.
// Four more stay under it, so they move only while the intake does.
func startWithBacklog(p *rig.Pool, workers, messages int) (tenants []string) {
	p.Env = append(p.Env, "WEIR_DEFAULT_LIMIT=5/s")
	p.Start(workers)
	waiting, quiet := rig.Tenants("backlogged", 8), rig.Tenants("quiet", 4)
	for _, tenant := range waiting {
		p.Dump(tenant, messages)
	}
	for _, tenant := range waiting {
		awaitRead(p, tenant)
	}
	p.Flow(rig.Traffic{Tenants: waiting, Rate: 6})
	p.Flow(rig.Traffic{Tenants: quiet, Rate: 4})
	tenants = slices.Concat(waiting, quiet)
	p.AwaitProgress(tenants, 5)
	return tenants
}

// endLead ends the worker that leads, which on NATS also runs the intake. It returns the longest pause that followed.
func endLead(p *rig.Pool, tenants []string, end func(*rig.Worker)) time.Duration {
	w, began := p.Lead(), time.Now()
	end(w)
	p.AwaitProgress(tenants, 10)
	p.AwaitBalanced()
	return rig.LongestPause(p.Receiver.Requests(), began, time.Now())
}
