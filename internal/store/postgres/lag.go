package postgres

import (
	"context"
	"time"

	"github.com/weir/weir/internal/store"
)

func (s *Store) PutLag(ctx context.Context, l store.LagSample) error {
	b := s.beginWrite(useIndexes)
	b.Queue(`
		WITH added AS (
			INSERT INTO weir.lag (pool, at, source, inbox_records, ready_tenants) VALUES ($1, $2, $3, $4, $5)
			ON CONFLICT DO NOTHING RETURNING at)
		DELETE FROM weir.lag WHERE pool = $1 AND at < (SELECT at - $6::interval FROM added)`,
		s.pool, l.At, l.Source, l.InboxRecords, l.ReadyTenants, store.LagLifetime)
	return failed("store a sample of lag", b.commit(ctx, s.db))
}

func (s *Store) LagSamples(ctx context.Context, from time.Time, step time.Duration) (samples []store.LagSample, err error) {
	b := newBatch(beginSnapshot, noJIT)
	b.Queue(`
		SELECT max(at), max(source), max(inbox_records), max(ready_tenants) FROM weir.lag WHERE pool = $1 AND at >= $2
		GROUP BY floor(extract(epoch FROM at))::bigint / $3 ORDER BY 1`, s.pool, from, int64(step.Seconds())).
		Query(collect(&samples, func(l *store.LagSample) []any { return []any{&l.At, &l.Source, &l.InboxRecords, &l.ReadyTenants} }))
	err = b.commit(ctx, s.db)
	return samples, failed("read the samples of lag", err)
}
