package postgres

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/weir/weir/internal/wait"
	"github.com/weir/weir/migrations"
)

const (
	// migrationLock is the advisory lock of migrations: "weir" in ASCII.
	migrationLock = 0x77656972

	// baseMigrations made the first release's schema. Every build refuses a database that lists a
	// higher number than it knows. So a later migration, which only adds, is listed under its
	// negated number, and older builds go on starting beside it.
	baseMigrations = 3

	// Commits queue behind a migration that waits for a table. So it soon gives way, before any
	// of them would look for a deadlock, and tries again.
	giveWay        = `SET LOCAL lock_timeout = '300ms'`
	migrationTries = 30
	migrationPause = time.Second
)

// Migrate brings the schema up to date in one transaction, and counts the files it applied.
// Any number of workers may call it at once. A current schema is only read.
func (s *Store) Migrate(ctx context.Context) (applied int, err error) {
	for range migrationTries {
		applied, err = s.migrate(ctx)
		if pg, ok := errors.AsType[*pgconn.PgError](err); !ok || pg.Code != codeLockTimeout {
			return applied, err
		}
		wait.For(ctx, migrationPause)
	}
	return 0, fmt.Errorf("a long transaction, such as a backup, keeps Weir's tables from being changed; try again after it: %w", err)
}

func (s *Store) migrate(ctx context.Context) (applied int, err error) {
	options := pgx.TxOptions{BeginQuery: begin + `; SET LOCAL idle_in_transaction_session_timeout = '10s'`}
	err = pgx.BeginTxFunc(ctx, s.db, options, func(tx pgx.Tx) error {
		sc, err := readSchema(ctx, tx)
		if err != nil || len(sc.pending) == 0 {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, migrationLock); err != nil {
			return err
		}
		// Another worker may have done the work while this one waited.
		if sc, err = readSchema(ctx, tx); err != nil {
			return err
		}
		applied = len(sc.pending)
		return explainMigration(sc.applyPending(ctx, tx))
	})
	if err != nil {
		return 0, err
	}
	return applied, nil
}

func explainMigration(err error) error {
	if pg, ok := errors.AsType[*pgconn.PgError](err); ok && pg.Code == codeNoPermission {
		return fmt.Errorf("migrate: %w; run `weir migrate` as a user who may change the schema weir", err)
	}
	if err != nil {
		return fmt.Errorf("migrate: %w", err)
	}
	return nil
}

// Empty reports whether the database lacks Weir's tables. It only reads, and refuses a schema
// that this build cannot use.
func (s *Store) Empty(ctx context.Context) (bool, error) {
	sc, err := s.schema(ctx)
	return sc.version == 0, err
}

// schema is how far a database has been migrated.
type schema struct {
	// version is 0 for an empty database. It may be higher than this build's.
	version int
	// pending are this build's files that come after version.
	pending []string
}

func (s *Store) schema(ctx context.Context) (sc schema, err error) {
	err = pgx.BeginTxFunc(ctx, s.db, pgx.TxOptions{BeginQuery: beginSnapshot}, func(tx pgx.Tx) error {
		sc, err = readSchema(ctx, tx)
		return err
	})
	return sc, err
}

func readSchema(ctx context.Context, tx pgx.Tx) (schema, error) {
	files, err := fs.Glob(migrations.FS, "*.sql")
	if err != nil {
		return schema{}, err
	}
	var exists bool
	const find = `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'weir' AND tablename = 'migrations')`
	if err := tx.QueryRow(ctx, find).Scan(&exists); err != nil || !exists {
		return schema{pending: files}, err
	}
	var (
		version, required int
		name              string
	)
	const latest = `
		SELECT coalesce(max(abs(version)), 0), coalesce(max(version), 0), coalesce(max(name) FILTER (WHERE version > 0), '')
		FROM weir.migrations`
	if err := tx.QueryRow(ctx, latest).Scan(&version, &required, &name); err != nil {
		return schema{}, err
	}
	if required > len(files) {
		return schema{}, fmt.Errorf("%w: it is at version %d (%s) and this build knows %d; upgrade Weir", errNewerSchema, required, name, len(files))
	}
	return schema{version: version, pending: files[min(version, len(files)):]}, nil
}

// CREATE SCHEMA IF NOT EXISTS would need the right to create schemas even where an operator has made this one.
const createSchema = `
DO $$ BEGIN
	IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'weir') THEN CREATE SCHEMA weir; END IF;
END $$;
CREATE TABLE IF NOT EXISTS weir.migrations (
	version integer PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now())`

func (sc schema) applyPending(ctx context.Context, tx pgx.Tx) error {
	first := giveWay
	if sc.version == 0 {
		first = createSchema
	}
	if _, err := tx.Exec(ctx, first); err != nil {
		return err
	}
	for i, name := range sc.pending {
		sql, err := migrations.FS.ReadFile(name)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, string(sql)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		listed := sc.version + i + 1
		if listed > baseMigrations {
			listed = -listed
		}
		if _, err := tx.Exec(ctx, `INSERT INTO weir.migrations (version, name) VALUES ($1, $2)`, listed, name); err != nil {
			return err
		}
	}
	return nil
}
