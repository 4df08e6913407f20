package postgres

import (
	"context"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

const (
	usageFrom = `(SELECT coalesce(usage_from, minutes_from) FROM weir.pools WHERE pool = $1)`
	// keptUsage has days beside minutes. A minute in a tenant's row counts even if it is past its
	// retention, since it reaches its day only after it has left the row. isfinite chooses an index.
	keptUsage = `(
		SELECT * FROM ` + tenantMinutes + ` WHERE isfinite(minute) AND minute >= ` + usageFrom + `
		UNION ALL
		SELECT pool, tenant, day, counters FROM weir.tenant_days
		WHERE isfinite(day) AND day >= date_trunc('day', ` + usageFrom + `, 'UTC')) u
		WHERE pool = $1 AND minute >= $2 AND minute < $3`
)

// hasDays is false on a schema that a command meets before any new worker has migrated it.
func (s *Store) hasDays(ctx context.Context) (has bool, err error) {
	err = s.db.QueryRow(ctx, `SELECT to_regclass('weir.tenant_days') IS NOT NULL`).Scan(&has)
	return has, failed("read the schema", err)
}

func (s *Store) UsageKept(ctx context.Context) (k store.Kept, err error) {
	// The row's JSON lacks usage_from on an older schema, where naming the column would fail.
	err = s.db.QueryRow(ctx, `
		SELECT nullif(max(coalesce((to_jsonb(p) ->> 'usage_from')::timestamptz, minutes_from)), '-infinity'),
			nullif(max(minutes_from), '-infinity')
		FROM weir.pools p WHERE pool = $1`, s.pool).Scan(optional(&k.From), optional(&k.MinutesFrom))
	return k, failed("read how long usage is kept", err)
}

func (s *Store) Usage(ctx context.Context, q store.UsageQuery) (usage []store.Usage, err error) {
	if err := input.CheckPage(q.Page); err != nil {
		return nil, err
	}
	source, rank := keptUsage, sumOf("delivered")
	if has, err := s.hasDays(ctx); err != nil {
		return nil, err
	} else if !has {
		source = tenantMinutes + inSpan + ` AND isfinite(minute)`
	}
	if q.ByName {
		rank = `0`
	}
	b := newBatch(beginSnapshot, noJIT, `SET LOCAL work_mem = '32MB'`)
	// Rank by one counter, and add up all ten only for the page.
	b.Queue(`
		SELECT name, sums.* FROM (
			SELECT tenant AS name, `+rank+` AS rank FROM `+source+` GROUP BY tenant ORDER BY rank DESC, name OFFSET $4 LIMIT $5
		) page, LATERAL (SELECT `+counterSums+` FROM `+source+` AND tenant = page.name) sums
		ORDER BY rank DESC, name`, s.pool, q.From, q.To, q.Offset, q.Limit).
		Query(collect(&usage, func(u *store.Usage) []any { return append([]any{&u.Tenant}, counterFields(&u.Counters)...) }))
	err = b.commit(ctx, s.db)
	return usage, failed("read the usage", err)
}

// addToDays takes the minutes that one statement has deleted, so that each counts exactly once.
var addToDays = `
	INSERT INTO weir.tenant_days AS d (pool, tenant, day, counters)
	SELECT $1, tenant, day, ROW(` + counterNames + `)::weir.counters FROM (
		SELECT tenant, date_trunc('day', minute, 'UTC') AS day, ` + counterSums + ` FROM gone
		WHERE minute >= ` + usageFrom + ` GROUP BY 1, 2 ORDER BY 1, 2) sums
	ON CONFLICT (pool, tenant, day) DO UPDATE SET counters = weir.plus(d.counters, excluded.counters)`
