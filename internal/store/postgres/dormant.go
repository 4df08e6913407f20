package postgres

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/internal/input"
)

// These conditions take now as $3 and store.Forever as $4. No index has keep_until: it changes with
// most writes of a row, and each would then have to change every index.
const (
	isDormant = `keep_until > $3 AND keep_until < $4`
	isAwake   = `keep_until > $3 AND (keep_until >= $4 OR not_before > $3)`
	ofShard   = ` WHERE pool = $1 AND shard = $2 AND shard >= 0 AND `
)

func (s *Store) ListDormant(ctx context.Context, shard int, now time.Time, each func(tenant string, until time.Time)) error {
	hasClasses, err := s.hasClasses(ctx)
	if err != nil {
		return err
	}
	sql := `SELECT tenant, keep_until FROM weir.tenants` + ofShard + isDormant
	if hasClasses {
		sql += ` UNION ALL SELECT tenant, keep_until FROM weir.classes` + ofShard + isDormant
	}
	b := newBatch(beginSnapshot, noJIT, noParallel, noSeqScan)
	b.Queue(sql, s.pool, shard, now, store.Forever).Query(func(rows pgx.Rows) error {
		var (
			tenant string
			until  time.Time
		)
		_, err := pgx.ForEachRow(rows, []any{&tenant, &until}, func() error {
			each(tenant, until)
			return nil
		})
		return err
	})
	return failed("list dormant tenants", b.commit(ctx, s.db))
}

func (s *Store) LoadDormant(ctx context.Context, tenants []string, now time.Time) (rows []store.TenantState, err error) {
	hasClasses, err := s.hasClasses(ctx)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(tenants, notText) {
		tenants = slices.DeleteFunc(slices.Clone(tenants), notText)
	}
	// See migrations/0003_commit.sql for the LATERAL.
	each := func(columns string) string {
		return `SELECT t.* FROM unnest($2::text[]) u (name), LATERAL (
			SELECT ` + columns + ` WHERE pool = $1 AND tenant = u.name AND ` + isDormant + ` OFFSET 0) t`
	}
	var classes []store.TenantState
	b := newBatch(beginSnapshot, useIndexes)
	b.Queue(withLaterColumns(each(stateColumns+` FROM weir.tenants`)), s.pool, tenants, now, store.Forever).Query(collect(&rows, stateFields))
	if hasClasses {
		b.Queue(each(stateColumns+`, class`+fromClasses), s.pool, tenants, now, store.Forever).Query(collect(&classes, classStateFields))
	}
	err = b.commit(ctx, s.db)
	rows = append(rows, classes...)
	slices.SortFunc(rows, store.TenantState.Compare)
	return rows, failed("load dormant tenants", err)
}

func notText(name string) bool { return !input.IsText(name) }
