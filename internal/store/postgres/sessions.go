package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

const selectView = `SELECT weir.view($1)`

// storedView is what weir.view returns.
type storedView struct {
	Now     time.Time
	Version int64
	// Both formats are absent before migration 0005, and the pool's until its first edit.
	Format  int
	Workers []struct {
		ID     store.WorkerID
		Info   store.WorkerInfo
		Status store.WorkerStatus
		Format int
		Beat   int64
		SeenAt time.Time `json:"seen_at"`
	}
	// Leases has the lead's, then the shards'.
	Leases []struct {
		Owner   store.WorkerID
		Epoch   int64
		Summary store.ShardSummary
	}
}

func (sv *storedView) view() store.View {
	v := store.View{Now: sv.Now, Version: sv.Version, Format: max(sv.Format, store.FirstFormat)}
	for _, w := range sv.Workers {
		v.Workers = append(v.Workers, store.WorkerRow{
			ID: w.ID, WorkerInfo: w.Info, Format: max(w.Format, store.FirstFormat), Status: w.Status, Beat: w.Beat, SeenAt: w.SeenAt,
		})
	}
	if len(sv.Leases) == 0 {
		return v
	}
	v.Lead = sv.Leases[0].Owner
	for _, l := range sv.Leases[1:] {
		v.Shards = append(v.Shards, store.ShardRow{Owner: l.Owner, Epoch: l.Epoch, ShardSummary: l.Summary})
	}
	return v
}

func (s *Store) View(ctx context.Context) (store.View, error) {
	var v storedView
	err := s.db.QueryRow(ctx, selectView, s.pool).Scan(&v)
	return v.view(), failed("read the workers and shards", err)
}

func (s *Store) Join(ctx context.Context, p store.Pool, info store.WorkerInfo) (store.WorkerID, store.View, error) {
	var (
		id store.WorkerID
		v  storedView
	)
	b := s.beginWrite()
	b.Queue(`
		INSERT INTO weir.workers (pool, info, ttl)
		SELECT pool, $4, $5 FROM weir.pools WHERE pool = $1 AND definition = $2 AND generation = $3 FOR SHARE
		RETURNING id`, s.pool, p.Definition, p.Generation, info, info.TTL).QueryRow(into(&id))
	b.Queue(selectView, s.pool).QueryRow(into(&v))
	err := b.commit(ctx, s.db)
	if errors.Is(err, pgx.ErrNoRows) {
		err = input.ErrPoolChanged
	}
	if err != nil {
		return 0, store.View{}, failed("join the pool", err)
	}
	return id, v.view(), nil
}

func (s *Store) CapBook(ctx context.Context) (book []byte, err error) {
	err = s.db.QueryRow(ctx, `SELECT (SELECT ledger FROM weir.caps WHERE pool = $1)`, s.pool).Scan(&book)
	return book, failed("read the shared caps", err)
}

// UpdateCap takes two round trips, and holds the ledger's lock for one. Workers take turns at that
// lock, so each further trip would cost the cap much of its rate where Postgres is far away.
func (s *Store) UpdateCap(ctx context.Context, w store.WorkerID, update func([]byte, []store.WorkerID) []byte) error {
	return failed("update the shared cap", s.db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		var (
			ledger []byte
			live   []store.WorkerID
		)
		b := newBatch(begin)
		b.Queue(beginTick, s.pool, w)
		b.Queue(`INSERT INTO weir.caps (pool) VALUES ($1) ON CONFLICT DO NOTHING`, s.pool)
		b.Queue(`SELECT ledger FROM weir.caps WHERE pool = $1 FOR UPDATE`, s.pool).QueryRow(into(&ledger))
		// Read under the lock: whoever evicts w after this sees the ledger only with w's update in it.
		b.Queue(`SELECT array_agg(id ORDER BY id) FROM weir.workers WHERE pool = $1`, s.pool).QueryRow(into(&live))
		if err := conn.SendBatch(ctx, &b.Batch).Close(); err != nil {
			return err
		}
		if !slices.Contains(live, w) {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool closes the connection
			return store.ErrFenced
		}
		b = newBatch()
		b.Queue(`UPDATE weir.caps SET ledger = $2 WHERE pool = $1`, s.pool, update(ledger, live))
		b.Queue(`COMMIT`)
		return conn.SendBatch(ctx, &b.Batch).Close()
	}))
}
