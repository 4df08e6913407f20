package postgres

import (
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/store/storetest"
	"github.com/weir/weir/internal/testkit/pgtest"
	"github.com/weir/weir/internal/testkit/proxytest"
	"github.com/weir/weir/migrations"
)

func wantSetupError(t *testing.T, err error, text string) {
	t.Helper()
	if !IsSetupError(err) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want a setup error with %q", err, text)
	}
}

func TestWorkersStartTogetherBehindPgBouncer(t *testing.T) {
	url := pgtest.Bouncer(t, pgtest.URL(t))
	var (
		group            errgroup.Group
		applied, defined atomic.Int64
	)
	for range 8 {
		s := open(t, url, "p")
		group.Go(func() error {
			n, err := s.Migrate(t.Context())
			if applied.Add(int64(n)); err != nil {
				return err
			}
			_, created, err := s.Define(t.Context(), storetest.Definition)
			if created {
				defined.Add(1)
			}
			return err
		})
	}
	must(t, group.Wait())
	files, err := fs.Glob(migrations.FS, "*.sql")
	must(t, err)
	if applied.Load() != int64(len(files)) || defined.Load() != 1 {
		t.Errorf("applied %d of %d files, and defined the pool %d times", applied.Load(), len(files), defined.Load())
	}
}

func TestSchemaMustMatchTheBuild(t *testing.T) {
	s := open(t, pgtest.URL(t), "p")
	_, err := s.View(t.Context())
	wantSetupError(t, err, "weir migrate")
	_, _, err = s.Rules(t.Context(), 0)
	wantSetupError(t, err, "weir migrate")
	wantSetupError(t, s.WithdrawOrder(t.Context(), 1), "weir migrate")

	_, err = s.Migrate(t.Context())
	must(t, err)
	exec(t, s, `INSERT INTO weir.migrations VALUES (-998, '0998_addition.sql')`)
	if n, err := s.Migrate(t.Context()); n != 0 || err != nil {
		t.Errorf("beside a later addition, applied %d: %v", n, err)
	}
	exec(t, s, `INSERT INTO weir.migrations VALUES (999, '0999_future.sql')`)
	_, err = s.Migrate(t.Context())
	wantSetupError(t, err, "0999_future.sql")
}

func TestCurrentSchemaNeedsNoLockOrRightToCreate(t *testing.T) {
	url := pgtest.Start(t).URL()
	owner := open(t, url, "p")
	exec(t, owner, `CREATE ROLE worker LOGIN; ALTER ROLE worker SET lock_timeout = '1s'`)
	worker := open(t, url+"&user=worker", "p")
	_, err := worker.Migrate(t.Context())
	wantSetupError(t, err, "permission denied")
	_, err = open(t, url+"&user=nobody", "p").Migrate(t.Context())
	if wantSetupError(t, err, "nobody"); strings.Contains(err.Error(), "migrate") {
		t.Errorf("a failed login is blamed on migrating: %v", err)
	}
	wantSetupError(t, open(t, url+"&dbname=missing", "p").Ping(t.Context()), "missing")

	_, err = owner.Migrate(t.Context())
	must(t, err)
	exec(t, owner, `GRANT USAGE ON SCHEMA weir TO worker; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA weir TO worker`)
	_, err = hold(t, owner).Exec(t.Context(), `SELECT pg_advisory_xact_lock($1)`, migrationLock)
	must(t, err)
	if n, err := worker.Migrate(t.Context()); n != 0 || err != nil {
		t.Errorf("applied %d: %v", n, err)
	}
	storetest.Join(t, worker, longTTL, 0).Store(noon, shardOf(1))
}

func TestErrorsHoldNoPassword(t *testing.T) {
	for _, url := range []string{
		"postgres://u:hunter2@127.0.0.1:port/db",
		"postgres://u:hun%zzter2@127.0.0.1/db",
		"postgres://u:1/hunter2@127.0.0.1/db",
		"postgres://u:hunter2@127.0.0.1/db?sslmode=maybe",
		"postgres://u:hunter2@127.0.0.1/db?sslmode=verify-full&sslrootcert=" + t.TempDir() + "/missing",
		"host=127.0.0.1 password='hunter2",
	} {
		_, err := Open(url, "p")
		if !IsSetupError(err) || strings.Contains(err.Error(), "ter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
	p, url := proxytest.StartURL(t, pgtest.URL(t))
	p.Refuse()
	err := open(t, url+"&password=hunter2", "p").Ping(t.Context())
	if err == nil || IsSetupError(err) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("with the server down: %v", err)
	}
}
