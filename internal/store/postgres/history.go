package postgres

import (
	"context"
	"errors"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

const editColumns = `coalesce(version, 0), at, author, kind, name, temporary, before, after, expires_at`

func editFields(e *store.Edit) []any {
	return []any{&e.ID, &e.At, (*rawText)(&e.By), kindField(&e.Key), &e.Name, &e.Temporary, &e.Before, &e.After, optional(&e.ExpiresAt)}
}

func (s *Store) History(ctx context.Context, name string, limit int) (edits []store.Edit, err error) {
	if err := input.CheckPage(store.Page{Limit: limit}); err != nil || !input.IsText(name) {
		return nil, err
	}
	b := newBatch(beginSnapshot, useIndexes)
	b.Queue(withLaterColumns(`
		SELECT `+editColumns+` FROM weir.edits
		WHERE pool = $1 AND ($2 = '' OR name = $2) ORDER BY id DESC LIMIT $3`), s.pool, name, limit).
		Query(collect(&edits, editFields))
	err = b.commit(ctx, s.db)
	return edits, failed("read the history", err)
}

func (s *Store) Undoable(ctx context.Context, id int64) (changes []store.Undoable, err error) {
	b := newBatch(beginSnapshot, noJIT)
	b.Queue(`
		SELECT `+editColumns+`, before_expires_at, before_whole FROM weir.edits
		WHERE pool = $1 AND version = $2 AND at > now() - $3::interval ORDER BY id`, s.pool, id, store.UndoWithin).
		Query(collect(&changes, func(u *store.Undoable) []any {
			return append(editFields(&u.Edit), optional(&u.BeforeExpiresAt), &u.BeforeWhole)
		}))
	err = b.commit(ctx, s.db)
	return changes, failed("read an edit", err)
}

// dropOldSecrets forgets what was kept for edits that can no longer be undone.
func (s *Store) dropOldSecrets(ctx context.Context) error {
	for dropped := int64(pruneBatch); dropped == pruneBatch; {
		b := s.beginWrite(useIndexes)
		b.Queue(`
			UPDATE weir.edits SET before_whole = NULL WHERE ctid = ANY (ARRAY(
				SELECT ctid FROM weir.edits WHERE pool = $1 AND before_whole IS NOT NULL AND at <= now() - $2::interval
				ORDER BY at LIMIT $3 FOR UPDATE SKIP LOCKED))`, s.pool, store.UndoWithin, pruneBatch).Exec(affected(&dropped))
		if err := failed("prune former secrets", b.commit(ctx, s.db)); errors.Is(err, errOldSchema) {
			return nil // it keeps none
		} else if err != nil {
			return err
		}
	}
	return nil
}
