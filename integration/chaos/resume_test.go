package chaos

import (
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// The worker that ends is the lead, which on NATS also runs the intake. Quiet tenants show when that resumes.
func TestTenantsResumeSoonWithDefaultSettings(t *testing.T) {
	// At full size this measures, so it shares the machine with nothing.
	run := onEachBroker
	if rig.Full() {
		run = func(t *testing.T, test func(*testing.T, rig.Kind)) { rig.Each(t, rig.Brokers, test) }
	}
	run(t, func(t *testing.T, kind rig.Kind) {
		jitterSoFar := watchStalls(t)
		p := rig.New(t, kind, "WEIR_DEFAULT_LIMIT=5/s")
		waiting, idle := rig.Tenants("backlogged", 8), rig.Tenants("quiet", 4)
		p.Start(3)
		each := rig.Size(500, 140_000)
		for _, tenant := range waiting {
			p.Dump(tenant, each)
		}
		for _, tenant := range waiting {
			p.AwaitTenant(tenant, "be read", func(s admin.Tenant) bool { return s.Received == int64(each) })
		}
		end := p.Flow(rig.Traffic{Tenants: idle, Rate: 4})
		all := slices.Concat(waiting, idle)
		awaitProgress(p, all, 5)
		backlog := p.Overview().Backlog
		rig.Check(t, rig.Want(backlog >= rig.Size[int64](2000, 1_000_000), "the backlog is only %d", backlog))

		pauseAfter := func(end func(*rig.Worker)) time.Duration {
			w, began := lead(t, p), time.Now()
			end(w)
			awaitProgress(p, all, 10)
			p.AwaitBalanced()
			return longestPause(p.Receiver.Requests(), began, time.Now())
		}
		stop := pauseAfter((*rig.Worker).Stop)
		clean := checker.History{Requests: p.Receiver.Requests()}
		crash := pauseAfter((*rig.Worker).Kill)
		end()
		t.Logf("with a backlog of %d, the longest pause was %v after a clean stop and %v after a crash", backlog, stop, crash)
		// A busy machine can show only that a clean stop does not wait for the lease to expire.
		rig.Check(t, rig.Want(stop < rig.Size(8*time.Second, 2*time.Second), "a clean stop paused a tenant for %v", stop),
			rig.Want(crash < 20*time.Second, "a crash paused a tenant for %v", crash), clean.CheckDuplicates(0),
			p.History().CheckLimit(checker.Limit{Count: 5, Period: time.Second, Burst: 5}, checker.Scope{Jitter: jitterSoFar()}))
	})
}

func lead(t *testing.T, p *rig.Pool) (process *rig.Worker) {
	rig.Await(t, "a worker to lead", func() error {
		workers := p.Overview().Workers
		if i := slices.IndexFunc(workers, func(w admin.Worker) bool { return w.Lead }); i >= 0 {
			process = processOf(p, workers[i])
		}
		return rig.Want(process != nil, "the pool has %+v", workers)
	})
	return process
}
