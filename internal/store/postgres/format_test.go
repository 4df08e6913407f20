package postgres

import (
	"errors"
	"io/fs"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/storetest"
	"github.com/weir/weir/internal/testkit/pgtest"
	"github.com/weir/weir/migrations"
)

var pause = []policy.Rule{{Key: policy.Key{Kind: policy.Pause}}}

// withFormat2 returns the same pool for a build in which every rule needs a made-up format.
func withFormat2(s *Store) *Store {
	newer := Store{pool: s.pool, db: s.db, ticks: s.ticks}
	newer.formats = store.Formats{{Adds: "anything", NeededBy: func(policy.Rule) bool { return true }}}
	return &newer
}

// released returns the store of a database that has only the first release's migrations.
func released(t *testing.T) *Store {
	s := open(t, pgtest.URL(t), "p")
	files, err := fs.Glob(migrations.FS, "*.sql")
	must(t, err)
	must(t, pgx.BeginFunc(t.Context(), s.db, func(tx pgx.Tx) error {
		return schema{pending: files[:baseMigrations]}.applyPending(t.Context(), tx)
	}))
	return s
}

// behind starts call, commits tx once call waits for a lock, and returns call's result.
func behind(t *testing.T, s *Store, tx pgx.Tx, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	eventually(t, "the call waits", func() bool { return waitsForLock(t, s) || len(result) > 0 })
	must(t, tx.Commit(t.Context()))
	return <-result
}

func waitsForLock(t *testing.T, s *Store) bool {
	return number(t, s, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) > 0
}

func TestFormatDoesNotRiseBesideAJoinUnderWay(t *testing.T) {
	s := withFormat2(migrated(t, pgtest.URL(t), "p"))
	w, joining := storetest.Join(t, s, longTTL), hold(t, s)
	_, err := joining.Exec(t.Context(), `INSERT INTO weir.workers (pool, info, ttl) VALUES ('p', '{}', '1 hour')`)
	must(t, err)
	if v := w.Commit(store.Commit{RaiseFormat: 2}); v.Format != 1 {
		t.Errorf("a commit raised the format to %d", v.Format)
	}
	if err := behind(t, s, joining, func() error { return s.EditRules(t.Context(), "", pause) }); !errors.Is(err, store.ErrOlderWorkers) {
		t.Errorf("the edit: %v", err)
	}
}

func TestOlderWorkerDoesNotJoinBesideARiseUnderWay(t *testing.T) {
	s := migrated(t, pgtest.URL(t), "p")
	s.formats = nil // a build of the first format
	pool, _, err := s.Define(t.Context(), storetest.Definition)
	must(t, err)
	raising := hold(t, s)
	_, err = raising.Exec(t.Context(), `SET LOCAL weir.format = 2; SELECT weir.require_format('p', 2)`)
	must(t, err)
	err = behind(t, s, raising, func() error {
		_, _, err := s.Join(t.Context(), pool, store.WorkerInfo{TTL: longTTL})
		return err
	})
	wantSetupError(t, err, "uses format 2")
}

func TestRuleOfANewerFormatIsNotCalledBroken(t *testing.T) {
	s := migrated(t, pgtest.URL(t), "p")
	s.formats = nil // a build of the first format
	must(t, withFormat2(s).EditRules(t.Context(), "", pause))
	exec(t, s, `UPDATE weir.rules SET settings = '{"limit": "1/fortnight"}'`)
	_, _, err := s.Rules(t.Context(), 0)
	wantSetupError(t, err, "uses format 2")
}

// Commands do not migrate, so they meet the schema of the workers that run.
func TestContractOnTheFirstReleasesSchema(t *testing.T) {
	shared := released(t)
	storetest.RunFirstFormat(t, func(t *testing.T) store.Store { return &Store{pool: t.Name(), db: shared.db, ticks: shared.ticks} })
	wantSetupError(t, withFormat2(shared).EditRules(t.Context(), "", pause), "weir migrate")
}

func TestTheFirstReleaseSeesNoNewKindOfOrder(t *testing.T) {
	s := migrated(t, pgtest.URL(t), "p")
	for _, kind := range []store.OrderKind{store.Skip, store.Wake, store.Peek} {
		_, err := s.PlaceOrder(t.Context(), store.Order{Kind: kind, Tenant: "acme"})
		must(t, err)
	}
	if seen := number(t, s, `SELECT count(*) FROM weir.orders WHERE pool = 'p' AND answer IS NULL`); seen != 1 {
		t.Errorf("its query finds %d orders", seen)
	}
}

func TestFormerSecretsAreKeptOnlyWhileTheEditCanBeUndone(t *testing.T) {
	s := migrated(t, pgtest.URL(t), "p")
	rule := policy.Rule{Key: policy.Key{Kind: policy.Default}, LosesSecrets: true}
	for _, secret := range []string{"first", "second", "third"} {
		rule.Settings.Secrets = []string{secret}
		must(t, s.EditRules(t.Context(), "", []policy.Rule{rule}))
	}
	exec(t, s, `UPDATE weir.edits SET at = at - CASE version WHEN 2 THEN interval '169 hours' ELSE interval '167 hours' END`)
	must(t, s.Prune(t.Context(), store.Retention{}))
	for id, secret := range []string{"first", "second"} {
		changes, err := s.Undoable(t.Context(), int64(id+2))
		must(t, err)
		if kept := number(t, s, `SELECT count(*) FROM weir.edits e WHERE e::text LIKE '%`+secret+`%'`); int(kept) != id || len(changes) != id {
			t.Errorf("the %s secret is in %d rows, and %d changes can bring it back", secret, kept, len(changes))
		}
	}
}

func TestMigrationGivesWayToCommits(t *testing.T) {
	s := released(t)
	w, backup := storetest.Join(t, s, longTTL, 0), hold(t, s)
	_, err := backup.Exec(t.Context(), `SELECT FROM weir.versions`)
	must(t, err)
	result := make(chan error, 1)
	go func() {
		_, err := s.Migrate(t.Context())
		result <- err
	}()
	eventually(t, "the migration waits", func() bool { return waitsForLock(t, s) })
	w.Store(noon, shardOf(1))
	must(t, backup.Commit(t.Context()))
	must(t, <-result)

	if v := w.Store(noon, shardOf(1)); v.Format != 1 || v.Workers[0].Format != 1 {
		t.Errorf("after the migration: %+v", v)
	}
	if highest := number(t, s, `SELECT max(version) FROM weir.migrations`); highest != baseMigrations {
		t.Errorf("the first release would refuse to start beside migration %d", highest)
	}
}
