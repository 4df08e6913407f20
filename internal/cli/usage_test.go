package cli

import (
	"encoding/csv"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

// deliver counts that many messages for each tenant.
func (p *pool) deliver(at time.Time, messages int64, tenants ...string) {
	p.t.Helper()
	var shard store.ShardCommit
	for _, name := range tenants {
		shard.Tenants = append(shard.Tenants, store.TenantCommit{
			TenantState: store.TenantState{Tenant: name}, Add: store.Counters{Received: messages, Delivered: messages},
		})
	}
	p.number++
	c := store.Commit{Worker: p.worker, Number: p.number, Status: store.WorkerStatus{Clock: at}, Shards: []store.ShardCommit{shard}}
	must(p.db.Commit(p.t.Context(), &c))(p.t)
}

func (p *pool) prune(keep store.Retention) {
	p.t.Helper()
	if err := p.db.Prune(p.t.Context(), keep); err != nil {
		p.t.Fatal(err)
	}
}

func TestUsageOutlastsTheMinutesAndSaysWhatItCovers(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		const formula = `=HYPERLINK("x"),č`
		now := time.Now().UTC()
		day := func(ago int) time.Time { return now.Truncate(store.Day).AddDate(0, 0, -ago) }
		p.join()
		p.deliver(day(50), 100, "acme")
		p.deliver(day(25).Add(time.Hour), 1, "acme", formula)
		p.deliver(day(25).Add(20*time.Hour), 2, "acme")
		p.deliver(day(24), 4, "acme")
		p.deliver(day(2).Add(time.Hour), 8, "acme")
		p.prune(store.Retention{Minutes: 7 * store.Day, Days: 30 * store.Day})
		covered := func(since, until time.Time) string {
			u := asJSON[[]admin.Usage](p, "tenant usage", "--since", moment(since), "--until", moment(until))[0]
			return fmt.Sprintln(u.Delivered, u.Since.Sub(day(0)).Hours(), u.Until.Sub(day(0)).Hours())
		}
		equal(t, "within an old day", covered(day(25).Add(12*time.Hour), day(25).Add(13*time.Hour)), "3 -600 -576\n")
		equal(t, "within a recent day", covered(day(2).Add(time.Hour), day(2).Add(2*time.Hour)), "8 -47 -46\n")
		all := asJSON[[]admin.Usage](p, "tenant usage --since 400d")[0]
		if all.Delivered != 15 || all.Since.Before(day(30)) || all.Since.After(day(29)) || all.Until.Before(now) || time.Until(all.Until) > time.Minute {
			t.Errorf("past what is kept: %+v", all)
		}
		contains(t, run(t.Context(), "tenant", "usage", "--since", moment(day(25))).stderr, "This covers "+moment(day(25)))

		text, marked := strings.CutPrefix(p.ok("tenant usage --since 400d --daily --csv"), "\ufeff")
		equal(t, "marked as UTF-8", marked, true)
		var rows []string
		for _, row := range must(csv.NewReader(strings.NewReader(text)).ReadAll())(t) {
			rows = append(rows, strings.Join(row[:5], " "))
		}
		span := func(ago int) string { return moment(day(ago)) + " " + moment(day(ago-1)) }
		equal(t, "the sheet", strings.Join(rows, "\n"), strings.Join([]string{
			"since until tenant received delivered",
			span(25) + " '" + formula + " 1 1", span(25) + " acme 3 3", span(24) + " acme 4 4", span(2) + " acme 8 8",
		}, "\n"))
		contains(t, p.ok("tenant usage --since 26d --daily"), "DAY", day(24).Format(time.DateOnly))
		p.fails("either", "tenant usage --csv --json")
		p.fails("no --limit", "tenant usage --daily --limit 5")
	})
}

func TestUsageAsCSVHasEveryTenant(t *testing.T) {
	p := onPostgres(t)
	p.join()
	names := make([]string, admin.MaxLimit+1)
	for i := range names {
		names[i] = fmt.Sprint("tenant-", i)
	}
	p.deliver(time.Now().Add(-time.Hour), 1, names...)
	equal(t, "lines", strings.Count(p.ok("tenant usage --csv"), "\n"), 1+len(names))
}
