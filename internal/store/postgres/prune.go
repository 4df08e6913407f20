package postgres

import (
	"context"
	"time"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// pruneBatch is the most rows that one transaction of Prune removes.
const pruneBatch = 5000

func (s *Store) Prune(ctx context.Context, keep store.Retention) error {
	if keep.Minutes > 0 {
		// Old minutes in tenants' rows are hidden, not cleared: only owners may lock those rows.
		b := s.beginWrite()
		b.Queue(`UPDATE weir.pools SET minutes_from = now() - $2::interval WHERE pool = $1`, s.pool, keep.Minutes)
		if err := b.commit(ctx, s.db); err != nil {
			return failed("prune minutes", err)
		}
	}
	for _, p := range []expiry{
		{"orders", "placed_at", "true", input.OrderLifetime},
		{"blobs", "freed_at", "true", input.FreedBlobLifetime},
		{"dead_letters", "at", "serial IS NULL", keep.DeadLetters},
		{"shard_minutes", "minute", "true", keep.Minutes},
		{"tenant_minutes", "minute", "isfinite(minute)", keep.Minutes},
	} {
		if err := s.prune(ctx, p); err != nil {
			return failed("prune "+p.table, err)
		}
	}
	return s.dropOldSecrets(ctx)
}

// expiry names the rows of a table that meet a condition and whose time is more than age ago.
type expiry struct {
	table, time, condition string
	age                    time.Duration
}

func (s *Store) prune(ctx context.Context, e expiry) error {
	if e.age <= 0 {
		return nil
	}
	sql := deleteLocked(e.table, `
		SELECT ctid FROM weir.`+e.table+` WHERE pool = $1 AND `+e.condition+` AND `+e.time+` < now() - $2::interval
		ORDER BY `+e.time+` LIMIT $3 FOR UPDATE SKIP LOCKED`)
	for removed := int64(pruneBatch); removed == pruneBatch; {
		b := s.beginWrite(useIndexes)
		b.Queue(sql, s.pool, e.age, pruneBatch).Exec(affected(&removed))
		if err := b.commit(ctx, s.db); err != nil {
			return err
		}
	}
	return nil
}
