package compat

import (
	"archive/zip"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/weir/weir/consumer"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/natstest"
	"github.com/weir/weir/internal/testkit/pgtest"
	"github.com/weir/weir/migrations"
	"github.com/weir/weir/sinks"
)

// currentPool is the number of the pool that the update flag writes, if it is missing.
const currentPool = 2

// The files of a pool. NATS is kept as the server's own store, since stored positions name their
// stream by the time it was created: records published again would count as lost.
const (
	manifestFile = "manifest.json"
	postgresFile = "postgres.sql"
	natsFile     = "nats.zip"
)

const (
	sourceStream  = "SOURCE"
	sourceSubject = "source"
	patience      = time.Minute
)

// manifest says what a stopped pool still owes.
type manifest struct {
	// Migrations is how many had been applied.
	Migrations int `json:"migrations"`
	// Variables are those that its worker had, beside the site's.
	Variables map[string]string `json:"variables"`
	// Waiting holds the bodies of each lane's waiting messages, in order, and Dead those of its dead letters.
	// A lane is named TENANT or TENANT/CLASS.
	Waiting map[string][]string `json:"waiting"`
	Dead    map[string][]string `json:"dead"`
	// SpentUntil is when a tenant that has spent its quota gets enough for all its waiting messages.
	SpentUntil map[string]time.Time `json:"spent_until"`
}

// site is the servers that the environment points to.
type site struct {
	*testing.T
	databaseURL string
	db          *pgx.Conn
	nats        *natstest.Server
	js          jetstream.JetStream
}

func startSite(t *testing.T, natsStore string) *site {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "WEIR_") && !strings.HasPrefix(name, "WEIR_TEST_") {
			t.Setenv(name, "")
		}
	}
	s := &site{T: t, databaseURL: pgtest.URL(t), nats: natstest.Start(t, func(o *server.Options) { o.StoreDir = natsStore })}
	var err error
	s.db, err = pgx.Connect(t.Context(), s.databaseURL)
	ok(t, err)
	t.Cleanup(func() { s.db.Close(context.Background()) })
	s.js = s.nats.JetStream(t)
	s.setenv(map[string]string{
		"WEIR_DATABASE_URL": s.databaseURL, "WEIR_NATS_URL": s.nats.URL(), "WEIR_NATS_STREAM": sourceStream,
		"WEIR_SINK": "stdout", "WEIR_SHARDS": "2", "WEIR_DEFAULT_LIMIT": "1000/s", "WEIR_DEFAULT_CONCURRENCY": "1",
		"WEIR_HTTP_ADDR": "127.0.0.1:0", "WEIR_LOG_LEVEL": "warn",
	})
	return s
}

func (s *site) setenv(variables map[string]string) {
	for name, value := range variables {
		s.Setenv(name, value)
	}
}

func poolDir(number int) string { return filepath.Join("testdata", fmt.Sprint("pool-", number)) }

// loadPool starts servers that hold a stopped pool, with the schema that it had.
func loadPool(t *testing.T, number int) (*site, manifest) {
	dir := poolDir(number)
	if number == currentPool && !exists(dir) {
		if !*update {
			t.Fatalf("%s is missing: %s", dir, howToUpdate)
		}
		t.Run("write", func(t *testing.T) { writePool(t, dir) })
	}
	var m manifest
	ok(t, json.Unmarshal(readFile(t, filepath.Join(dir, manifestFile)), &m))
	archive, err := zip.OpenReader(filepath.Join(dir, natsFile))
	ok(t, err)
	defer archive.Close()
	natsStore := t.TempDir()
	ok(t, os.CopyFS(natsStore, archive))

	s := startSite(t, natsStore)
	s.setenv(m.Variables)
	s.exec(`CREATE SCHEMA weir;
		CREATE TABLE weir.migrations (version integer PRIMARY KEY, name text NOT NULL, applied_at timestamptz NOT NULL DEFAULT now())`)
	for _, name := range migrationFiles(t)[:m.Migrations] {
		sql, err := migrations.FS.ReadFile(name)
		ok(t, err)
		s.exec(string(sql))
	}
	s.exec(string(readFile(t, filepath.Join(dir, postgresFile))))
	return s, m
}

func (s *site) exec(sql string) {
	s.Helper()
	_, err := s.db.Exec(s.Context(), sql)
	ok(s.T, err)
}

// now is the time that limits go by.
func (s *site) now() (now time.Time) {
	ok(s.T, s.db.QueryRow(s.Context(), `SELECT now()`).Scan(&now))
	return now.UTC()
}

func (s *site) publish(lane string, bodies ...string) {
	tenant, class, _ := strings.Cut(lane, "/")
	for _, body := range bodies {
		_, err := s.js.PublishMsg(s.Context(), &nats.Msg{Subject: sourceSubject, Header: nats.Header{"Tenant": {tenant}, "Class": {class}}, Data: []byte(body)})
		ok(s.T, err)
	}
}

func (s *site) tenants() map[string]admin.Tenant {
	var list []admin.Tenant
	ok(s.T, json.Unmarshal(weir(s.T, "tenant", "list", "--json"), &list))
	byName := map[string]admin.Tenant{}
	for _, tenant := range list {
		byName[tenant.Tenant] = tenant
	}
	return byName
}

type sinkFunc func(context.Context, sinks.Message) error

func (f sinkFunc) Send(ctx context.Context, m sinks.Message) error { return f(ctx, m) }

// work runs a worker until stop is called, or the test ends.
func (s *site) work(sink sinkFunc) (stop func()) {
	ctx, cancel := context.WithCancel(s.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := consumer.Run(ctx, consumer.WithSink(sink)); err != nil {
			s.Errorf("the worker stopped: %v", err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	s.Cleanup(stop)
	return stop
}

// await gives up early if the test has failed, as when its worker refuses to start.
func await(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !reached(); time.Sleep(50 * time.Millisecond) {
		if t.Failed() || time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// arrivals records the bodies that reach a sink, by lane.
type arrivals struct {
	mu     sync.Mutex
	bodies map[string][]string
}

func (a *arrivals) add(_ context.Context, m sinks.Message) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	lane := strings.TrimSuffix(m.Tenant+"/"+m.Class, "/")
	a.bodies[lane] = append(a.bodies[lane], string(m.Body))
	return nil
}

func (a *arrivals) snapshot() map[string][]string {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.bodies)
}

func TestWorkerCarriesOnFromStoppedPools(t *testing.T) {
	for number := 1; number <= currentPool; number++ {
		t.Run(fmt.Sprint(number), func(t *testing.T) { carryOn(loadPool(t, number)) })
	}
}

func carryOn(s *site, m manifest) {
	for lane := range m.Dead {
		tenant, _, _ := strings.Cut(lane, "/")
		weir(s.T, "dlq", "replay", "--tenant", tenant)
	}
	want := maps.Clone(m.Dead)
	for tenant, bodies := range m.Waiting {
		if want[tenant] = bodies; m.SpentUntil[tenant].IsZero() {
			s.publish(tenant, "new")
			want[tenant] = append(slices.Clone(bodies), "new")
		}
	}
	got := arrivals{bodies: map[string][]string{}}
	stop := s.work(got.add)
	weir(s.T, "tenant", "resume", pausedTenant)
	defer func() { s.Logf("arrived: %q", got.snapshot()) }()

	// Whether a quota is still spent depends on the day that the test runs.
	var due map[string][]string
	await(s.T, "every message that is due", func() bool {
		now, arrived, tenants := s.now(), got.snapshot(), s.tenants()
		due = maps.Clone(want)
		maps.DeleteFunc(due, func(tenant string, _ []string) bool { return now.Before(m.SpentUntil[tenant]) })
		for tenant := range want {
			if tenants[tenant].Lost > 0 {
				s.Fatalf("%q has lost %d messages", tenant, tenants[tenant].Lost)
			}
			if len(arrived[tenant]) < len(due[tenant]) {
				return false
			}
		}
		return true
	})
	stop()
	wantEqual(s.T, due, got.snapshot())
	tenants := s.tenants()
	for name := range want {
		tenant := tenants[name]
		if left := int64(len(want[name]) - len(due[name])); tenant.Backlog+tenant.Held != left || tenant.Lost+tenant.Dropped > 0 {
			s.Errorf("%q: want %d messages left and none lost, got %+v", name, left, tenant)
		}
	}
}
