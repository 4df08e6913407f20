package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

const selectPool = `SELECT definition, generation FROM weir.pools WHERE pool = $1`

func (s *Store) Define(ctx context.Context, d store.Definition) (stored store.Pool, created bool, err error) {
	if err := input.CheckDefinition(d); err != nil {
		return stored, false, err
	}
	b := s.beginWrite()
	b.Queue(`
		WITH created AS (
			INSERT INTO weir.pools (pool, definition) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING pool
		), leases AS (
			INSERT INTO weir.shards (pool, shard) SELECT pool, generate_series(-1, $3 - 1) FROM created
		)
		SELECT EXISTS (SELECT FROM created)`, s.pool, d, d.Shards).QueryRow(into(&created))
	b.Queue(selectPool, s.pool).QueryRow(into(&stored.Definition, &stored.Generation))
	err = b.commit(ctx, s.db)
	return stored, created, failed("define the pool", err)
}

func (s *Store) Pool(ctx context.Context) (p store.Pool, err error) {
	err = s.db.QueryRow(ctx, selectPool, s.pool).Scan(&p.Definition, &p.Generation)
	return p, failed("read the pool", err)
}

func (s *Store) Redefine(ctx context.Context, d store.Definition) error {
	if err := input.CheckDefinition(d); err != nil {
		return err
	}
	hasClasses, err := s.hasClasses(ctx)
	if err != nil {
		return err
	}
	return failed("redefine the pool", s.whileStopped(ctx, func(tx pgx.Tx) error {
		var waiting bool
		err := tx.QueryRow(ctx, `
			UPDATE weir.pools SET definition = $2 WHERE pool = $1
			RETURNING EXISTS (SELECT FROM weir.runs WHERE pool = $1) OR EXISTS (SELECT FROM weir.journal WHERE pool = $1) OR EXISTS (
				SELECT FROM weir.shards
				WHERE pool = $1 AND (summary ->> 'backlog')::bigint + (summary ->> 'held')::bigint > 0)`,
			s.pool, d).Scan(&waiting)
		if err != nil {
			return err
		}
		if waiting {
			return store.ErrBacklog
		}
		return s.reshard(ctx, tx, d.Shards, hasClasses)
	}))
}

func (s *Store) reshard(ctx context.Context, tx pgx.Tx, shards int, hasClasses bool) error {
	var names []string
	if err := tx.QueryRow(ctx, `SELECT array_agg(tenant) FROM weir.tenants WHERE pool = $1`, s.pool).Scan(&names); err != nil {
		return err
	}
	homes := make([]int32, len(names))
	for i, name := range names {
		homes[i] = int32(message.ShardOf(name, shards))
	}
	b := newBatch(`SET LOCAL enable_nestloop = off`)
	b.Queue(`DELETE FROM weir.shards WHERE pool = $1 AND shard >= $2`, s.pool, shards)
	b.Queue(`INSERT INTO weir.shards (pool, shard) SELECT $1, generate_series(0, $2 - 1) ON CONFLICT DO NOTHING`, s.pool, shards)
	b.Queue(`
		UPDATE weir.tenants t SET shard = u.shard FROM unnest($2::text[], $3::integer[]) u (tenant, shard)
		WHERE t.pool = $1 AND t.tenant = u.tenant AND t.shard <> u.shard`, s.pool, names, homes)
	if hasClasses {
		b.Queue(`
			UPDATE weir.classes c SET shard = t.shard FROM weir.tenants t
			WHERE c.pool = $1 AND t.pool = $1 AND c.tenant = t.tenant AND c.shard <> t.shard`, s.pool)
	}
	return tx.SendBatch(ctx, &b.Batch).Close()
}

func (s *Store) NextGeneration(ctx context.Context) error {
	return failed("raise the pool's generation", s.whileStopped(ctx, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `UPDATE weir.pools SET generation = generation + 1 WHERE pool = $1`, s.pool)
		if err == nil && tag.RowsAffected() == 0 {
			return pgx.ErrNoRows
		}
		return err
	}))
}

// poolTables starts with versions, which waits for an edit in progress and holds back the next.
// Later tables follow pools by their references.
var poolTables = []string{
	"versions", "rules", "edits", "orders", "dead_letters", "blobs", "caps", "runs", "journal",
	"tenants", "tenant_minutes", "shard_totals", "shard_minutes", "shards", "pools",
}

func (s *Store) DeletePool(ctx context.Context) error {
	return failed("delete the pool", s.whileStopped(ctx, func(tx pgx.Tx) error {
		b := newBatch()
		for _, table := range poolTables {
			b.Queue(`DELETE FROM weir.`+table+` WHERE pool = $1`, s.pool)
		}
		return tx.SendBatch(ctx, &b.Batch).Close()
	}))
}

// whileStopped runs change unless a worker is live. It holds back those that join, and ends the
// lapsed sessions: their workers may only be frozen.
func (s *Store) whileStopped(ctx context.Context, change func(pgx.Tx) error) error {
	return s.write(ctx, func(tx pgx.Tx) error {
		var running bool
		b := newBatch()
		b.Queue(selectPool+` FOR UPDATE`, s.pool)
		b.Queue(`DELETE FROM weir.workers WHERE pool = $1 AND seen_at + ttl <= clock_timestamp()`, s.pool)
		b.Queue(`SELECT EXISTS (SELECT FROM weir.workers WHERE pool = $1)`, s.pool).QueryRow(into(&running))
		if err := tx.SendBatch(ctx, &b.Batch).Close(); err != nil {
			return err
		}
		if running {
			return store.ErrRunning
		}
		return change(tx)
	})
}
