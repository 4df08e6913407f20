package postgres

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/storetest"
	"github.com/weir/weir/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, url, pool string) *Store {
	t.Helper()
	s, err := Open(url, pool)
	must(t, err)
	t.Cleanup(s.Close)
	return s
}

func migrated(t testing.TB, url, pool string) *Store {
	t.Helper()
	s := open(t, url, pool)
	_, err := s.Migrate(t.Context())
	must(t, err)
	return s
}

func exec(t testing.TB, s *Store, sql string) {
	t.Helper()
	_, err := s.db.Exec(t.Context(), sql)
	must(t, err)
}

func number(t testing.TB, s *Store, sql string) (n int64) {
	t.Helper()
	must(t, s.db.QueryRow(t.Context(), sql).Scan(&n))
	return n
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// The cases share a database, so each also shows that it sees no other pool's rows.
func contract(t *testing.T, url string) {
	shared := migrated(t, url, "shared")
	storetest.Run(t, func(t *testing.T) func(store.Formats) store.Store {
		return func(formats store.Formats) store.Store {
			return &Store{pool: t.Name(), db: shared.db, ticks: shared.ticks, formats: formats}
		}
	})
}

func TestContract(t *testing.T) { contract(t, pgtest.URL(t)) }

func TestContractBehindPgBouncer(t *testing.T) { contract(t, pgtest.Bouncer(t, pgtest.URL(t))) }

func TestBorrowedConnections(t *testing.T) {
	url := pgtest.URL(t)
	db, err := pgxpool.New(t.Context(), url+"&pool_max_conns=1")
	must(t, err)
	defer db.Close()
	s, err := Borrow(db, "p")
	must(t, err)
	_, err = s.Migrate(t.Context())
	must(t, err)
	w := storetest.Join(t, s, longTTL, 0)

	only, err := db.Acquire(t.Context())
	must(t, err)
	w.Store(noon, shardOf(1)) // a commit does not wait for the caller
	only.Release()

	s.Close()
	must(t, db.Ping(t.Context()))

	untyped, err := pgxpool.New(t.Context(), url+"&default_query_exec_mode=simple_protocol")
	must(t, err)
	defer untyped.Close()
	if _, err := Borrow(untyped, "p"); err == nil || !strings.Contains(err.Error(), "QueryExecModeCacheDescribe") {
		t.Errorf("a pool on the simple protocol: %v", err)
	}
}

func withOption(t testing.TB, target, name, value string) string {
	u, err := url.Parse(target)
	must(t, err)
	query := u.Query()
	query.Set(name, value)
	u.RawQuery = query.Encode()
	return u.String()
}
