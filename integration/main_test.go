// Package integration tests the built binary against real servers.
//
// The tests are short by default. With WEIR_TEST_FULL=1 the same tests run at full size, and hold
// memory and timing to the figures that need an idle machine.
//
// A test that measures rates is not parallel, so it shares the machine only with its own subtests.
package integration

import (
	"flag"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestMain(m *testing.M) {
	// Short tests mostly wait, so more of them fit than there are cores. The command line overrides this.
	if err := flag.Set("test.parallel", rig.Size("6", "1")); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// each runs the test on each kind of source, side by side.
func each(t *testing.T, kinds []rig.Kind, test func(*testing.T, rig.Kind)) {
	rig.Each(t, kinds, func(t *testing.T, kind rig.Kind) {
		t.Parallel()
		test(t, kind)
	})
}

func bucket(perSecond, burst int64) checker.Limit {
	return checker.Limit{Count: perSecond, Period: time.Second, Burst: burst}
}

// slack is how late something that is due may come.
func slack() time.Duration { return rig.Size(2*time.Second, 300*time.Millisecond) }

// measure lets a span of time pass, and returns it as the scope of those tenants.
func measure(span time.Duration, tenants ...string) checker.Scope {
	from := time.Now()
	time.Sleep(span)
	return checker.Scope{Tenants: tenants, From: from, To: from.Add(span), Jitter: rig.Jitter()}
}

// wantUse holds backlogged tenants to 98% of their limit, or at the short size to what a busy machine can show.
func wantUse(t *testing.T, h checker.History, limit checker.Limit, scope checker.Scope) {
	t.Helper()
	scope.Jitter = 0
	use, err := h.Use(limit, scope)
	rig.Must(t, err)
	t.Logf("least use of %d per %v, over %v: %.1f%%",
		limit.Count, limit.Period, scope.To.Sub(scope.From), 100*slices.Min(slices.Collect(maps.Values(use))))
	rig.Check(t, h.CheckUse(limit, scope, rig.Size(0.7, 0.98)))
}

// wantClean stops the pool, and expects every message to have been delivered once, with first attempts in order.
func wantClean(t *testing.T, p *rig.Pool) checker.History {
	t.Helper()
	return wantCleanWithin(t, p, rig.Jitter())
}

// wantCleanWithin is wantClean where a request may arrive up to jitter after one that started later.
func wantCleanWithin(t *testing.T, p *rig.Pool, jitter time.Duration) checker.History {
	t.Helper()
	p.AwaitDelivered()
	p.Stop()
	h := p.History()
	rig.Check(t, h.CheckLoss(), h.CheckDuplicates(0), h.CheckOrder(checker.FirstAttempts, jitter),
		rig.Want(len(h.Dead) == 0, "dead letters: %v", h.Dead))
	return h
}

// wantRefused expects a worker with env added to exit with a failure that holds each text, and returns what it said.
func wantRefused(t *testing.T, p *rig.Pool, env []string, texts ...string) string {
	t.Helper()
	result := p.Try(env, "run")
	rig.Check(t, rig.Want(result.Code == 1, "with %q the worker exited with %d", env, result.Code))
	for _, text := range texts {
		rig.Check(t, rig.Want(strings.Contains(result.Stderr, text), "with %q the worker does not say %q:\n%s", env, text, result.Stderr))
	}
	return result.Stderr
}

// awaitBacklog waits until the tenant has n messages in the delay log.
func awaitBacklog(p *rig.Pool, tenant string, n int) {
	p.AwaitTenant(tenant, "have its messages deferred", func(s admin.Tenant) bool { return s.Backlog == int64(n) })
	p.AwaitDelayLog(n)
}

// capture has the receiver accept and keep every request from now on, until the result is called.
func capture(p *rig.Pool) (end func() []rig.Request) {
	var seen []rig.Request
	p.Receiver.Script(func(r rig.Request) rig.Answer {
		seen = append(seen, r)
		return rig.Answer{}
	})
	return func() []rig.Request {
		p.Receiver.Script(nil)
		return seen
	}
}

func percentile(sorted []time.Duration, percent int) time.Duration {
	return sorted[(len(sorted)-1)*percent/100].Round(time.Millisecond)
}
