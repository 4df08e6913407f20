package simulation

import (
	"context"
	"testing"
	"time"

	"github.com/weir/weir/consumer/internal/engine"
	"github.com/weir/weir/internal/store"
)

// lateJoin stands for a worker that is frozen while the store's answer is on its way.
type lateJoin struct{ store.Worker }

func (s lateJoin) Join(ctx context.Context, pool store.Pool, info store.WorkerInfo) (store.WorkerID, store.View, error) {
	defer time.Sleep(7 * time.Second)
	return s.Worker.Join(ctx, pool, info)
}

func TestAWorkerThatHearsLateThatItHasJoinedKeepsTheRightTime(t *testing.T) {
	t.Parallel()
	story(t, "10/min fixed", func(p *pool) {
		p.send("acme", 100)
		p.work(1)
		time.Sleep(time.Until(p.start.Add(59 * time.Second)))
		p.wantDelivered("acme", 10, 10)
		time.Sleep(2 * time.Second)
		p.wantDelivered("acme", 20, 20)
	}, func(s *setup) {
		s.rewire = func(_ *worker, cfg *engine.Config) { cfg.Store = lateJoin{cfg.Store} }
	})
}
