package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// beginEdit starts a transaction that may raise the version. It holds the version's row to its
// end, so no higher version or serial can become visible before this one.
// The pool is first raised to the format that the edit needs.
func (s *Store) beginEdit(format int) *batch {
	b := s.beginWrite(noJIT)
	s.lockVersion(b, format)
	return b
}

func (s *Store) lockVersion(b *batch, format int) {
	if format > store.FirstFormat {
		b.Queue(`SELECT weir.require_format($1, $2)`, s.pool, format)
	}
	b.Queue(`INSERT INTO weir.versions AS v (pool) VALUES ($1) ON CONFLICT (pool) DO UPDATE SET version = v.version`, s.pool)
}

func (s *Store) Rules(ctx context.Context, after int64) (rules []policy.Rule, version int64, err error) {
	var stored []input.Rule
	b := newBatch(beginSnapshot, noJIT)
	b.Queue(`SELECT coalesce(max(version), 0) FROM weir.versions WHERE pool = $1`, s.pool).QueryRow(into(&version))
	b.Queue(`
		SELECT kind, name, temporary, settings, expires_at FROM weir.rules
		WHERE pool = $1 AND version > $2 AND version > 0 AND ($2 > 0 OR settings IS NOT NULL)
		ORDER BY kind, name, temporary`, s.pool, after).
		Query(collect(&stored, func(r *input.Rule) []any {
			return []any{kindField(&r.Key), &r.Name, &r.Temporary, &r.Settings, optional(&r.ExpiresAt)}
		}))
	if err := b.commit(ctx, s.db); err != nil {
		return nil, 0, failed("read the rules", err)
	}
	if slices.ContainsFunc(stored, func(r input.Rule) bool { return r.Key == input.Gap }) {
		if rules, version, err = s.Rules(ctx, 0); err != nil {
			return nil, 0, err
		}
		return slices.Insert(rules, 0, policy.Rule{Key: input.Gap, Deleted: true}), version, nil
	}
	if rules, err = input.DecodeRules(stored); err != nil {
		// The likely cause is a rule in a newer format.
		v, _ := s.View(ctx)
		return nil, 0, cmp.Or(s.formats.CheckPool(v.Format), err)
	}
	return rules, version, nil
}

// editRules takes more columns of the history, and their values.
const editRules = `
	WITH changed AS (
		SELECT u.*, was.redacted AS before, was.expires_at AS before_expires_at,
			CASE WHEN u.loses_secrets THEN was.settings END AS before_whole
		FROM unnest($3::text[], $4::text[], $5::boolean[], $6::json[], $7::json[], $8::timestamptz[], $9::boolean[])
			WITH ORDINALITY u (kind, name, temporary, settings, redacted, expires_at, loses_secrets, n)
		LEFT JOIN LATERAL (
			SELECT settings, redacted, expires_at FROM weir.rules
			WHERE pool = $1 AND kind = u.kind AND name = u.name AND temporary = u.temporary OFFSET 0) was ON true
		WHERE (was.settings::text, was.expires_at) IS DISTINCT FROM (u.settings::text, u.expires_at)
	), raised AS (
		UPDATE weir.versions SET version = version + 1 WHERE pool = $1 AND EXISTS (SELECT FROM changed) RETURNING version
	), recorded AS (
		INSERT INTO weir.edits (pool, at, author, kind, name, temporary, before, after, expires_at%s)
		SELECT $1, statement_timestamp(), $2, kind, name, temporary, before, redacted, expires_at%s FROM changed ORDER BY n
	)
	INSERT INTO weir.rules (pool, kind, name, temporary, settings, redacted, expires_at, version)
	SELECT $1, kind, name, temporary, settings, redacted, expires_at, (SELECT version FROM raised) FROM changed
	ON CONFLICT (pool, kind, name, temporary) DO UPDATE SET
		settings = excluded.settings, redacted = excluded.redacted, expires_at = excluded.expires_at, version = excluded.version`

func (s *Store) EditRules(ctx context.Context, by string, rules []policy.Rule) error {
	err := s.editRules(ctx, by, rules,
		fmt.Sprintf(editRules, `, version, before_expires_at, before_whole`, `, (SELECT version FROM raised), before_expires_at, before_whole`))
	if errors.Is(err, errOldSchema) { // a command may edit there, though not undo
		return s.editRules(ctx, by, rules, fmt.Sprintf(editRules, ``, ``))
	}
	return err
}

func (s *Store) editRules(ctx context.Context, by string, rules []policy.Rule, statement string) error {
	encoded, err := input.EncodeRules(rules)
	if err != nil {
		return err
	}
	format := s.formats.Needed(rules)
	b := s.beginEdit(format)
	b.Queue(useIndexes)
	unchanged := s.queueVersions(b, rules)
	b.Queue(statement, s.pool, []byte(by),
		column(encoded, func(r input.Rule) string { return kindOf(r.Key) }),
		column(encoded, func(r input.Rule) string { return r.Name }),
		column(encoded, func(r input.Rule) bool { return r.Temporary }),
		column(encoded, func(r input.Rule) []byte { return r.Settings }),
		column(encoded, func(r input.Rule) []byte { return r.Redacted }),
		column(encoded, func(r input.Rule) pgtype.Timestamptz { return nullable(r.ExpiresAt) }),
		column(encoded, func(r input.Rule) bool { return r.LosesSecrets }))
	err = b.commitIf(ctx, s.db, unchanged)
	if older := olderWorkers(err); older != nil {
		return s.formats.OlderWorkers(format, older)
	}
	return failed("edit the rules", err)
}

// queueVersions reads which rules have changed since the edits were made. Once b has been sent,
// its result refuses the edits if they are of such a rule.
func (s *Store) queueVersions(b *batch, edits []policy.Rule) (unchanged func() error) {
	earliest := int64(math.MaxInt64)
	for _, r := range edits {
		if r.ReadAt != nil {
			earliest = min(earliest, *r.ReadAt)
		}
	}
	versions := map[policy.Key]int64{}
	// A rule that has no row may have been forgotten.
	b.Queue(`
		SELECT kind, name, temporary, version FROM weir.rules WHERE pool = $1 AND version > $2 AND version > 0
		UNION ALL
		SELECT u.*, gap.version FROM weir.rules gap, unnest($4::text[], $5::text[], $6::boolean[]) u (kind, name, temporary)
		WHERE gap.pool = $1 AND gap.kind = $3 AND gap.version > $2 AND NOT EXISTS (
			SELECT FROM weir.rules WHERE pool = $1 AND kind = u.kind AND name = u.name AND temporary = u.temporary OFFSET 0)`,
		s.pool, earliest, string(input.Gap.Kind),
		column(edits, func(r policy.Rule) string { return kindOf(r.Key) }),
		column(edits, func(r policy.Rule) string { return r.Name }),
		column(edits, func(r policy.Rule) bool { return r.Temporary })).
		Query(func(rows pgx.Rows) error {
			var key policy.Key
			var version int64
			_, err := pgx.ForEachRow(rows, []any{kindField(&key), &key.Name, &key.Temporary, &version}, func() error {
				versions[key] = version
				return nil
			})
			return err
		})
	return func() error { return input.CheckUnchanged(edits, func(k policy.Key) int64 { return versions[k] }) }
}
