package simulation

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

// distantStore is 25 ms away for the calls that a worker makes to come back.
type distantStore struct{ store.Worker }

func (s distantStore) Commit(ctx context.Context, c *store.Commit) (store.View, error) {
	time.Sleep(25 * time.Millisecond)
	defer time.Sleep(25 * time.Millisecond)
	return s.Worker.Commit(ctx, c)
}

func (s distantStore) Rules(ctx context.Context, after int64) ([]policy.Rule, int64, error) {
	time.Sleep(25 * time.Millisecond)
	defer time.Sleep(25 * time.Millisecond)
	return s.Worker.Rules(ctx, after)
}

func (s distantStore) Orders(ctx context.Context) ([]store.Order, error) {
	time.Sleep(25 * time.Millisecond)
	defer time.Sleep(25 * time.Millisecond)
	return s.Worker.Orders(ctx)
}

func TestAWorkerResumesWhileRulesKeepChanging(t *testing.T) {
	t.Parallel()
	story(t, "10/s", func(p *pool) {
		w := p.work(1)[0]
		p.send("acme", 1000)
		p.send("paused", 1000)
		time.Sleep(time.Second)
		w.cutOff(9 * time.Second)
		editFor := func(d time.Duration) {
			for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
				p.setLimit("other", fmt.Sprint(time.Since(p.start).Milliseconds(), "/s"))
			}
		}
		editFor(8 * time.Second)
		p.pause("paused", true)
		acme, paused := len(p.delivered("acme")), len(p.delivered("paused"))
		editFor(2 * time.Second)
		p.wantDelivered("acme", acme+10, acme+20)
		p.wantDelivered("paused", paused, paused)
	}, func(s *setup) {
		s.rewire = func(_ *worker, cfg *engine.Config) { cfg.Store = distantStore{cfg.Store} }
	})
}

func TestAMachineThatWasSuspendedPastItsLeaseSendsNothing(t *testing.T) {
	t.Parallel()
	// A suspended machine's monotonic clock stands still. Only its wall clock is set right when it wakes.
	var asleep atomic.Int64
	story(t, "10/s", func(p *pool) {
		old := p.work(1)[0]
		p.work(1)
		p.send("acme", 1000)
		time.Sleep(3050 * time.Millisecond)
		suspended := time.Now()
		old.freeze(30 * time.Second)
		old.cutOff(40 * time.Second) // its network is slower to wake
		time.Sleep(30*time.Second - time.Millisecond)
		asleep.Store(int64(time.Since(suspended) - time.Second))
		time.Sleep(9 * time.Second)
		for _, r := range p.requestsOf("acme") {
			if r.worker == old && r.at.Sub(suspended) > time.Second {
				t.Fatalf("the worker sent message %d at %s, without its lease", r.id, r.at.Sub(p.start))
			}
		}
		p.wantDelivered("acme", 300, 350)
		old.wantProblem("not renewed")
	}, oneShard, func(s *setup) {
		s.rewire = func(w *worker, cfg *engine.Config) {
			start := time.Now()
			cfg.Now = func() (time.Time, time.Duration) {
				if w.name != "w1" {
					return time.Now(), time.Since(start)
				}
				_ = w.step() // nothing reads the clock while the machine sleeps
				return time.Now(), time.Since(start) - time.Duration(asleep.Load())
			}
		}
	})
}
