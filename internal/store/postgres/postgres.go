// Package postgres keeps a pool's store in the schema "weir". It uses no session state, so it
// works behind PgBouncer in transaction mode. Times are kept to the microsecond.
package postgres

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgtype/zeronull"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// Store implements store.Store.
type Store struct {
	pool string
	db   *pgxpool.Pool
	// ticks serves Commit alone, so that no number of slow reads can cost a worker its leases.
	ticks   *pgxpool.Pool
	ownsDB  bool
	formats store.Formats
	// prunedThrough is the last tenant that Prune has looked at.
	prunedThrough atomic.Pointer[string]
}

var _ store.Store = (*Store)(nil)

// Open returns the store of the named pool. It connects on first use.
func Open(url, pool string) (*Store, error) {
	db, err := NewPool(url)
	if err != nil {
		return nil, err
	}
	s, err := Borrow(db, pool)
	if err != nil {
		db.Close()
		return nil, err
	}
	s.ownsDB = true
	return s, nil
}

// Borrow returns the store of the named pool on the caller's connections, which Close leaves open.
// Commits get a connection of their own, made like those of db, so that a caller who has all of
// db's in use cannot cost a worker its leases.
func Borrow(db *pgxpool.Pool, pool string) (*Store, error) {
	if pool == "" || !input.IsText(pool) {
		return nil, fmt.Errorf("%.64q cannot be a pool's name", pool)
	}
	cfg := db.Config()
	// In these modes pgx does not learn the types of parameters, and cannot encode the store's.
	if mode := cfg.ConnConfig.DefaultQueryExecMode; mode == pgx.QueryExecModeExec || mode == pgx.QueryExecModeSimpleProtocol {
		return nil, fmt.Errorf("the pgx pool's query mode is %q: use pgx's default, or QueryExecModeCacheDescribe behind PgBouncer", mode)
	}
	cfg.MinConns, cfg.MinIdleConns = 0, 0
	ticks, err := pgxpool.NewWithConfig(context.Background(), cfg)
	if err != nil {
		return nil, err
	}
	return &Store{pool: pool, db: db, ticks: ticks, formats: store.Known()}, nil
}

// Ping reports whether the database answers.
func (s *Store) Ping(ctx context.Context) error { return failed("reach Postgres", s.db.Ping(ctx)) }

// Close waits for calls in progress, and closes the connections that the store opened.
func (s *Store) Close() {
	s.ticks.Close()
	if s.ownsDB {
		s.db.Close()
	}
}

// The locking here needs a fresh snapshot for each statement, whatever the server's default is.
const (
	begin         = `BEGIN ISOLATION LEVEL READ COMMITTED`
	beginSnapshot = `BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY`
	durable       = `SELECT weir.begin_write('10 seconds')`
	beginTick     = `SELECT weir.begin_tick($1, $2)`
	useIndexes    = `SELECT weir.use_indexes()`
	// Compiling takes longer than any of the lists does.
	noJIT = `SET LOCAL jit = off`
	// A worker reads many shards at once. Were each to scan the whole table, or start more
	// processes, they would only be in each other's way.
	noSeqScan  = `SET LOCAL enable_seqscan = off`
	noParallel = `SET LOCAL max_parallel_workers_per_gather = 0`
)

// batch is a transaction that takes one round trip.
type batch struct{ pgx.Batch }

func newBatch(first ...string) *batch {
	b := &batch{}
	for _, sql := range first {
		b.Queue(sql)
	}
	return b
}

// commit sends the batch. If it fails, the pool closes the connection, which rolls back.
func (b *batch) commit(ctx context.Context, db *pgxpool.Pool) error {
	b.Queue(`COMMIT`)
	return db.SendBatch(ctx, &b.Batch).Close()
}

// commitIf sends the batch, and commits in a second round trip if check then passes.
func (b *batch) commitIf(ctx context.Context, db *pgxpool.Pool, check func() error) error {
	return db.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		if err := conn.SendBatch(ctx, &b.Batch).Close(); err != nil {
			return err
		}
		if refusal := check(); refusal != nil {
			_, _ = conn.Exec(ctx, `ROLLBACK`) // if this fails, the pool closes the connection
			return refusal
		}
		_, err := conn.Exec(ctx, `COMMIT`)
		return err
	})
}

// beginWrite starts a durable transaction of this build's.
func (s *Store) beginWrite(more ...string) *batch {
	return newBatch(append([]string{begin, durable, s.declareFormat()}, more...)...)
}

// write runs f in a durable transaction of several round trips.
func (s *Store) write(ctx context.Context, f func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, s.db, pgx.TxOptions{BeginQuery: strings.Join([]string{begin, durable, s.declareFormat(), noJIT}, ";")}, f)
}

// into scans a statement's only row.
func into(dest ...any) func(pgx.Row) error {
	return func(row pgx.Row) error { return row.Scan(dest...) }
}

// collect scans each of a statement's rows into the fields of a new element of list.
func collect[T any](list *[]T, fields func(*T) []any) func(pgx.Rows) error {
	return func(rows pgx.Rows) (err error) {
		*list, err = pgx.AppendRows(*list, rows, func(row pgx.CollectableRow) (v T, err error) {
			err = row.Scan(fields(&v)...)
			return v, err
		})
		return err
	}
}

// nullable stores the zero time as null, and optional reads it back.
func nullable(t time.Time) pgtype.Timestamptz { return pgtype.Timestamptz{Time: t, Valid: !t.IsZero()} }

func optional(t *time.Time) *zeronull.Timestamptz { return (*zeronull.Timestamptz)(t) }

// rawText scans a bytea into a string.
type rawText string

func (t *rawText) ScanBytes(b []byte) error {
	*t = rawText(b)
	return nil
}
