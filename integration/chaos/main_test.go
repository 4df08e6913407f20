// Package chaos runs the built binary on real servers while workers, servers and connections fail.
//
// By default a storm deals each fault once. WEIR_TEST_CHAOS=20m deals them for that long, as WEIR_TEST_FULL=1 does,
// and WEIR_TEST_SEED repeats the schedule of a seed that a storm has logged.
package chaos

import (
	"flag"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// jitter is how much longer one request may take than another to reach a receiver that is running. It does not
// tighten at full size, since faults keep the machine busy.
const jitter = 400 * time.Millisecond

// watchStalls returns a function that gives jitter plus the longest time that this process has not run since, by
// which the receiver may have stamped a request late. Past a second, a stall excuses no more.
func watchStalls(t *testing.T) (jitterSoFar func() time.Duration) {
	const tick = 20 * time.Millisecond
	var longest atomic.Int64
	var running sync.WaitGroup
	running.Go(func() {
		for last := time.Now(); t.Context().Err() == nil; {
			time.Sleep(tick)
			now := time.Now()
			longest.Store(max(longest.Load(), int64(now.Sub(last)-tick)))
			last = now
		}
	})
	t.Cleanup(running.Wait)
	return func() time.Duration { return jitter + min(time.Duration(longest.Load()), time.Second) }
}

// shortLease makes takeovers quick, and still outlasts the stalls of a busy machine.
const (
	shortLease    = 3 * time.Second
	shortLeaseEnv = "WEIR_LEASE_TTL=3s"
)

func TestMain(m *testing.M) {
	// These tests mostly wait. The storms start at once, and the others take turns beside them.
	// The command line overrides this.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

var turns = make(chan struct{}, 3)

// inTurn runs the test beside the storms and a few others.
func inTurn(t *testing.T) {
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

// onEachBroker runs the test on both brokers, in turn.
func onEachBroker(t *testing.T, test func(*testing.T, rig.Kind)) {
	t.Parallel()
	rig.Each(t, rig.Brokers, func(t *testing.T, kind rig.Kind) {
		inTurn(t)
		test(t, kind)
	})
}

// awaitProgress waits until each tenant has had n more messages delivered.
func awaitProgress(p *rig.Pool, tenants []string, n int) {
	goals := make([]int, len(tenants))
	for i, tenant := range tenants {
		goals[i] = p.Receiver.Accepted(tenant) + n
	}
	for i, tenant := range tenants {
		p.AwaitAccepted(tenant, goals[i])
	}
}

func killAll(p *rig.Pool) {
	for _, w := range p.Workers() {
		w.Kill()
	}
}

// processOf returns the running process behind a worker of the overview, or nil.
func processOf(p *rig.Pool, worker admin.Worker) *rig.Worker {
	running := p.Workers()
	if i := slices.IndexFunc(running, func(w *rig.Worker) bool { return w.Is(worker.Name) }); i >= 0 && worker.Live {
		return running[i]
	}
	return nil
}

// longestPause returns the longest time that a tenant went without a delivery, among those that end between from and to.
func longestPause(requests []checker.Request, from, to time.Time) (longest time.Duration) {
	last := map[string]time.Time{}
	for _, r := range requests {
		if !r.Accepted {
			continue
		}
		if before, ok := last[r.Tenant]; ok && within(r.At, from, to) {
			longest = max(longest, r.At.Sub(before))
		}
		last[r.Tenant] = r.At
	}
	return longest.Round(time.Millisecond)
}

func within(t, from, to time.Time) bool { return !t.Before(from) && t.Before(to) }

// wantClean expects every message to have been delivered once and in order.
func wantClean(t *testing.T, h checker.History) {
	t.Helper()
	rig.Check(t, h.CheckLoss(), h.CheckDuplicates(0), h.CheckOrder(checker.Strict, 0), rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
}
