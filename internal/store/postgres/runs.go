package postgres

import (
	"context"
	"math"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/store"
)

// In these queries, "count >= 0" and "shard >= 0" choose an index: see migrations/0001_tables.sql.
const (
	selectRuns = `
		WITH RECURSIVE walk (n, tenant, first, low, count, entries, total) AS (
			SELECT n, tenant, first, NULL::bigint, 0, NULL::bytea, 0::bigint
			FROM unnest($2::text[], $3::bigint[]) WITH ORDINALITY u (tenant, first, n)
			UNION ALL
			SELECT w.n, w.tenant, r.*, w.total + r.count FROM walk w, LATERAL (
				SELECT first, low, count, entries FROM weir.runs
				WHERE pool = $1 AND tenant = w.tenant AND first > w.first AND first <= (w.first` + sameSide + `) ORDER BY first LIMIT 1) r
			WHERE w.total < $4
		)
		SELECT n - 1, tenant, first, low, count, entries FROM walk WHERE low IS NOT NULL ORDER BY n, first`

	// The first subquery spares a tenant with no later run a walk through all its earlier ones.
	selectFloors = `
		SELECT coalesce((
			SELECT (SELECT low FROM weir.runs
				WHERE pool = $1 AND tenant = later.tenant AND first + 0 > u.first AND first + 0 <= (u.first` + sameSide + `)
					AND count >= 0 ORDER BY low LIMIT 1)
			FROM weir.runs later WHERE pool = $1 AND tenant = u.tenant AND first > u.first AND first <= (u.first` + sameSide + `) LIMIT 1), $4)
		FROM unnest($2::text[], $3::bigint[]) WITH ORDINALITY u (tenant, first, n) ORDER BY n`

	selectLowestRuns = `
		SELECT tenant, first, low, count, entries FROM weir.runs
		WHERE pool = $1 AND shard = $2 AND shard >= 0 ORDER BY low LIMIT $3`
)

func runFields(r *store.Run) []any {
	return []any{&r.Tenant, (*storedFirst)(&r.RunKey), &r.Low, &r.Count, &r.Entries}
}

func splitKeys(keys []store.RunKey) (tenants []string, firsts []int64) {
	for _, k := range keys {
		tenants, firsts = append(tenants, laneOf(k)), append(firsts, firstOf(k))
	}
	return tenants, firsts
}

func (s *Store) Runs(ctx context.Context, after []store.RunKey, entries int) ([][]store.Run, error) {
	found := make([][]store.Run, len(after))
	tenants, firsts := splitKeys(after)
	b := newBatch(beginSnapshot, useIndexes)
	b.Queue(selectRuns, s.pool, tenants, firsts, max(entries, 1)).Query(func(rows pgx.Rows) error {
		var (
			i int
			r store.Run
		)
		_, err := pgx.ForEachRow(rows, append([]any{&i}, runFields(&r)...), func() error {
			found[i] = append(found[i], r)
			return nil
		})
		return err
	})
	return found, failed("read the backlog index", b.commit(ctx, s.db))
}

func (s *Store) Floors(ctx context.Context, after []store.RunKey) (floors []int64, err error) {
	tenants, firsts := splitKeys(after)
	b := newBatch(beginSnapshot, useIndexes)
	b.Queue(selectFloors, s.pool, tenants, firsts, int64(math.MaxInt64)).
		Query(collect(&floors, func(low *int64) []any { return []any{low} }))
	err = b.commit(ctx, s.db)
	return floors, failed("read the backlog's floors", err)
}

func (s *Store) LowestRuns(ctx context.Context, shard, limit int) (runs []store.Run, err error) {
	b := newBatch(beginSnapshot, useIndexes)
	b.Queue(selectLowestRuns, s.pool, shard, max(limit, 0)).Query(collect(&runs, runFields))
	err = b.commit(ctx, s.db)
	return runs, failed("read the lowest runs", err)
}
