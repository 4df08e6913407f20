package postgres

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/storetest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// oneConnection returns a store whose cached plans and statistics are those of a single backend.
func oneConnection(t *testing.T) *Store {
	s := migrated(t, withOption(t, pgtest.URL(t), "pool_max_conns", "1"), "p")
	return &Store{pool: s.pool, db: s.db, ticks: s.db}
}

func statistic(t *testing.T, s *Store, sql string) int64 {
	exec(t, s, `SELECT pg_stat_force_next_flush()`)
	return number(t, s, sql)
}

func runsOf(tenant string, from, n int64) (runs []store.Run) {
	for first := from; first < from+n; first++ {
		runs = append(runs, store.Run{RunKey: store.RunKey{Tenant: tenant, First: first}, Low: first, Count: 1, Entries: make([]byte, 24)})
	}
	return runs
}

func TestPlansMadeOnEmptyTablesSurviveGrowth(t *testing.T) {
	for _, analyze := range []string{`SELECT`, `VACUUM ANALYZE`} {
		s, ctx := oneConnection(t), t.Context()
		w := storetest.Join(t, s, longTTL, 0)
		exec(t, s, analyze)
		tick := func(minute time.Duration) {
			c := shardOf(2)
			c.PutRuns = runsOf("big", 1, 3)
			c.DeleteRuns = []store.RunKey{{Tenant: "big", First: 1}, {Tenant: "big", First: 2}}
			c.FreeBlobs, c.Answers = []message.ID{{1}}, []store.Answer{{Order: 1}}
			w.Store(noon.Add(minute*time.Minute), c)
			keys := []store.RunKey{{Tenant: "big"}, {Tenant: "big", First: 1 << 40}, {Tenant: "none"}}
			_, err := s.Runs(ctx, keys, 5)
			must(t, err)
			_, err = s.Floors(ctx, keys)
			must(t, err)
			_, err = s.LowestRuns(ctx, 0, 5)
			must(t, err)
			_, err = s.Replays(ctx, 1)
			must(t, err)
			must(t, s.FinishReplays(ctx, 1))
		}
		tick(0)
		big := shardOf(3000)
		big.PutRuns, big.Dead = runsOf("big", 10, 3000), make([]store.DeadLetter, 3000)
		w.Store(noon, big)

		const rowsRead = `SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables) + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)`
		before := statistic(t, s, rowsRead)
		tick(1)
		if n := statistic(t, s, rowsRead) - before; n < 10 || n > 200 {
			t.Errorf("after %s: a small tick read %d rows", analyze, n)
		}
	}
}

func TestTenantsAreWrittenOnceAndInPlace(t *testing.T) {
	s := oneConnection(t)
	w := storetest.Join(t, s, longTTL, 0)
	for i := range time.Duration(2) {
		w.Store(noon.Add(i*time.Second), shardOf(500))
	}
	for counter, want := range map[string]int64{"n_tup_ins": 500, "n_tup_upd": 500, "n_tup_hot_upd": 500} {
		if n := statistic(t, s, `SELECT `+counter+` FROM pg_stat_user_tables WHERE relname = 'tenants'`); n != want {
			t.Errorf("%s is %d, want %d", counter, n, want)
		}
	}
	if n := number(t, s, `SELECT count(*) FROM weir.tenant_minutes`); n > 0 {
		t.Errorf("%d rows of history before the minute ended", n)
	}
}

func TestPruneGoesOnPastOneBatch(t *testing.T) {
	s := migrated(t, pgtest.URL(t), "p")
	exec(t, s, fmt.Sprintf(`
		INSERT INTO weir.blobs SELECT 'p', int4send(n), NULL, now() - interval '8 days' FROM generate_series(0, %d) n;
		INSERT INTO weir.tenant_minutes VALUES ('p', 'acme', now() - interval '2 hours', '(1,0,0,0,0,0,0,0,0,0)');
		INSERT INTO weir.orders (pool, placed_at, kind, tenant, count) VALUES ('p', now() - interval '2 hours', 'peek', 'acme', 1)`, pruneBatch))
	must(t, s.Prune(t.Context(), store.Retention{Minutes: time.Hour}))
	for _, table := range []string{"blobs", "tenant_minutes", "orders"} {
		if n := number(t, s, `SELECT count(*) FROM weir.`+table); n > 0 {
			t.Errorf("%d %s are left", n, table)
		}
	}
}

func BenchmarkCommit(b *testing.B) {
	for _, tenants := range []int{0, 100, 10_000} {
		b.Run(fmt.Sprint(tenants, " tenants"), func(b *testing.B) {
			w := storetest.Join(b, migrated(b, pgtest.URL(b), "p"), longTTL, 0)
			var shards []store.ShardCommit
			if tenants > 0 {
				shards = append(shards, shardOf(tenants))
			}
			w.Store(noon, shards...)
			for b.Loop() {
				w.Store(noon, shards...)
			}
		})
	}
}

func BenchmarkListsOf100000Tenants(b *testing.B) {
	s := migrated(b, pgtest.URL(b), "p")
	storetest.Join(b, s, longTTL, 0).Store(noon, shardOf(100_000))
	page := store.Page{Limit: 50}
	for name, q := range map[string]store.TenantQuery{
		"backlog":   {Sort: store.ByBacklog, Page: page},
		"search":    {Sort: store.ByDelivered, Search: "T-09", Page: page},
		"last page": {Sort: store.ByRate, Page: store.Page{Offset: 99_950, Limit: 50}},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				_, _, err := s.Tenants(b.Context(), q)
				must(b, err)
			}
		})
	}
	b.Run("usage", func(b *testing.B) {
		for b.Loop() {
			_, err := s.Usage(b.Context(), store.UsageQuery{From: noon, To: noon.Add(time.Hour), Page: page})
			must(b, err)
		}
	})
}

func BenchmarkEdit100000Rules(b *testing.B) {
	s := migrated(b, pgtest.URL(b), "p")
	weight := 0
	rules := make([]policy.Rule, 100_000)
	for i := range rules {
		rules[i] = policy.Rule{Key: policy.Key{Kind: policy.Tenant, Name: fmt.Sprint("tenant-", i)}, Settings: policy.Settings{Weight: &weight}}
	}
	for b.Loop() {
		weight++
		must(b, s.EditRules(b.Context(), "benchmark", rules))
	}
}

func BenchmarkReplay100000DeadLetters(b *testing.B) {
	s := migrated(b, pgtest.URL(b), "p")
	w := storetest.Join(b, s, longTTL, 0)
	for b.Loop() {
		b.StopTimer()
		w.Store(noon, store.ShardCommit{Dead: make([]store.DeadLetter, 100_000)})
		b.StartTimer()
		_, err := s.ReplayDeadLetters(b.Context(), store.DeadFilter{})
		must(b, err)
	}
}
