package cli

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/internal/config/settings"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// onEmptyDatabase also returns a way to ask that database a question.
func onEmptyDatabase(t *testing.T) (p *pool, ask func(sql string) bool) {
	url := pgtest.URL(t)
	clearEnvironment(t)
	t.Setenv("WEIR_DATABASE_URL", url)
	conn := must(pgx.Connect(t.Context(), url))(t)
	t.Cleanup(func() { conn.Close(t.Context()) })
	return &pool{t: t}, func(sql string) (answer bool) {
		t.Helper()
		must(0, conn.QueryRow(t.Context(), sql).Scan(&answer))(t)
		return answer
	}
}

const hasSchema = `SELECT to_regnamespace('weir') IS NOT NULL`

func TestOnlyAWriteMigratesAnEmptyDatabase(t *testing.T) {
	p, ask := onEmptyDatabase(t)
	rules := p.file("rules.csv", "tenant,limit\nacme,1/s\n")
	for _, words := range []string{"pool show", "tenant list", "tenant usage", "limit list", "dlq list", "top --once"} {
		p.ok(words)
	}
	p.ok("limit apply --dry-run", rules)
	p.fails("no plan", "limit set acme --plan gold")
	p.fails("no worker has run", "pool delete --yes")
	equal(t, "migrated by reading", ask(hasSchema), false)

	contains(t, p.ok("limit set --default 5/s"), "5/s")
	contains(t, p.ok("limit list"), "5/s")
}

func TestWatchingSeesTheDatabaseFill(t *testing.T) {
	p, _ := onEmptyDatabase(t)
	op, disconnect, err := connect(t.Context(), must(settings.Load(settings.Operator))(t))
	must(0, err)(t)
	defer disconnect()
	equal(t, "at first", must(op.Overview(t.Context()))(t).DefaultLimit, "")
	p.ok("limit set --default 5/s")
	equal(t, "later", must(op.Overview(t.Context()))(t).DefaultLimit, "5/s")
}

func TestOnlyMigrateUpdatesAnOlderSchema(t *testing.T) {
	p, ask := onEmptyDatabase(t)
	contains(t, p.ok("migrate"), "up to date")
	// Applying the later migrations again would fail.
	ask(`DELETE FROM weir.migrations WHERE version < 0 RETURNING true`)
	p.ok("tenant list")
	p.ok("limit set acme 1/s")
	p.fails("migrate: ", "migrate")
}

func TestOlderBuildIsToldToUpgrade(t *testing.T) {
	p, ask := onEmptyDatabase(t)
	p.ok("limit set --default 5/s")
	equal(t, "format", asJSON[admin.Overview](p, "pool show").Format, 1)
	ask(`UPDATE weir.versions SET format = 99 RETURNING true`)
	contains(t, p.ok("pool show"), "Format", "99", "upgrade this worker or command")
	p.fails("upgrade this worker or command", "limit set acme 1/s")
	p.fails("upgrade this worker or command", "dlq delete --all")
}
