package metrics

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/internal/store/storetest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// largePool serves a pool in Postgres with 256 shards and 100,000 tenants, half with a backlog.
func largePool(t testing.TB, watch ...string) site {
	url, ctx := pgtest.URL(t), t.Context()
	s, err := postgres.Open(url, "p")
	must(t, err)
	t.Cleanup(s.Close)
	_, err = s.Migrate(ctx)
	must(t, err)
	definition := storetest.Definition
	definition.Shards = 256
	_, _, err = s.Define(ctx, definition)
	must(t, err)

	conn, err := pgx.Connect(ctx, url)
	must(t, err)
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, `
		INSERT INTO weir.tenants (pool, tenant, shard, updated_at, backlog, held, cost, oldest, rate, throttle,
			minute, minute_counters, counters, waiting_on)
		SELECT 'p', 'tenant-' || n, n % 256, now(), n % 2 * n, 0, 0, now() - n * interval '1 ms', 0, 1, now(), c, c, 'limit'
		FROM generate_series(1, 100000) n, CAST('(1,0,0,0,0,0,0,0,0,0)' AS weir.counters) c;
		ANALYZE weir.tenants`)
	must(t, err)
	return serve(t, s, onLoopback, 10, watch...)
}

func TestLargePoolHasFewLines(t *testing.T) {
	var watch []string
	for n := range 200 {
		watch = append(watch, fmt.Sprint("tenant-", n+1))
	}
	m := largePool(t, watch...)
	m.census.refresh(t.Context())
	m.pool.refresh(t.Context())
	m.want(`weir_pool_tenants 100000`, `weir_pool_backlog_tenants 50000`, `weir_pool_shards{state="unowned"} 256`,
		`weir_tenant_backlog_messages{tenant="tenant-99999"} 99999`)
	if n := len(m.tenants()); n != 210 {
		t.Errorf("%d tenants have series", n)
	}
	if lines := strings.Count(m.text(""), "\n"); lines >= 3000 {
		t.Errorf("%d lines", lines)
	}
}

func BenchmarkLargePool(b *testing.B) {
	m := largePool(b)
	b.Run("scan", func(b *testing.B) {
		for b.Loop() {
			_, err := m.census.read(b.Context())
			must(b, err)
		}
	})
	b.Run("scrape", func(b *testing.B) {
		m.census.refresh(b.Context())
		for b.Loop() {
			b.ReportMetric(float64(strings.Count(m.text(""), "\n")), "lines")
		}
	})
}
