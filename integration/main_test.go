// Package integration tests the built binary against real servers.
//
// The tests assert only what a busy machine cannot change: counts, order, and upper bounds on what is sent.
// The benchmarks play the same stories and hold them to the real-time figures, so they need an idle machine:
//
//	WEIR_TEST_FULL=1 go test ./integration -v -run '^$' -bench . -benchtime=1x -timeout 2h
package integration

import (
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

func TestMain(m *testing.M) {
	// The tests mostly wait, so more of them fit than there are cores. The command line overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	rig.Main(m)
}

// each runs the test on each kind of source, side by side.
func each(t *testing.T, kinds []rig.Kind, test func(*testing.T, rig.Kind)) {
	t.Parallel()
	rig.Each(t, kinds, func(t *testing.T, kind rig.Kind) {
		t.Parallel()
		test(t, kind)
	})
}

func bucket(perSecond, burst int64) checker.Limit {
	return checker.Limit{Count: perSecond, Period: time.Second, Burst: burst}
}

// newPool is rig.New with one request in flight for each tenant, so that order can be judged exactly.
func newPool(t *testing.T, kind rig.Kind, env ...string) *rig.Pool {
	t.Helper()
	if kind != rig.NATS && !rig.Full() {
		env = append([]string{"WEIR_SHARDS=4"}, env...) // each is two partitions, which Kafka is slow to create
	}
	return rig.New(t, kind, append(env, rig.OneAtATime)...)
}

// wantClean stops the pool, and expects every message to have been delivered once and in order.
func wantClean(t testing.TB, p *rig.Pool) checker.History {
	t.Helper()
	p.AwaitDelivered()
	p.Stop()
	h := p.History()
	rig.Check(t, rig.CheckClean(h)...)
	return h
}

// lift ends the default limit, and returns the scope in which it held.
func lift(p *rig.Pool) checker.Scope {
	limited := checker.Scope{To: time.Now()}
	p.Run("limit", "set", "--default", "unlimited", "--concurrency", "1")
	return limited
}

// watch lets a span of time pass, and returns it as the scope of those tenants.
func watch(span time.Duration, tenants ...string) checker.Scope {
	from := time.Now()
	time.Sleep(span)
	return checker.Scope{Tenants: tenants, From: from, To: from.Add(span)}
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

// awaitRead waits until the pool has taken in all that the tenant has published.
func awaitRead(p *rig.Pool, tenant string) {
	p.AwaitTenant(tenant, "be read", func(s admin.Tenant) bool { return s.Received == int64(p.Published(tenant)) })
}

// awaitBacklog waits until the tenant has n messages in the delay log. Its backlog alone would count those on their way.
func awaitBacklog(p *rig.Pool, tenant string, n int) {
	p.AwaitTenant(tenant, "have its messages deferred", func(s admin.Tenant) bool { return s.Backlog == int64(n) && s.Deferred >= s.Backlog })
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
