package quotas

import (
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/weir/weir/integration/internal/rig"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/testkit/pgtest"
)

// tablesNaming searches every table of Weir's. It also returns those that have a column for a tenant, and lack this one.
func tablesNaming(t *testing.T, db *pgx.Conn, tenant string) (naming, lacking []string) {
	t.Helper()
	rows, _ := db.Query(t.Context(), `
		SELECT table_name, bool_or(column_name = 'tenant') FROM information_schema.columns
		WHERE table_schema = 'weir' GROUP BY 1 ORDER BY 1`)
	tables, err := pgx.CollectRows(rows, pgx.RowToStructByPos[struct {
		Name     string
		ByTenant bool
	}])
	rig.Must(t, err)
	for _, table := range tables {
		var names bool
		search := `SELECT EXISTS (SELECT FROM ` + pgx.Identifier{"weir", table.Name}.Sanitize() + ` r WHERE strpos(r::text, $1) + strpos(r::text, $2) > 0)`
		rig.Must(t, db.QueryRow(t.Context(), search, tenant, hex.EncodeToString([]byte(tenant))).Scan(&names))
		if names {
			naming = append(naming, table.Name)
		} else if table.ByTenant {
			lacking = append(lacking, table.Name)
		}
	}
	return naming, lacking
}

func TestNoTableNamesAForgottenTenant(t *testing.T) {
	t.Parallel()
	const gone, kept = "leaving-customer", "staying-customer"
	p := rig.New(t, rig.NATS, "WEIR_CLASS_FROM=header:Class", "WEIR_SECRETS_KEY="+keyOf("1"))
	own := rig.NewReceiver(t)
	own.Script(func(rig.Request) rig.Answer { return rig.Answer{Status: http.StatusUnprocessableEntity} })
	p.Start(2)
	db, err := pgx.Connect(t.Context(), p.DatabaseURL)
	rig.Must(t, err)
	defer db.Close(t.Context())

	for i, tenant := range []string{gone, kept} {
		p.Run("limit", "set", tenant, "1000/day", "fixed", "--url", own.URL+"/"+tenant+"?token=t", "--max-attempts", "1")
		p.Run("tenant", "resume", tenant) // nobody withdraws its order
		p.Run("limit", "set", tenant, "--class", "ads", "5/s", "--for", "1h", "--wait")
		p.Dump(tenant, 1)
		p.AwaitDead(i + 1)
		p.Run("tenant", "pause", tenant, "--wait")
		p.Dump(tenant, 20)
		classed := p.Next(tenant)
		classed.Header = map[string]string{"Class": "ads"}
		p.Publish(classed)
		p.AwaitTenant(tenant, "have a backlog", func(s admin.Tenant) bool { return s.Backlog == 21 })
	}
	// Minutes and days would take that long to come by themselves.
	_, err = db.Exec(t.Context(), `
		INSERT INTO weir.tenant_minutes SELECT pool, tenant, minute - interval '1 hour', counters FROM weir.tenants;
		INSERT INTO weir.tenant_days SELECT pool, tenant, date_trunc('day', minute - interval '30 days', 'UTC'), counters FROM weir.tenants`)
	rig.Must(t, err)
	wantInEveryTable := func(tenant string) error {
		naming, lacking := tablesNaming(t, db, tenant)
		return rig.Want(len(lacking) == 0 && slices.Contains(naming, "rules") && slices.Contains(naming, "edits"), "%s is in %q, and not in %q", tenant, naming, lacking)
	}
	rig.Await(t, "a row in every table that is about tenants", func() error { return wantInEveryTable(gone) })

	want := admin.Forgotten{Found: true, Rules: 3, Messages: 21, DeadLetters: 1}
	wantFailure(t, p.Try(nil, "tenant", "forget", gone), "--yes")
	for _, flag := range []string{"--dry-run", "--yes"} {
		rig.Check(t, wantInEveryTable(gone))
		got := rig.JSON[admin.Forgotten](p, "tenant", "forget", gone, flag)
		rig.Check(t, rig.Want(got == want, "with %s: %+v, want %+v", flag, got, want))
	}
	naming, _ := tablesNaming(t, db, gone)
	rig.Check(t, rig.Want(len(naming) == 0, "it is still in %q", naming))
	again := p.Run("tenant", "forget", gone, "--yes")
	rig.Check(t, rig.Want(strings.Contains(again, "has nothing of"), "a second time: %s", again))

	p.Stop() // the workers store all that they have
	dumped := pgtest.Dumped(t, p.DatabaseURL, gone, kept)
	rig.Check(t, rig.Want(slices.Equal(dumped, []string{kept}), "the dump names %q", dumped))
	rig.Check(t, wantInEveryTable(kept))
	rig.Check(t, rig.Want(p.Tenant(kept).Backlog == 21, "the other tenant is %+v", p.Tenant(kept)))
	sent := len(own.Requests()) + len(p.Receiver.Requests())
	rig.Check(t, rig.Want(sent == 2, "%d requests, want only the two that were refused", sent))
	wantFailure(t, p.Try(nil, "tenant", "forget", kept, "--yes"), "no worker is running")
}
