package simulation

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/testkit/checker"
	"github.com/weir/weir/sinks"
)

func TestTheSameFloodIsASurgeOnlyToADelayLogThatItWouldKeepBusy(t *testing.T) {
	t.Parallel()
	for latency, deferred := range map[time.Duration][2]int{0: {2500, 4000}, 30 * time.Millisecond: {100, 1500}} {
		story(t, "10/s", func(p *pool) {
			p.work(1)
			for range 40 { // 2,000 a second
				p.send("flood", 100)
				time.Sleep(50 * time.Millisecond)
			}
			if n := p.cluster.DelayMessages(); n < deferred[0] || n > deferred[1] {
				t.Errorf("with appends of %s, %d were deferred while the flood came; want %d to %d", latency, n, deferred[0], deferred[1])
			}
			time.Sleep(5 * time.Second)
			want(p, "deferred after the flood", p.tenant("flood").Counters.Deferred, 3980)
		}, oneShard, func(s *setup) { s.engine.Buffer, s.appendLatency = 512<<10, latency })
	}
}

// takeForEach makes a call of the batch sink last that long for each of its messages.
func (p *pool) takeForEach(d time.Duration) {
	var tenant string
	var at time.Time
	var latency time.Duration
	p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
		if m.Tenant != tenant || !at.Equal(time.Now()) {
			tenant, at, latency = m.Tenant, time.Now(), 0
		}
		latency += d
		return latency, nil
	})
}

func TestLargeMessagesDoNotMakeASlowSinkWorthWaitingFor(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.takeForEach(100 * time.Millisecond) // 32 tenants get 320 a second
		p.work(1)
		for i := range 6000 {
			if p.sendSized(fmt.Sprint("t", i%32), 1, 16_000); i%80 == 0 {
				time.Sleep(100 * time.Millisecond)
			}
		}
		p.send("quiet", 1)
		time.Sleep(2 * time.Second)
		p.wantDelivered("quiet", 1, 1)
	}, oneShard, func(s *setup) { s.batches = true })
}

func TestABatchSinkIsWaitedForOnlyWhileItGetsThroughWhatIsHeld(t *testing.T) {
	t.Parallel()
	// 16 slots send 320 a second: 2,000 messages in 6 s, and 8,000 in 25.
	for n, defers := range map[int]bool{2000: false, 8000: true} {
		story(t, "unlimited", func(p *pool) {
			p.takeForEach(50 * time.Millisecond)
			p.work(1)
			for i := range n {
				p.send(fmt.Sprint("t", i%(n/4)), 1)
			}
			time.Sleep(30 * time.Second)
			want(p, "delivered", p.totals().Delivered, int64(n))
			want(p, fmt.Sprint("whether any of ", n, " were deferred"), p.totals().Deferred > 0, defers)
		}, func(s *setup) { s.batches, s.engine.Slots, s.engine.Buffer = true, 16, 10<<20 })
	}
}

func TestTrafficUnderItsLimitsThatOnlyQueuesForSlotsIsNotDeferred(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.answerIn(20 * time.Millisecond) // 16 slots send 800 a second
		p.work(1)
		tenants := names("t", 100)
		for i := range 8000 {
			p.send(tenants[i%100], 1)
		}
		time.Sleep(12 * time.Second)
		want(p, "delivered", p.totals().Delivered, 8000)
		want(p, "deferred", p.totals().Deferred, 0)
	}, func(s *setup) { s.engine.Slots, s.engine.Buffer = 16, 6<<20 })
}

func TestABusyWorkerStillDefersFloodsAndSlowEndpoints(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant == "slow" {
				return 2 * time.Second, nil
			}
			return 20 * time.Millisecond, nil
		})
		p.work(1)
		for _, tenant := range names("flood", 6) {
			p.send(tenant, 4000)
		}
		time.Sleep(5 * time.Second)
		p.send("slow", 100)
		p.send("quiet", 1)
		time.Sleep(200 * time.Millisecond)
		p.wantDelivered("quiet", 1, 1)
		time.Sleep(5 * time.Second)
		wantAtLeast(p, "the slow tenant's deferrals", p.tenant("slow").Counters.Deferred, 80)
	}, func(s *setup) { s.engine.Slots, s.engine.Buffer = 16, 6<<20 })
}

func TestTenantsThatWaitForTheirOwnConcurrencyAreNotLag(t *testing.T) {
	t.Parallel()
	story(t, "unlimited", func(p *pool) {
		p.setRule(policy.Pattern, "strict*", policy.Settings{Concurrency: new(1)})
		p.answerIn(30 * time.Millisecond)
		p.work(1)
		defer p.trickle(100*time.Millisecond, "quiet")()
		for range 75 { // which takes 22 s to send
			for _, tenant := range names("strict", 20) {
				p.sendSized(tenant, 10, 3000)
			}
			time.Sleep(40 * time.Millisecond)
		}
		time.Sleep(7 * time.Second) // a full buffer is deferred within 2 s, and the flood can fill it a few times
		from := time.Now()
		time.Sleep(8 * time.Second)
		wantAtMost(p, "the quiet tenant's longest wait", p.longestWait(checker.Scope{Tenants: []string{"quiet"}, From: from, To: from.Add(5 * time.Second)}), 50*time.Millisecond)
	}, func(s *setup) { s.engine.Buffer = 8 << 20 })
}
