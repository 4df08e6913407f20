package postgres

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// Statements that change many dead letters lock them in order of ID, so that no two deadlock.
const (
	deadColumns = `id, tenant, class, at, reason, attempts, serial IS NOT NULL`
	// deadMatches takes deadArgs, inside withLaterColumns.
	// It is planned with their values, so unused conditions cost nothing.
	deadMatches = ` FROM weir.dead_letters WHERE pool = $1
		AND ($2::bigint[] IS NULL OR id = ANY ($2)) AND ($3 = '' OR tenant = $3) AND ($4::bytea = '' OR position($4 IN folded) > 0)
		AND ($5::timestamptz IS NULL OR at >= $5) AND ($6::timestamptz IS NULL OR at < $6) AND (NOT $7 OR serial IS NOT NULL)
		AND ($8 = '' OR class = $8)`
)

func (s *Store) deadArgs(f store.DeadFilter) []any {
	if !input.IsText(f.Tenant) || !input.IsText(f.Class) {
		f.Tenant, f.Class, f.IDs = "", "", []int64{}
	}
	return []any{s.pool, f.IDs, f.Tenant, []byte(input.Fold(f.Reason)), nullable(f.From), nullable(f.To), f.Replaying, f.Class}
}

func deadFields(d *store.DeadLetter) []any {
	return []any{&d.ID, &d.Tenant, &d.Class, &d.At, (*rawText)(&d.Reason), &d.Attempts, &d.Replaying}
}

// deleteLocked deletes the rows of table that a query of their ctid finds and locks. A row changed
// while the query waited for it has a ctid that this statement cannot see, and stays.
func deleteLocked(table, query string) string {
	return `DELETE FROM weir.` + table + ` WHERE ctid = ANY (ARRAY(` + query + `))`
}

func affected(n *int64) func(pgconn.CommandTag) error {
	return func(tag pgconn.CommandTag) error {
		*n = tag.RowsAffected()
		return nil
	}
}

func (s *Store) DeadLetters(ctx context.Context, f store.DeadFilter, page store.Page) (dead []store.DeadLetter, total int64, err error) {
	if err := input.CheckPage(page); err != nil {
		return nil, 0, err
	}
	b := newBatch(beginSnapshot, noJIT)
	b.Queue(withLaterColumns(`SELECT count(*)`+deadMatches), s.deadArgs(f)...).QueryRow(into(&total))
	b.Queue(withLaterColumns(`SELECT `+deadColumns+deadMatches+` ORDER BY id DESC OFFSET $9 LIMIT $10`),
		append(s.deadArgs(f), page.Offset, page.Limit)...).Query(collect(&dead, deadFields))
	err = b.commit(ctx, s.db)
	return dead, total, failed("list dead letters", err)
}

func (s *Store) DeadLetter(ctx context.Context, id int64) (d store.DeadLetter, err error) {
	b := newBatch(beginSnapshot)
	b.Queue(withLaterColumns(`SELECT `+deadColumns+`, message FROM weir.dead_letters WHERE pool = $1 AND id = $2`), s.pool, id).
		QueryRow(into(append(deadFields(&d), &d.Message)...))
	err = b.commit(ctx, s.db)
	return d, failed("read a dead letter", err)
}

func (s *Store) DeleteDeadLetters(ctx context.Context, f store.DeadFilter) (n int64, err error) {
	b := s.beginEdit(store.FirstFormat) // keeps a replay from moving the rows
	b.Queue(useIndexes)
	b.Queue(deleteLocked("dead_letters", withLaterColumns(`SELECT ctid`+deadMatches+` AND serial IS NULL ORDER BY id FOR UPDATE`)), s.deadArgs(f)...).Exec(affected(&n))
	err = b.commit(ctx, s.db)
	return n, failed("delete dead letters", err)
}

func (s *Store) ReplayDeadLetters(ctx context.Context, f store.DeadFilter) (n int64, err error) {
	b := s.beginEdit(store.FirstFormat)
	b.Queue(useIndexes)
	b.Queue(`
		WITH locked AS (
			`+withLaterColumns(`SELECT ctid AS place, id`+deadMatches+` AND serial IS NULL ORDER BY id FOR UPDATE`)+`
		), queued AS (
			UPDATE weir.dead_letters d
			SET serial = (SELECT last_serial FROM weir.versions WHERE pool = $1) + n, replay_at = statement_timestamp()
			FROM (SELECT place, row_number() OVER (ORDER BY id) AS n FROM locked) l WHERE d.ctid = l.place
			RETURNING n
		), raised AS (
			UPDATE weir.versions SET version = version + 1, last_serial = last_serial + (SELECT max(n) FROM queued)
			WHERE pool = $1 AND EXISTS (SELECT FROM queued)
		)
		SELECT count(*) FROM queued`, s.deadArgs(f)...).QueryRow(into(&n))
	err = b.commit(ctx, s.db)
	return n, failed("replay dead letters", err)
}

func (s *Store) Replays(ctx context.Context, maxBytes int) (replays []store.Replay, err error) {
	b := newBatch(beginSnapshot, useIndexes)
	b.Queue(`
		SELECT serial, replay_at, message FROM (
			SELECT serial, replay_at, message, sum(length(message)) OVER (ORDER BY serial) - length(message) AS before
			FROM weir.dead_letters WHERE pool = $1 AND serial IS NOT NULL ORDER BY serial LIMIT $2) queued
		WHERE before < $3 ORDER BY serial`, s.pool, input.MaxReplays, max(maxBytes, 1)).
		Query(collect(&replays, func(r *store.Replay) []any { return []any{&r.Serial, &r.At, &r.Message} }))
	err = b.commit(ctx, s.db)
	return replays, failed("read the replays", err)
}

func (s *Store) FinishReplays(ctx context.Context, through int64) error {
	b := s.beginWrite(useIndexes)
	// "id + 0" keeps the planner from walking all dead letters for the sake of their order.
	b.Queue(deleteLocked("dead_letters", `
		SELECT ctid FROM weir.dead_letters WHERE pool = $1 AND serial <= $2 ORDER BY id + 0 FOR UPDATE`), s.pool, through)
	return failed("finish replays", b.commit(ctx, s.db))
}
