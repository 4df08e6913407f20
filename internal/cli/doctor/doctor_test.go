package doctor

import (
	"context"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/finding"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/policy/seal"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/internal/store/postgres"
	"github.com/weir/weir/internal/testkit/pgtest"
	"github.com/weir/weir/throttle"
)

const (
	ok, warning, failure = finding.OK, finding.Warning, finding.Failure
	secret               = "hunter2-s3cret"
)

func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "WEIR_") && !strings.HasPrefix(name, "WEIR_TEST_") {
			os.Unsetenv(name)
		}
	}
	pgtest.Main(m)
}

func setenv(t *testing.T, pairs ...string) {
	for i := 0; i < len(pairs); i += 2 {
		t.Setenv("WEIR_"+pairs[i], pairs[i+1])
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

type results struct {
	t   *testing.T
	all []finding.Finding
}

// examine runs the doctor, and checks what must hold of every finding.
func examine(t *testing.T) results { return examineWithin(t, time.Minute) }

func examineWithin(t *testing.T, timeout time.Duration) results {
	t.Helper()
	r := results{t, must(Run(t.Context(), settings.Worker, timeout))}
	for _, f := range r.all {
		if f.Detail == "" || (f.Fix == "") != (f.Status == ok) || strings.Contains(fmt.Sprint(f), secret) {
			t.Errorf("%+v lacks its detail or fix, or shows a secret", f)
		}
	}
	return r
}

func (r results) String() (text string) {
	for _, f := range r.all {
		text += fmt.Sprintln(f)
	}
	return text
}

// want looks for a finding of "part/check" with text in its detail or fix.
func (r results) want(status finding.Status, name, text string) results {
	r.t.Helper()
	if !slices.ContainsFunc(r.all, func(f finding.Finding) bool {
		return f.Status == status && f.Part+"/"+f.Check == name && strings.Contains(f.Detail+"\n"+f.Fix, text)
	}) {
		r.t.Errorf("no %s of %s with %q in:\n%s", status, name, text, r)
	}
	return r
}

func (r results) wantNoFailure(part string) results {
	r.t.Helper()
	if slices.ContainsFunc(r.all, func(f finding.Finding) bool { return f.Status == failure && f.Part == part }) {
		r.t.Errorf("a failure of %s in:\n%s", part, r)
	}
	return r
}

func connect(t *testing.T, databaseURL string) *pgx.Conn {
	conn := must(pgx.Connect(t.Context(), databaseURL))
	t.Cleanup(func() { conn.Close(context.Background()) })
	return conn
}

func migrated(t *testing.T, databaseURL string) *postgres.Store {
	db := must(postgres.Open(databaseURL, "default"))
	t.Cleanup(db.Close)
	must(db.Migrate(t.Context()))
	return db
}

// silentServer takes connections and never answers.
func silentServer(t *testing.T) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().String()
}

func TestEmptyDatabaseStaysEmpty(t *testing.T) {
	databaseURL := pgtest.URL(t)
	setenv(t, "DATABASE_URL", databaseURL, "SINK", "postgres:Out.Events", "SLOTS", "many", "HOLDD", "1s")
	examine(t).
		want(failure, "settings/variables", "WEIR_SLOTS").
		want(failure, "settings/variables", "WEIR_NATS_STREAM").
		want(warning, "settings/variables", "WEIR_HOLDD").
		want(warning, "nats/connection", "not tried").
		want(ok, "postgres/privileges", "").
		want(ok, "postgres/clock", "").
		want(ok, "postgres/schema", "not there yet").
		want(failure, "postgres/default limit", "WEIR_DEFAULT_LIMIT").
		want(ok, "sink/table", `"Out"."Events" is not there yet`)
	var schemas int
	check(connect(t, databaseURL).QueryRow(t.Context(), `SELECT count(*) FROM pg_namespace WHERE nspname IN ('weir', 'Out')`).Scan(&schemas))
	if schemas != 0 {
		t.Errorf("the doctor created %d schemas", schemas)
	}
}

func TestPoolAndWorkers(t *testing.T) {
	databaseURL, ctx := pgtest.URL(t), t.Context()
	startNATS(t)
	setenv(t, "DATABASE_URL", databaseURL, "DEFAULT_LIMIT", "5/s")
	db := migrated(t, databaseURL)
	examine(t).wantNoFailure("postgres").want(ok, "postgres/pool", "not there yet").want(ok, "postgres/default limit", "5/s")

	pool, _, err := db.Define(ctx, must(settings.Load(settings.Worker)).Definition())
	check(err)
	examine(t).wantNoFailure("postgres").want(ok, "postgres/pool", "matches").want(warning, "postgres/workers", "none is live")

	limit := must(throttle.Parse("9/s"))
	check(db.EditRules(ctx, "test", []policy.Rule{{Key: policy.Key{Kind: policy.Default}, Settings: policy.Settings{Limit: &limit}}}))
	_, _, err = db.Join(ctx, pool, store.WorkerInfo{Name: "w1", Version: "0.0.1", TTL: time.Minute})
	check(err)
	conn := connect(t, databaseURL)
	must(conn.Exec(ctx, `UPDATE weir.workers SET status = '{"problems": ["broker: down"]}'`))
	setenv(t, "SHARDS", "4")
	examine(t).
		want(failure, "postgres/pool", `WEIR_SHARDS is "16" in the pool and "4" here`).
		want(warning, "postgres/default limit", "9/s wins").
		want(failure, "postgres/workers", "w1: broker: down").
		want(warning, "postgres/workers", "runs 0.0.1")

	must(conn.Exec(ctx, `UPDATE weir.versions SET format = 99`))
	examine(t).want(failure, "postgres/format", "format 99")
	must(conn.Exec(ctx, `DELETE FROM weir.migrations WHERE version < 0`))
	examine(t).want(warning, "postgres/schema", "weir migrate").want(failure, "postgres/pool", "WEIR_SHARDS")
	must(conn.Exec(ctx, `INSERT INTO weir.migrations (version, name) VALUES (999, 'later')`))
	examine(t).want(failure, "postgres/schema", "newer")
}

func TestSecretsAtRest(t *testing.T) {
	databaseURL, first, second := pgtest.URL(t), strings.Repeat("1", 64), strings.Repeat("2", 64)
	startNATS(t)
	setenv(t, "DATABASE_URL", databaseURL, "DEFAULT_LIMIT", "5/s")
	db := migrated(t, databaseURL)
	rule := policy.Rule{Key: policy.Key{Kind: policy.Tenant, Name: "acme"}, Settings: policy.Settings{Headers: map[string]string{"A": secret}}}
	check(db.EditRules(t.Context(), "test", []policy.Rule{rule}))
	examine(t).want(warning, "postgres/secrets", "unencrypted")

	must(db.RewriteSecrets(t.Context(), must(seal.Parse([]string{first})).Seal))
	setenv(t, "SECRETS_KEY", second)
	examine(t).want(failure, "postgres/secrets", `tenant "acme"`)
	setenv(t, "SECRETS_KEY", second+","+first)
	examine(t).want(warning, "postgres/secrets", "1 of 1")
	setenv(t, "SECRETS_KEY", first)
	examine(t).want(ok, "postgres/secrets", "all are encrypted")
}

func TestPostgresRightsAndRisks(t *testing.T) {
	cluster, ctx := pgtest.Start(t), t.Context()
	conn, asApp := connect(t, cluster.URL()), must(url.Parse(cluster.URL()))
	exec := func(statements ...string) {
		for _, sql := range statements {
			must(conn.Exec(ctx, sql))
		}
	}
	exec(`CREATE ROLE app LOGIN PASSWORD '`+secret+`'`, `CREATE TABLE sent (n int)`)
	asApp.User = url.UserPassword("app", secret)
	setenv(t, "DATABASE_URL", asApp.String(), "DEFAULT_LIMIT", "5/s", "SINK", "postgres:sent")
	examine(t).
		want(failure, "postgres/privileges", "CREATE SCHEMA weir AUTHORIZATION app").
		want(warning, "postgres/fsync", "fsync = on").
		want(warning, "postgres/replication", "no standby").
		want(failure, "sink/table", "INSERT and SELECT").
		want(ok, "postgres/writable", "")

	migrated(t, cluster.URL())
	r := examine(t).want(failure, "postgres/privileges", "GRANT USAGE")
	// The fix works as printed.
	exec(r.all[slices.IndexFunc(r.all, func(f finding.Finding) bool { return f.Check == "privileges" })].Fix, `GRANT ALL ON sent TO app`)
	examine(t).wantNoFailure("postgres").want(ok, "postgres/schema", "version").want(ok, "sink/table", "writable")

	exec(`ALTER SYSTEM SET autovacuum = off`, `ALTER SYSTEM SET synchronous_standby_names = 'gone'`)
	cluster.Restart()
	examine(t).want(warning, "postgres/autovacuum", "off").want(failure, "postgres/replication", "none is connected")

	query := asApp.Query()
	query.Set("default_transaction_read_only", "on")
	asApp.RawQuery = query.Encode()
	setenv(t, "DATABASE_URL", asApp.String())
	examine(t).want(failure, "postgres/writable", "primary").want(failure, "sink/table", "read-only").want(ok, "postgres/schema", "version")
}

func TestSilentServersEndInTime(t *testing.T) {
	address := silentServer(t)
	setenv(t, "DATABASE_URL", "postgres://app:"+secret+"@"+address+"/db", "NATS_URL", "nats://app:"+secret+"@"+address,
		"NATS_STREAM", "EVENTS", "SINK", "https://app:"+secret+"@"+address+"/"+secret)
	// The NATS client would report its own time-out, as a connection's, only after 5 s.
	r := examineWithin(t, 300*time.Millisecond).want(failure, "nats/time", "--timeout").want(ok, "settings/variables", "")
	for _, part := range []string{"postgres", "sink"} {
		if !slices.ContainsFunc(r.all, func(f finding.Finding) bool { return f.Part == part && f.Status == failure }) {
			t.Errorf("no failure of %s in:\n%s", part, r)
		}
	}
}

func TestHTTPSinkGetsNoRequest(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the sink got %s", r.URL) }))
	defer server.Close()
	setenv(t, "SINK", server.URL+"/"+secret+"/{tenant}?key="+secret, "SINK_HEADERS", "Authorization: "+secret)
	examine(t).want(ok, "sink/connection", "no request").want(failure, "sink/TLS", "certificate")
	setenv(t, "SINK_TLS_CA", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	examine(t).want(ok, "sink/TLS", "TLS 1.3")
	server.Close()
	examine(t).want(failure, "sink/connection", "refused")
	setenv(t, "SINK", "https://{tenant}.localhost/hook")
	examine(t).want(warning, "sink/connection", "depends on the tenant")
}
