package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// mayHoldSecrets follows the text of settings.
const mayHoldSecrets = ` ~ '"(url|secrets|headers)"'`

// copies are the settings in one row of rules or of their history.
type copies struct {
	input.Copies
	row pgtype.TID
	id  int64
}

func copiesFields(c *copies) []any {
	return []any{&c.row, &c.id, kindField(&c.Key), &c.Name, &c.Temporary, &c.Whole, &c.Redacted[0], &c.Redacted[1]}
}

// RewriteSecrets takes the rules first, so that no edit can copy an old form into history that it has passed.
func (s *Store) RewriteSecrets(ctx context.Context, change func(policy.Key, policy.Settings) policy.Settings) (n store.Rewritten, err error) {
	err = s.write(ctx, func(tx pgx.Tx) error {
		var rules []copies
		b := newBatch()
		s.lockVersion(b, store.SecondFormat)
		b.Queue(`
			SELECT ctid, 0, kind, name, temporary, settings, redacted, NULL::json FROM weir.rules
			WHERE pool = $1 AND settings::text`+mayHoldSecrets+` FOR UPDATE`, s.pool).Query(collect(&rules, copiesFields))
		if err := tx.SendBatch(ctx, &b.Batch).Close(); err != nil {
			return err
		}
		n.Rules, err = s.rewrite(ctx, tx, rules, change, `
			WITH raised AS (UPDATE weir.versions SET version = version + 1 WHERE pool = $1 RETURNING version)
			UPDATE weir.rules r SET settings = u.whole, redacted = u.one, version = (SELECT version FROM raised)`)
		return err
	})
	if older := olderWorkers(err); older != nil {
		return n, s.formats.OlderWorkers(store.SecondFormat, older)
	}
	for after, more := int64(0), true; err == nil && more; {
		err = s.write(ctx, func(tx pgx.Tx) error {
			var edits []copies
			b := newBatch()
			b.Queue(`
				SELECT ctid, id, kind, name, temporary, before_whole, before, after FROM weir.edits
				WHERE pool = $1 AND id > $2 AND concat(before, after)`+mayHoldSecrets+` ORDER BY id LIMIT $3 FOR UPDATE`,
				s.pool, after, pruneBatch).Query(collect(&edits, copiesFields))
			if err := tx.SendBatch(ctx, &b.Batch).Close(); err != nil {
				return err
			}
			if more = len(edits) == pruneBatch; more {
				after = edits[pruneBatch-1].id
			}
			changed, err := s.rewrite(ctx, tx, edits, change, `UPDATE weir.edits r SET before_whole = u.whole, before = u.one, after = u.other`)
			n.Edits += changed
			return err
		})
	}
	return n, failed("rewrite the secrets of rules", err)
}

// rewrite runs update, from u to r, on those of the locked rows that change.
func (s *Store) rewrite(ctx context.Context, tx pgx.Tx, rows []copies, change func(policy.Key, policy.Settings) policy.Settings, update string) (int, error) {
	var changed []copies
	for _, row := range rows {
		if differs, err := row.Rewrite(change); err != nil {
			return 0, err
		} else if differs {
			changed = append(changed, row)
		}
	}
	if len(changed) == 0 {
		return 0, nil
	}
	_, err := tx.Exec(ctx, update+`
		FROM unnest($2::tid[], $3::json[], $4::json[], $5::json[]) u (place, whole, one, other) WHERE r.pool = $1 AND r.ctid = u.place`,
		s.pool,
		column(changed, func(c copies) pgtype.TID { return c.row }),
		column(changed, func(c copies) []byte { return c.Whole }),
		column(changed, func(c copies) []byte { return c.Redacted[0] }),
		column(changed, func(c copies) []byte { return c.Redacted[1] }))
	return len(changed), err
}
