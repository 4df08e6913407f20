package postgres

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/migrations"
)

// migrationLock is the advisory lock of migrations: "weir" in ASCII.
const migrationLock = 0x77656972

// Migrate brings the schema up to date in one transaction, and counts the files it applied.
// Any number of workers may call it at once. A current schema is only read.
func (s *Store) Migrate(ctx context.Context) (applied int, err error) {
	files, err := fs.Glob(migrations.FS, "*.sql")
	if err != nil {
		return 0, err
	}
	options := pgx.TxOptions{BeginQuery: begin + `; SET LOCAL idle_in_transaction_session_timeout = '10s'`}
	err = pgx.BeginTxFunc(ctx, s.db, options, func(tx pgx.Tx) error {
		version, err := schemaVersion(ctx, tx, len(files))
		if err != nil || version == len(files) {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, migrationLock); err != nil {
			return err
		}
		// Another worker may have done the work while this one waited.
		if version, err = schemaVersion(ctx, tx, len(files)); err != nil {
			return err
		}
		applied = len(files) - version
		return applyAfter(ctx, tx, version, files)
	})
	if err != nil {
		return 0, fmt.Errorf("migrate: %w", err)
	}
	return applied, nil
}

// schemaVersion is 0 for an empty database, and refuses a version above known.
func schemaVersion(ctx context.Context, tx pgx.Tx, known int) (version int, err error) {
	var exists bool
	const find = `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'weir' AND tablename = 'migrations')`
	if err := tx.QueryRow(ctx, find).Scan(&exists); err != nil || !exists {
		return 0, err
	}
	var name string
	const latest = `SELECT coalesce(max(version), 0), coalesce(max(name), '') FROM weir.migrations`
	if err := tx.QueryRow(ctx, latest).Scan(&version, &name); err != nil {
		return 0, err
	}
	if version > known {
		return 0, fmt.Errorf("%w: it is at version %d (%s) and this build knows %d; upgrade Weir", errNewerSchema, version, name, known)
	}
	return version, nil
}

// CREATE SCHEMA IF NOT EXISTS would need the right to create schemas even where an operator has made this one.
const createSchema = `
DO $$ BEGIN
	IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'weir') THEN CREATE SCHEMA weir; END IF;
END $$;
CREATE TABLE IF NOT EXISTS weir.migrations (
	version integer PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now())`

func applyAfter(ctx context.Context, tx pgx.Tx, version int, files []string) error {
	if version == 0 {
		if _, err := tx.Exec(ctx, createSchema); err != nil {
			return err
		}
	}
	for i, name := range files[version:] {
		sql, err := migrations.FS.ReadFile(name)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, string(sql)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		if _, err := tx.Exec(ctx, `INSERT INTO weir.migrations (version, name) VALUES ($1, $2)`, version+i+1, name); err != nil {
			return err
		}
	}
	return nil
}
