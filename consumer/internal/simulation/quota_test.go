package simulation

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

func TestACostlyMessageGoesInItsTurnOrIsRefused(t *testing.T) {
	t.Parallel()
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

func TestOverflow(t *testing.T) {
	t.Parallel()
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

func TestAMessageOverflowsAtItsMaximumAge(t *testing.T) {
	t.Parallel()
	story(t, "1/h", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{MaxAgeSeconds: new(int64(60))})
		p.work(1)
		p.send("acme", 2)
		published := time.Now()
		time.Sleep(61 * time.Second)
		wantBetween(p, "the dead letter's age", p.deadLetters()[0].At.Sub(published), time.Minute-clockJitter, time.Minute+noWait)
	})
}

func TestALoweredMaximumCutsAWaitingBacklog(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		p.setRule(policy.Tenant, "acme", policy.Settings{Shadow: new(true)})
		p.work(1)
		p.send("acme", 100)
		time.Sleep(time.Second)
		want(p, "counters", p.tenant("acme").Counters, store.Counters{Received: 100, Delivered: 100, Shadowed: 90, Cost: 100})
	})
}

func TestAKeyWaitsOnlyForItself(t *testing.T) {
	t.Parallel()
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

func TestOtherKeysPassUpTo1024WaitingMessages(t *testing.T) {
	t.Parallel()
	for waiting, passed := range map[int]int{1023: 1, 1025: 0} {
		story(t, "unlimited", func(p *pool) {
			p.setAnswer(failing(errFailed, func(m *sinks.Message) bool { return idOf(m.Body) == 0 }))
			p.work(1)
			for range waiting {
				p.publish(sent{tenant: "acme", key: "A"}, 0)
			}
			p.publish(sent{tenant: "acme", key: "B"}, 0)
			time.Sleep(10 * time.Second)
			p.wantDelivered("acme", passed, passed)
		})
	}
}

func TestKeysPassEachOtherInABacklogToo(t *testing.T) {
	t.Parallel()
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
	t.Parallel()
	story(t, "100/s", func(p *pool) {
		p.setCap("10/day fixed")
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
	t.Parallel()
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
	t.Parallel()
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
