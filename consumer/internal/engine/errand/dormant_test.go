package errand

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/consumer/internal/engine/dormant"
	"github.com/weir/weir/consumer/internal/engine/saved"
	"github.com/weir/weir/internal/operate/health"
	"github.com/weir/weir/internal/store"
)

// slowLoads takes a second to load a shard, and no time to list it.
type slowLoads struct{ store.Worker }

func (slowLoads) LoadShard(context.Context, int, time.Time) (store.StoredShard, error) {
	time.Sleep(time.Second)
	return store.StoredShard{}, nil
}

func (slowLoads) ListDormant(context.Context, int, time.Time, func(string, time.Time)) error {
	return nil
}

func TestDormantTenantsAreListedOnceAllShardsHaveLoaded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		r := New(t.Context(), Config{
			Store: slowLoads{}, Pool: store.Pool{Definition: store.Definition{Shards: 2}}, Health: health.New(slog.New(slog.DiscardHandler)),
			Clock: NewClock(1, store.View{Now: start}, start, nil),
		})
		defer r.Close()
		r.Shard(0).Load(func(saved.Shard) {})
		synctest.Wait()
		var listedAfter time.Duration
		r.Shard(1).ListDormant(func(dormant.Filter) { listedAfter = time.Since(start) })
		for range 2 {
			(<-r.Events())()
		}
		if listedAfter < time.Second || listedAfter > time.Second+lookAgain {
			t.Errorf("listed after %v, want just after the load", listedAfter)
		}
	})
}
