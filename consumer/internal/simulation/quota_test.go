package simulation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

func TestEachAlgorithmIsUsedAndKept(t *testing.T) {
	for limit, bounds := range map[string][2]int{
		"20/s burst=5": {1190, 1205}, "20/s leaky": {1190, 1201}, "20/s fixed": {1190, 1220}, "20/s log": {1190, 1200},
		"100/5s sliding": {1180, 1300}, "600/30s fixed": {1200, 1800}, "20/s + 500/h log": {500, 500},
	} {
		t.Run(limit, func(t *testing.T) {
			story(t, limit, func(p *pool) {
				p.work(1)
				p.send("acme", 2000)
				time.Sleep(time.Minute)
				p.wantDelivered("acme", bounds[0], bounds[1])
			})
		})
	}
}

func TestACrashForfeitsLittleOfAQuotaAndNeverExceedsIt(t *testing.T) {
	for _, c := range []struct {
		limit          string
		quota, forfeit int
	}{{"20/h log", 20, 2}, {"1000/day fixed", 1000, 50}} {
		t.Run(c.limit, func(t *testing.T) {
			story(t, c.limit, func(p *pool) {
				const crashes = 3
				for range crashes {
					w := p.startWorker()
					time.Sleep(12 * time.Second)
					before := len(p.delivered("acme"))
					p.send("acme", c.quota/5)
					for i := 0; i < 5000 && len(p.delivered("acme")) < before+c.quota/10; i++ {
						time.Sleep(time.Millisecond)
					}
					w.crash()
				}
				p.startWorker()
				p.send("acme", c.quota)
				time.Sleep(time.Minute)
				p.wantDelivered("acme", c.quota-crashes*c.forfeit, c.quota)
			})
		})
	}
}

func TestACleanStopForfeitsNothing(t *testing.T) {
	story(t, "1000/day fixed", func(p *pool) {
		for range 5 {
			w := p.work(1)[0]
			p.send("acme", 150)
			time.Sleep(100 * time.Millisecond)
			w.stop()
		}
		p.work(1)
		p.send("acme", 1000)
		time.Sleep(time.Minute)
		p.wantDelivered("acme", 1000, 1000)
		want(p, "repeats", p.wantInOrder("acme"), 0)
	})
}

func TestACostlyMessageGoesInItsTurnOrIsRefused(t *testing.T) {
	story(t, "2/s + 50/min log", func(p *pool) {
		p.work(1)
		for _, cost := range []int64{1, 1, 5, 1, 51, 1} {
			p.publish(sent{tenant: "acme", cost: cost}, 0)
		}
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 5, 5)
		p.wantInOrder("acme")
		want(p, "the reason", p.deadLetters()[0].Reason, "cost 51 is more than a window of the limit allows")
	})
}

func TestAnOverrideEndsByItself(t *testing.T) {
	story(t, "10/s", func(p *pool) {
		p.edit(policy.Rule{
			Key: policy.Key{Kind: policy.Tenant, Name: "acme", Temporary: true}, ExpiresAt: time.Now().Add(12 * time.Second),
			Settings: policy.Settings{Limit: limits(t, "100/s")},
		})
		p.work(1)
		p.send("acme", 3000)
		time.Sleep(20 * time.Second)
		p.wantDelivered("acme", 1180, 1200)
	})
}

func TestOverflow(t *testing.T) {
	for name, c := range map[string]struct {
		settings      policy.Settings
		dead, dropped int64
		reason        string
	}{
		"backlog":      {policy.Settings{MaxBacklog: new(int64(30))}, 950, 0, "maximum backlog"},
		"backlog drop": {policy.Settings{MaxBacklog: new(int64(30)), Overflow: new(policy.OverflowDrop)}, 0, 950, ""},
		"age":          {policy.Settings{MaxAgeSeconds: new(int64(4))}, 950, 0, "maximum age"},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, "10/s", func(p *pool) {
				p.setRule(policy.Tenant, "acme", c.settings)
				p.work(1)
				p.send("acme", 1)
				time.Sleep(50 * time.Millisecond)
				p.send("acme", 999)
				time.Sleep(10 * time.Second)
				got := p.tenant("acme").Counters
				want(p, "delivered, dead and dropped", [3]int64{got.Delivered, got.Dead, got.Dropped}, [3]int64{1000 - c.dead - c.dropped, c.dead, c.dropped})
				if c.dead > 0 && !strings.Contains(p.deadLetters()[0].Reason, c.reason) {
					t.Errorf("the reason is %q", p.deadLetters()[0].Reason)
				}
			})
		})
	}
}

func TestALoweredMaximumCutsAWaitingBacklog(t *testing.T) {
	story(t, "1/h", func(p *pool) {
		p.work(1)
		p.send("acme", 1001)
		time.Sleep(5 * time.Second)
		p.setRule(policy.Tenant, "acme", policy.Settings{MaxBacklog: new(int64(100))})
		time.Sleep(time.Second)
		want(p, "backlog", p.tenant("acme").Status.Backlog, 100)
		want(p, "dead letters", len(p.deadLetters()), 900)
	})
}

func TestShadowModeDeliversAtOnceAndCounts(t *testing.T) {
	story(t, "10/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Shadow: new(true)})
		p.work(1)
		p.send("acme", 100)
		time.Sleep(time.Second)
		want(p, "counters", p.tenant("acme").Counters, store.Counters{Received: 100, Delivered: 100, Shadowed: 90, Cost: 100})
	})
}

func TestAKeyWaitsOnlyForItself(t *testing.T) {
	story(t, "unlimited", func(p *pool) {
		p.setAnswer(failing(errFailed, func(m *sinks.Message) bool { return idOf(m.Body) == 0 && m.Attempt < 3 }))
		p.work(1)
		for i := range 100 {
			p.publish(sent{tenant: "acme", key: fmt.Sprint("order", i/10)}, 0)
		}
		time.Sleep(500 * time.Millisecond)
		p.wantDelivered("acme", 90, 90)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 100, 100)
		next := map[int]int{}
		for _, r := range p.delivered("acme") {
			want(p, "a key's next message", r.id%10, next[r.id/10])
			next[r.id/10]++
		}
	})
}

func TestAnAdaptiveTenantFindsASecretLimit(t *testing.T) {
	for _, c := range []struct {
		burst      int
		retryAfter time.Duration
	}{{50, 0}, {50, time.Second}, {5, 0}, {5, time.Second}, {1, 0}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			story(t, "200/s", func(p *pool) {
				p.setRule(policy.Tenant, "acme", policy.Settings{Adaptive: new(true)})
				secret := rate.NewLimiter(50, c.burst)
				p.setAnswer(failing(&sinks.BusyError{Err: errFailed, RetryAfter: c.retryAfter}, func(*sinks.Message) bool { return !secret.Allow() }))
				p.work(1)
				p.send("acme", 6000)
				time.Sleep(15 * time.Second)
				requests, delivered := p.countRequests(), len(p.delivered("acme"))
				time.Sleep(time.Minute)
				requests, delivered = p.countRequests()-requests, len(p.delivered("acme"))-delivered
				if delivered < 40*60 || (requests-delivered)*20 > requests {
					t.Errorf("%.1f/s, with %d of %d requests refused", float64(delivered)/60, requests-delivered, requests)
				}
				p.setAnswer(accept)
				p.send("acme", 20000)
				time.Sleep(50 * time.Second)
				before := len(p.delivered("acme"))
				time.Sleep(5 * time.Second)
				p.wantDelivered("acme", before+990, before+1010)
			})
		})
	}
}

func TestAnAdaptiveTenantBacksOffWhenLatencyRises(t *testing.T) {
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Adaptive: new(true), Concurrency: new(100)})
		p.work(1)
		p.send("acme", 5000)
		time.Sleep(5 * time.Second)
		p.setAnswer(func(*sinks.Message) (time.Duration, error) { return 300 * time.Millisecond, nil })
		time.Sleep(5 * time.Second)
		before := len(p.delivered("acme"))
		time.Sleep(time.Second)
		p.wantDelivered("acme", before+20, before+70)
	})
}

// apart returns tenants that have different owners.
func (p *pool) apart(n int) (tenants []string) {
	view, err := p.store.View(p.t.Context())
	p.must(err)
	owners := map[store.WorkerID]bool{}
	for i := 0; len(tenants) < n; i++ {
		name := fmt.Sprint("t", i)
		if owner := view.Shards[message.ShardOf(name, len(view.Shards))].Owner; !owners[owner] {
			owners[owner], tenants = true, append(tenants, name)
		}
	}
	return tenants
}

func TestASharedCapIsDividedByWeight(t *testing.T) {
	for _, workers := range []int{1, 3} {
		story(t, "unlimited", func(p *pool) {
			p.setRule(policy.Cap, "", policy.Settings{Limit: limits(t, "300/s")})
			p.work(workers)
			tenants := []string{"a", "b", "c"}
			if workers > 1 {
				tenants = p.apart(3)
			}
			var before [3]int
			for i, tenant := range tenants {
				p.setRule(policy.Tenant, tenant, policy.Settings{Weight: new(i + 1)})
				p.send(tenant, 3000*(i+1))
			}
			time.Sleep(5 * time.Second)
			for i, tenant := range tenants {
				before[i] = len(p.delivered(tenant))
			}
			for i := range 20 {
				quiet := fmt.Sprint("quiet", i)
				p.send(quiet, 1)
				time.Sleep(500 * time.Millisecond)
				p.wantDelivered(quiet, 1, 1)
			}
			for i, tenant := range tenants {
				share := 500 * (i + 1)
				p.wantDelivered(tenant, before[i]+share*95/100, before[i]+share*105/100)
			}
			want(p, "waiting on", p.tenant(tenants[0]).Status.WaitingOn, store.WaitingOnCap)

			// What one leaves, the others use.
			p.setLimit(tenants[2], "30/s")
			time.Sleep(3 * time.Second)
			before[0] = len(p.delivered(tenants[0]))
			time.Sleep(10 * time.Second)
			p.wantDelivered(tenants[0], before[0]+855, before[0]+945)
		})
	}
}

func TestKeysPassEachOtherInABacklogToo(t *testing.T) {
	story(t, "100/s", func(p *pool) {
		p.setAnswer(failing(errFailed, func(m *sinks.Message) bool { return idOf(m.Body) == 0 }))
		p.work(1)
		p.pause("acme", true)
		time.Sleep(time.Second)
		for range 200 {
			p.publish(sent{tenant: "acme", key: "A"}, 0)
		}
		for i := range 10 {
			p.publish(sent{tenant: "acme", key: fmt.Sprint("B", i)}, 0)
		}
		time.Sleep(3 * time.Second)
		p.pause("acme", false)
		time.Sleep(5 * time.Second)
		p.wantDelivered("acme", 10, 10)
	})
}

func TestShadowModeIgnoresTheCap(t *testing.T) {
	story(t, "100/s", func(p *pool) {
		p.setRule(policy.Cap, "", policy.Settings{Limit: limits(t, "10/day fixed")})
		p.setRule(policy.Tenant, "shadow", policy.Settings{Shadow: new(true)})
		p.work(1)
		p.send("shadow", 20)
		time.Sleep(time.Second)
		p.wantDelivered("shadow", 20, 20)
		p.send("acme", 20)
		time.Sleep(5 * time.Second)
		p.send("shadow", 20)
		time.Sleep(time.Second)
		p.wantDelivered("shadow", 40, 40)
	})
}

func TestAMaximumLoweredWhileNobodyRunsIsApplied(t *testing.T) {
	story(t, "1/h", func(p *pool) {
		w := p.work(1)[0]
		p.send("acme", 1001)
		time.Sleep(3 * time.Second)
		w.stop()
		p.setRule(policy.Tenant, "acme", policy.Settings{MaxBacklog: new(int64(100))})
		p.work(1)
		time.Sleep(time.Second)
		want(p, "backlog", p.tenant("acme").Status.Backlog, 100)
	})
}

// Virtual time stands still while the loop spins, so a failure here is a hang.
func TestAnExpiredMessageBehindAnUnreadOneDoesNotSpinTheLoop(t *testing.T) {
	story(t, "100/s", func(p *pool) {
		p.setAnswer(failing(errFailed, func(m *sinks.Message) bool { return idOf(m.Body) == 0 }))
		p.work(1)
		p.send("acme", 1)
		time.Sleep(39 * time.Second) // deferred, between attempts
		p.breakCalls("Delay.Read", errLost)
		p.pause("acme", true)
		time.Sleep(time.Second)
		p.pause("acme", false)
		p.setRule(policy.Tenant, "acme", policy.Settings{Limit: limits(t, "1/3s burst=1"), MaxAgeSeconds: new(int64(1))})
		time.Sleep(time.Second)
		p.send("acme", 2)
		time.Sleep(5 * time.Second)
		p.breakCalls("Delay.Read", nil)
		time.Sleep(5 * time.Second)
		want(p, "dead letters", len(p.deadLetters()), 2)
	}, func(s *setup) { s.engine.Hold = 10 * time.Second })
}
