package sinks

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/internal/testkit/pgtest"
)

func connect(t testing.TB, url string) *pgxpool.Pool {
	pool := must(pgxpool.New(t.Context(), url))
	t.Cleanup(pool.Close)
	return pool
}

func query[T any](t testing.TB, pool *pgxpool.Pool, sql string) T {
	return must(pgx.CollectExactlyOneRow(must(pool.Query(t.Context(), sql)), pgx.RowTo[T]))
}

func postgresFixture(t testing.TB) fixture {
	url := pgtest.URL(t)
	return tableFixture(t, url, url)
}

func bouncerFixture(t testing.TB) fixture {
	url := pgtest.URL(t)
	return tableFixture(t, url, pgtest.Bouncer(t, url))
}

func tableFixture(t testing.TB, direct, forSink string) fixture {
	pool := connect(t, direct)
	sink := must(NewPostgres(t.Context(), connect(t, forSink), "sent"))
	must(pool.Exec(t.Context(), `ALTER TABLE sent ADD CHECK (body <> 'poison')`))
	return fixture{
		sink:     sink,
		poison:   func(m *Message) { m.Body = []byte("poison") },
		takeDown: func() { must(pool.Exec(t.Context(), `DROP TABLE sent`)) },
		arrivals: func() []arrival {
			rows := must(pool.Query(t.Context(), `
				SELECT tenant, convert_from(idempotency_key, 'UTF8'), headers->0->>'value', body FROM sent ORDER BY seq`))
			return must(pgx.CollectRows(rows, func(row pgx.CollectableRow) (a arrival, err error) {
				err = row.Scan(&a.tenant, &a.idempotencyKey, &a.trace, &a.body)
				return a, err
			}))
		},
	}
}

func TestPostgresKeepsOneRowForATenantAndKey(t *testing.T) {
	f := postgresFixture(t)
	batch, other := numbered("acme", 3), numbered("other", 1)
	other[0].IdempotencyKey = batch[0].IdempotencyKey
	mustDeliver(t, f.sink, batch[:2]...)
	mustDeliver(t, f.sink, batch[1], batch[2], batch[2])
	mustDeliver(t, f.sink, other...)
	wantArrivals(t, f.arrivals(), "acme", batch)
	wantArrivals(t, f.arrivals(), "other", other)
}

func TestPostgresKeepsNullsAndForeignBytes(t *testing.T) {
	pool := connect(t, pgtest.URL(t))
	batch := numbered("acme", 2)
	batch[0].Key, batch[0].Body, batch[0].Headers = nil, []byte{}, nil
	batch[1].Key, batch[1].Body, batch[1].Subject, batch[1].Topic = []byte{}, nil, "", "in"
	batch[1].IdempotencyKey, batch[1].Headers = "\x00\xff", []Header{{Name: "null", Value: nil}, {Name: "nul", Value: []byte{0}}}
	mustDeliver(t, must(NewPostgres(t.Context(), pool, "sent")), batch...)
	got := query[string](t, pool, `SELECT string_agg(concat_ws(' ', coalesce(key::text, 'null'),
		coalesce(body::text, 'null'), subject IS NULL, topic, headers), '; ' ORDER BY seq) FROM sent`)
	if want := `null \x f []; \x null t in [{"name": "null"}, {"name": "nul", "value_base64": "AA=="}]`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestPostgresCoalescesCallers(t *testing.T) {
	const callers = 200
	pool := connect(t, pgtest.URL(t))
	sink := must(NewPostgres(t.Context(), pool, "sent")).(*postgresSink)
	lock := must(pool.Begin(t.Context()))
	must(lock.Exec(t.Context(), "LOCK sent"))
	var running sync.WaitGroup
	send := func(i int) {
		if err := sink.Send(t.Context(), numbered(fmt.Sprint(i), 1)[0]); err != nil {
			t.Error(err)
		}
	}
	running.Go(func() { send(0) })
	waitFor(t, "the first insert", func() bool {
		return query[bool](t, pool, `SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'sent'::regclass AND NOT granted)`)
	})
	for i := 1; i < callers; i++ {
		running.Go(func() { send(i) })
	}
	waitFor(t, "the others to queue", func() bool {
		return sink.rows.Queued(struct{}{}) == callers-1
	})
	if err := lock.Commit(t.Context()); err != nil {
		t.Error(err)
	}
	running.Wait()
	if got := query[string](t, pool, `SELECT count(*) || ' in ' || count(DISTINCT xmin::text) FROM sent`); got != "200 in 2" {
		t.Errorf("rows and transactions: %s, want 200 in 2", got)
	}
}

func TestPostgresWorkersStartTogether(t *testing.T) {
	url := pgtest.Bouncer(t, pgtest.URL(t))
	var workers sync.WaitGroup
	for range 8 {
		pool := connect(t, url)
		workers.Go(func() {
			if _, err := NewPostgres(t.Context(), pool, "fresh.sent"); err != nil {
				t.Error(err)
			}
		})
	}
	workers.Wait()
}

func TestPostgresTableNames(t *testing.T) {
	pool := connect(t, pgtest.URL(t))
	for name, want := range map[string]string{
		" Sent ": `"Sent"`, "app.order": `app."order"`, `"a.b"."c""d"`: `"a.b"."c""d"`, "x; DROP TABLE y --%s": `"x; DROP TABLE y --%s"`,
	} {
		mustDeliver(t, must(NewPostgres(t.Context(), pool, name)), one())
		if got := query[int](t, pool, "SELECT count(*) FROM "+want); got != 1 {
			t.Errorf("%s has %d rows, want 1", want, got)
		}
	}
	for _, bad := range []string{"", "a.b.c", "a.", " .a", `a"b`, "a\x00", "t_{tenant}", strings.Repeat("x", 64)} {
		if _, err := NewPostgres(t.Context(), pool, bad); err == nil {
			t.Errorf("table %q was accepted", bad)
		}
	}
}

func FuzzTableName(f *testing.F) {
	f.Add(`"a.b"."c""d"`)
	f.Fuzz(func(t *testing.T, text string) {
		if name, err := parseTableName(text); err == nil {
			if again, err := parseTableName(name.Sanitize()); err != nil || again.Sanitize() != name.Sanitize() {
				t.Fatalf("%q gives %q, then %q, %v", text, name, again, err)
			}
		}
	})
}

func TestPostgresChecksAnExistingTable(t *testing.T) {
	pool := connect(t, pgtest.URL(t))
	for change, want := range map[string]string{
		"ALTER body TYPE text":   "body bytea",
		"DROP topic":             "topic text",
		"ALTER key SET NOT NULL": "key bytea (nullable)",
		"DROP CONSTRAINT sent_tenant_idempotency_hash_key": "UNIQUE (tenant, idempotency_hash)",
	} {
		must(NewPostgres(t.Context(), pool, "sent"))
		must(pool.Exec(t.Context(), "ALTER TABLE sent "+change))
		if _, err := NewPostgres(t.Context(), pool, "sent"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %s: %v, want a mention of %s", change, err, want)
		}
		must(pool.Exec(t.Context(), "DROP TABLE sent"))
	}
}

func TestPostgresIsBusyThroughACrash(t *testing.T) {
	t.Parallel()
	cluster := pgtest.Start(t)
	f := tableFixture(t, cluster.URL()+"&pool_max_conn_lifetime=1ms", cluster.URL())
	batch := numbered("acme", 2)
	mustDeliver(t, f.sink, batch[0])
	cluster.Crash()
	for range 2 {
		wantOutcome(t, f.sink.Send(t.Context(), batch[1]), "busy")
	}
	cluster.Restart()
	mustDeliver(t, f.sink, batch[1])
	wantArrivals(t, f.arrivals(), "acme", batch)
}

func TestPostgresRowsSurviveACrashWithoutSynchronousCommit(t *testing.T) {
	cluster := pgtest.Start(t)
	cluster.RestartWith("-c", "synchronous_commit=off", "-c", "wal_writer_delay=10s", "-c", "bgwriter_lru_maxpages=0")
	pool := connect(t, cluster.URL())
	sink := must(NewPostgres(t.Context(), pool, "sent"))
	must(pool.Exec(t.Context(), `CHECKPOINT`))
	for _, m := range numbered("acme", 20) {
		mustDeliver(t, sink, m)
	}
	if got := query[string](t, pool, `SHOW synchronous_commit`); got != "off" {
		t.Errorf("the sink left its connection with synchronous_commit=%s", got)
	}
	cluster.Crash()
	cluster.Restart()
	if got := query[int](t, connect(t, cluster.URL()), `SELECT count(*) FROM sent`); got != 20 {
		t.Errorf("%d of 20 delivered rows are left", got)
	}
}
