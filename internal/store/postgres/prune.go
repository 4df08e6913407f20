package postgres

import (
	"context"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// pruneBatch is the most rows that one transaction of Prune removes.
const pruneBatch = 5000

// oldestEdits spares the history an index by time: its IDs are in that order.
const oldestEdits = `id = ANY (ARRAY(SELECT id FROM weir.edits WHERE pool = $1 ORDER BY id LIMIT $3))`

func (s *Store) Prune(ctx context.Context, keep store.Retention) error {
	hasDays, err := s.hasDays(ctx)
	if err != nil {
		return err
	}
	if err := s.moveHorizons(ctx, keep, hasDays); err != nil {
		return failed("prune minutes", err)
	}
	minutes := expiry{table: "tenant_minutes", time: "minute", condition: "isfinite(minute)", age: keep.Minutes}
	days := expiry{table: "tenant_days", time: "day", condition: "isfinite(day)"}
	if hasDays {
		minutes.then = addToDays
		if usage := keep.Usage(); usage > 0 {
			days.age = usage + store.Day
		}
	}
	for _, p := range []expiry{
		{table: "orders", time: "placed_at", condition: "true", age: input.OrderLifetime},
		{table: "blobs", time: "freed_at", condition: "true", age: input.FreedBlobLifetime},
		{table: "dead_letters", time: "at", condition: "serial IS NULL", age: keep.DeadLetters},
		{table: "shard_minutes", time: "minute", condition: "true", age: keep.Minutes},
		{table: "edits", time: "at", condition: oldestEdits, age: keep.History},
		minutes, days,
	} {
		if err := s.prune(ctx, p); err != nil {
			return failed("prune "+p.table, err)
		}
	}
	if err := s.dropOldSecrets(ctx); err != nil {
		return err
	}
	if err := s.pruneClasses(ctx); err != nil {
		return err
	}
	return failed("prune tenants", s.pruneTenants(ctx, keep.Tenants))
}

// moveHorizons records what is about to go. A longer retention brings nothing back, so they only move on.
// Old minutes in tenants' rows are hidden this way, not cleared: commits must not wait for those rows.
func (s *Store) moveHorizons(ctx context.Context, keep store.Retention, hasDays bool) error {
	if keep.Minutes <= 0 {
		return nil
	}
	b := s.beginWrite()
	if hasDays {
		b.Queue(`
			UPDATE weir.pools SET usage_from = greatest(
				coalesce(usage_from, minutes_from), date_trunc('day', now() - nullif($2::interval, '0'), 'UTC'))
			WHERE pool = $1`, s.pool, keep.Usage())
	}
	b.Queue(`UPDATE weir.pools SET minutes_from = greatest(minutes_from, now() - $2::interval) WHERE pool = $1`, s.pool, keep.Minutes)
	return b.commit(ctx, s.db)
}

// expiry names the rows of a table that meet a condition and whose time is more than age ago.
type expiry struct {
	table, time, condition string
	age                    time.Duration
	// then, if set, is a statement that reads the deleted rows as "gone".
	then string
}

func (s *Store) prune(ctx context.Context, e expiry) error {
	if e.age <= 0 {
		return nil
	}
	sql := deleteLocked(e.table, `
		SELECT ctid FROM weir.`+e.table+` WHERE pool = $1 AND `+e.condition+` AND `+e.time+` < now() - $2::interval
		ORDER BY `+e.time+` LIMIT $3 FOR UPDATE SKIP LOCKED`)
	if e.then != "" {
		sql = `WITH gone AS (` + sql + ` RETURNING *), kept AS (` + e.then + `) SELECT FROM gone`
	}
	for removed := int64(pruneBatch); removed == pruneBatch; {
		b := s.beginWrite(useIndexes)
		b.Queue(sql, s.pool, e.age, pruneBatch).Exec(affected(&removed))
		if err := b.commit(ctx, s.db); err != nil {
			return err
		}
	}
	return nil
}

// tenantBatches bounds how many batches of tenants one call of Prune looks at. No index finds the
// idle ones: it would change with every write of a row.
const tenantBatches = 20

// pruneIdleTenants looks at the next $4 tenants after $3, and returns the last if there may be more.
//
// A commit moves a row's minute without locking the row, but it has locked the shard's by then. So
// only with that lock can the minute be moved here, and be counted once.
const pruneIdleTenants = `
	WITH next AS (
		SELECT tenant, shard, ` + idleTenant + ` AS idle FROM weir.tenants WHERE pool = $1 AND tenant > $3 ORDER BY tenant LIMIT $4
	), locked AS (
		SELECT shard FROM weir.shards WHERE pool = $1 AND shard = ANY (ARRAY(SELECT DISTINCT shard FROM next WHERE idle)) FOR SHARE SKIP LOCKED
	), gone AS (
		DELETE FROM weir.tenants WHERE pool = $1 AND ` + idleTenant + ` AND tenant = ANY (ARRAY(
			SELECT tenant FROM next WHERE idle AND shard = ANY (ARRAY(SELECT shard FROM locked))
				AND NOT EXISTS (SELECT FROM weir.classes c WHERE c.pool = $1 AND c.tenant = next.tenant OFFSET 0)))
		RETURNING tenant, minute, minute_counters
	), kept AS (
		INSERT INTO weir.tenant_minutes AS m (pool, tenant, minute, counters)
		SELECT $1, * FROM gone WHERE weir.had_traffic(minute_counters)
		ON CONFLICT (pool, tenant, minute) DO UPDATE SET counters = weir.plus(m.counters, excluded.counters)
	)
	SELECT CASE WHEN count(*) = $4 THEN max(tenant) ELSE '' END FROM next`

const idleTenant = `(backlog + held = 0 AND updated_at < now() - $2::interval AND coalesce(keep_until, '-infinity') < now())`

func (s *Store) pruneTenants(ctx context.Context, age time.Duration) error {
	for i := 0; i < tenantBatches && age > 0; i++ {
		var after, last string
		if reached := s.prunedThrough.Load(); reached != nil {
			after = *reached
		}
		b := s.beginWrite(useIndexes)
		b.Queue(pruneIdleTenants, s.pool, age, after, pruneBatch).QueryRow(into(&last))
		if err := b.commit(ctx, s.db); err != nil {
			return err
		}
		if s.prunedThrough.Store(&last); last == "" {
			break
		}
	}
	return nil
}
