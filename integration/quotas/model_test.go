package quotas

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/checker"
)

// The short run has calls of a twentieth of the length, and holds only the bounds.
func TestAModelsRateAndConcurrencyHoldThroughRestartsAndACrash(t *testing.T) {
	t.Parallel()
	rig.Each(t, rig.BrokersOr(rig.NATS), func(t *testing.T, kind rig.Kind) {
		t.Parallel()
		second, concurrency := rig.Size(50*time.Millisecond, time.Second), rig.Size(12, 50)
		timeout := rig.Size(6*time.Second, 62*time.Second).String()
		p := rig.New(t, kind, "WEIR_CLASS_FROM=header:Model", "WEIR_SINK_TIMEOUT="+timeout, "WEIR_DRAIN_TIMEOUT="+timeout,
			"WEIR_LEASE_TTL="+rig.Size("4s", "10s"))
		p.Run("limit", "set", "--shared", "--class", "opus", "500/min", "--concurrency", strconv.Itoa(concurrency))
		var mu sync.Mutex
		var opus checker.History
		p.Receiver.Script(func(r rig.Request) (answer rig.Answer) {
			mu.Lock()
			defer mu.Unlock()
			if r.Header.Get("Weir-Class") == "opus" { // the provider works on when a worker hangs up
				answer.Delay = 20*second + rand.N(40*second)
				opus.Requests = append(opus.Requests, checker.Request{At: r.At, Tenant: r.Tenant, ID: r.ID, Took: answer.Delay})
			}
			return answer
		})
		workers, tenants := p.Start(3), rig.Tenants("t", rig.Size(40, 200))
		model := func(name string) func(*rig.Message) {
			return func(m *rig.Message) { m.Header = map[string]string{"Model": name} }
		}
		p.Flow(rig.Traffic{Tenants: tenants, Rate: 1000, Count: rig.Size(100, 30), Edit: model("opus")})()
		rig.Await(t, "the concurrency to be reached", func() error {
			caps := p.Overview().Caps
			return rig.Want(caps[0].InFlight >= concurrency, "the caps are %+v", caps)
		})

		// Messages of another class go one by one, past their tenants' waiting calls of the model.
		from, free := time.Now(), 0
		flowUntil := func(seconds time.Duration) {
			for first := true; first || time.Since(from) < seconds*second; first = false {
				tenant := tenants[free%len(tenants)]
				m := p.Next(tenant)
				model("haiku")(&m)
				p.Publish(m)
				rig.Await(t, "another class to pass", func() error {
					passed := slices.ContainsFunc(p.Receiver.Requests(tenant), func(r checker.Request) bool { return r.ID == m.ID })
					return rig.Want(passed, "message %s of %s has not", m.ID, tenant)
				})
				free++
				time.Sleep(100 * time.Millisecond)
			}
		}
		flowUntil(10)
		for i, w := range workers {
			workers[i] = p.Start(1)[0]
			for w.Signal(syscall.SIGTERM); slices.Contains(p.Workers(), w); {
				flowUntil(0)
			}
			rig.Check(t, rig.Want(w.Wait() == 0, "a worker did not stop cleanly"))
		}
		rig.Check(t, p.History().CheckDuplicates(0))
		workers[0].Kill()
		killedAt := time.Now()
		p.Start(1)
		flowUntil(rig.Size(time.Since(from)/second+200, 280))
		all := checker.Scope{Together: true}
		rig.Await(t, "the calls to show what they must", func() error {
			mu.Lock()
			defer mu.Unlock()
			return errors.Join(rig.Want(opus.CheckConcurrency(concurrency-1, all) != nil, "the concurrency was never reached"),
				rig.Want(opus.Requests[len(opus.Requests)-1].At.After(killedAt), "no call began after the crash"))
		})
		to := time.Now()
		for _, w := range p.Workers() {
			w.Kill()
		}
		p.Receiver.Script(nil)

		use := 100 * opus.MeanInFlight(checker.Scope{From: from, To: to}) / float64(concurrency)
		t.Logf("%d calls used %.1f%% of the concurrency over %s; %d of another class", len(opus.Requests), use, to.Sub(from), free)
		rig.Check(t,
			opus.CheckConcurrency(concurrency, all),
			rig.CheckLimit(opus, checker.Limit{Count: 500, Period: time.Minute, Burst: 9}, int64(concurrency), all),
			rig.Want(!rig.Full() || use >= 90, "%.1f%% of the concurrency was used", use))
	})
}

func TestWhatIsLeftIsShownAndGivenBack(t *testing.T) {
	t.Parallel()
	p := rig.New(t, rig.NATS, "WEIR_METRICS_TENANTS=acme")
	p.Run("limit", "set", "acme", "10/day log")
	p.Run("limit", "set", "--shared", "100/day log", "--concurrency", "4")
	w := p.Start(1)[0]
	p.Dump("acme", 13)
	left := func(delivered, n int64) {
		p.AwaitTenant("acme", "show what is left", func(s admin.Tenant) bool {
			return s.Delivered == delivered && s.Backlog == 13-delivered && s.Limits[0].Remaining == n
		})
	}
	left(10, 0)
	rig.Check(t, rig.Want(len(p.Receiver.Requests()) == 10, "%d were sent", len(p.Receiver.Requests())))
	p.Run("tenant", "reset", "acme")
	left(13, 7)
	rig.Await(t, "the metrics", func() error {
		_, body := w.Get("/metrics")
		for _, series := range []string{
			`weir_tenant_limit_remaining{limit="10/day log",pool="default",tenant="acme"} 7`,
			`weir_pool_cap_remaining{class="",limit="100/day log",pool="default"} 87`,
			`weir_pool_cap_concurrency{class="",pool="default"} 4`, `weir_pool_cap_calls_in_flight{class="",pool="default"} 0`,
		} {
			if !strings.Contains(body, series+"\n") {
				return rig.Want(false, "they lack %s", series)
			}
		}
		return nil
	})
	finish(t, p)
}
