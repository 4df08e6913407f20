package simulation

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
)

func (p *pool) sendSized(tenant string, n, size int) {
	for range n {
		p.publish(sent{tenant: tenant}, size)
	}
}

// wantProblem checks that one of the worker's reasons for not being ready has that text.
func (w *worker) wantProblem(text string) {
	w.pool.t.Helper()
	if problems := w.health.Problems(); !strings.Contains(strings.Join(problems, "\n"), text) {
		w.pool.t.Errorf("the problems are %q; want one with %q", problems, text)
	}
}

// tenantOn names a tenant of that shard.
func (p *pool) tenantOn(shard int) string {
	for i := 0; ; i++ {
		if name := fmt.Sprint("t", i); message.ShardOf(name, p.broker.Shards) == shard {
			return name
		}
	}
}

func TestLargeRequestsThatHangHoldUpNoNeighbour(t *testing.T) {
	t.Parallel()
	story(t, "50/s", func(p *pool) {
		p.setAnswer(func(m *sinks.Message) (time.Duration, error) {
			if m.Tenant == "a" {
				return hang(m)
			}
			return 20 * time.Millisecond, nil
		})
		p.work(1)
		p.sendSized("a", 40, 700_000)
		time.Sleep(5 * time.Second)
		p.sendSized("b", 100, 700_000)
		time.Sleep(2 * time.Second)
		p.wantDelivered("b", 100, 100)
		p.wantInOrder("b")
		want(p, "a's messages that are not in flight and not deferred", p.tenant("a").Counters.Deferred+int64(len(p.requestsOf("a"))), 40)
	}, oneShard)
}

func TestADelayLogThatTakesNothingHoldsUpNoNeighbour(t *testing.T) {
	t.Parallel()
	for _, floods := range []int{1, 12} {
		t.Run(fmt.Sprint(floods, " floods"), func(t *testing.T) {
			story(t, "1/s", func(p *pool) {
				p.setLimit("b", "500/s")
				w := p.work(1)[0]
				p.breakCalls("Delay.Append", errLost)
				for i := range floods {
					p.sendSized(fmt.Sprint("a", i), 2000/floods, 4000)
				}
				time.Sleep(3 * time.Second)
				p.sendSized("b", 1000, 4000)
				time.Sleep(3 * time.Second)
				p.wantDelivered("b", 1000, 1000)
				p.wantInOrder("b")
				p.wantDelivered("a0", 6, 7)
				w.wantProblem("append to the delay log")

				p.breakCalls("Delay.Append", nil)
				for i := range floods {
					p.setLimit(fmt.Sprint("a", i), "1000/s")
				}
				time.Sleep(5 * time.Second)
				for i := range floods {
					p.wantDelivered(fmt.Sprint("a", i), 2000/floods, 2000/floods)
					want(p, "repeats", p.wantInOrder(fmt.Sprint("a", i)), 0)
				}
			}, oneShard, func(s *setup) { s.engine.Buffer = 4 << 20 })
		})
	}
}

// pickyStore refuses every commit that has shard 0, while refusing is set.
type pickyStore struct {
	store.Worker
	refusing *atomic.Bool
}

func (s pickyStore) Commit(ctx context.Context, c *store.Commit) (store.View, error) {
	if s.refusing.Load() && slices.ContainsFunc(c.Shards, func(c store.ShardCommit) bool { return c.Shard == 0 }) {
		return store.View{}, fmt.Errorf("%w: bigint out of range", store.ErrRefused)
	}
	return s.Worker.Commit(ctx, c)
}

func refusedShardStory(t *testing.T, script func(p *pool, w *worker, refusing *atomic.Bool)) {
	refusing := new(atomic.Bool)
	story(t, "10/s", func(p *pool) {
		w := p.work(1)[0]
		for shard := range 4 {
			p.send(p.tenantOn(shard), 300)
		}
		time.Sleep(2 * time.Second)
		refusing.Store(true)
		script(p, w, refusing)
	}, func(s *setup) {
		s.rewire = func(_ *worker, cfg *engine.Config) { cfg.Store = pickyStore{cfg.Store, refusing} }
	})
}

func TestAShardThatCannotBeStoredStopsNoOther(t *testing.T) {
	t.Parallel()
	refusedShardStory(t, func(p *pool, w *worker, refusing *atomic.Bool) {
		time.Sleep(28 * time.Second)
		for shard := 1; shard < 4; shard++ {
			p.wantDelivered(p.tenantOn(shard), 300, 300)
			want(p, "stored deliveries", p.tenant(p.tenantOn(shard)).Counters.Delivered, 300)
		}
		p.wantDelivered(p.tenantOn(0), 30, 40)
		want(p, "problems", len(w.health.Problems()), 1)
		w.wantProblem("shard 0 commit: ")
		w.wantProblem("bigint out of range")

		refusing.Store(false)
		time.Sleep(30 * time.Second)
		p.wantDelivered(p.tenantOn(0), 300, 300)
		want(p, "repeats", p.wantInOrder(p.tenantOn(0)), 0)
		want(p, "stored deliveries", p.totals().Delivered, 1200)
		want(p, "problems", len(w.health.Problems()), 0)
	})
}

func TestAShardThatCannotBeStoredIsHandedOverFromItsLastCommit(t *testing.T) {
	t.Parallel()
	for _, after := range []time.Duration{0, 5 * time.Second} {
		refusedShardStory(t, func(p *pool, w *worker, refusing *atomic.Bool) {
			time.Sleep(after)
			w.stop()
			p.must(w.err)
			refusing.Store(false)
			p.work(1)
			time.Sleep(30 * time.Second)
			want(p, "stored deliveries", p.totals().Delivered, 1200)
			if repeats := p.wantInOrder(p.tenantOn(0)); repeats > 10 {
				t.Errorf("%d repeats; want only what was sent in the second before the shard was held", repeats)
			}
			for shard := 1; shard < 4; shard++ {
				want(p, "repeats on another shard", p.wantInOrder(p.tenantOn(shard)), 0)
			}
		})
	}
}
