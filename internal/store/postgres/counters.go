package postgres

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// counterNames follows the order of the type weir.counters, as store.Counters.Fields does.
const counterNames = "received, delivered, deferred, dead, dropped, lost, retried, repeats, shadowed, cost"

var counterSums = func() string {
	names := strings.Split(counterNames, ", ")
	for i, name := range names {
		names[i] = sumOf(name) + " AS " + name
	}
	return strings.Join(names, ", ")
}()

// sumOf adds up a counter, and stops at the ends of bigint.
func sumOf(counter string) string {
	return fmt.Sprintf("greatest(least(coalesce(sum((counters).%s), 0), %d), %d)::bigint", counter, int64(math.MaxInt64), int64(math.MinInt64))
}

func counterFields(c *store.Counters) (fields []any) {
	for _, n := range c.Fields() {
		fields = append(fields, n)
	}
	return fields
}

func appendCounters(to []int64, c store.Counters) []int64 {
	for _, n := range c.Fields() {
		to = append(to, *n)
	}
	return to
}

const (
	// tenantMinutes joins the past minutes with those still in the tenants' rows.
	tenantMinutes = `(
		SELECT pool, tenant, minute, counters FROM weir.tenant_minutes
		UNION ALL
		SELECT pool, tenant, minute, minute_counters FROM weir.tenants WHERE weir.had_traffic(minute_counters)) m`
	inSpan = ` WHERE pool = $1 AND minute >= $2 AND minute < $3 AND minute >= (SELECT minutes_from FROM weir.pools WHERE pool = $1)`
)

func (s *Store) Totals(ctx context.Context) (c store.Counters, err error) {
	err = s.db.QueryRow(ctx, `SELECT `+counterSums+` FROM weir.shard_totals WHERE pool = $1`, s.pool).Scan(counterFields(&c)...)
	return c, failed("read the totals", err)
}

func (s *Store) Minutes(ctx context.Context, tenant string, from, to time.Time) (minutes []store.Minute, err error) {
	if !input.IsText(tenant) {
		return nil, nil
	}
	source, args := `weir.shard_minutes`+inSpan, []any{s.pool, from, to}
	if tenant != "" {
		source, args = tenantMinutes+inSpan+` AND tenant = $4`, append(args, tenant)
	}
	b := newBatch(beginSnapshot, noJIT)
	b.Queue(`SELECT minute, `+counterSums+` FROM `+source+` GROUP BY minute ORDER BY minute`, args...).
		Query(collect(&minutes, func(m *store.Minute) []any { return append([]any{&m.At}, counterFields(&m.Counters)...) }))
	err = b.commit(ctx, s.db)
	return minutes, failed("read the minutes", err)
}
