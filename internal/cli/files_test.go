package cli

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

func TestApply(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set --default 1/s")
		p.ok("limit set changed 1/s --weight 2")
		p.ok("limit set absent 1/s")
		p.ok("limit set incident 9/s --for 1h")
		p.ok("tenant pause absent")
		file := p.file("limits.csv", "kind,tenant,limit,plan\ndefault,,1/s,\n,changed,2/s,\n,added,,gold\nplan,gold,3/s,\n")
		before := p.ok("limit list")

		contains(t, p.ok("limit apply --dry-run --prune", file), `~ tenant "changed": 1/s, weight=2 -> 2/s`, `+ tenant "added": plan=gold`,
			`- tenant "absent": 1/s`, "2 added, 1 changed, 1 deleted, 1 unchanged", "dry run")
		p.fails(`line 4 (tenant "b"): there is no plan "tin"`, "limit apply", p.file("plan.csv", "tenant,limit,plan\na,1/s,\n\nb,,tin\n"))
		p.fails("line 3", "limit apply", p.file("limit.csv", "tenant,limit\na,1/s\nb,100\n"))
		p.fails("no default limit", "limit apply --prune", p.file("few.csv", "tenant,limit\na,1/s\n"))
		p.fails("--format", "limit apply -")
		equal(t, "rules after refusals", p.ok("limit list"), before)

		contains(t, p.ok("limit apply", file), "2 added, 1 changed, 0 deleted")
		equal(t, "limit by plan", p.policy("added").Limit, "3/s")
		contains(t, p.ok("limit apply --prune", file), "0 added, 0 changed, 1 deleted")
		equal(t, "temporary limit", p.policy("incident").Limit, "9/s")
		equal(t, "paused", p.policy("absent").Paused, true)
	})
}

func TestApplyWarnsOfWhatItErasesAndMergeKeepsIt(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		const url = "https://example.test/hook?key=hunter2"
		for _, tenant := range []string{"a", "b"} {
			p.ok("limit set "+tenant+" 1/s --weight 2 --max-age 1h --url", url, "--secret-file", p.file("secret", secret))
		}
		apply := func(words string) result { return run(t.Context(), strings.Fields("limit apply "+words)...) }
		file := p.file("limits.csv", "tenant,limit,max_age\na,5/s,\nb,,2h\nc,7/s,\n")
		contains(t, apply("--dry-run "+file).stderr, "would erase url from 2 rules, weight from 2 rules; --merge")

		merged := apply("--merge " + file)
		equal(t, "warning", merged.stderr, "")
		contains(t, merged.stdout, "1 added, 2 changed")
		equal(t, "again", len(asJSON[admin.Applied](p, "limit apply --merge", file).Changes), 0)
		p.ok("limit apply --merge", p.file("limits.yaml", "- {tenant: a, concurrency: 3}\n- {tenant: b, weight: 4}"))
		for tenant, want := range map[string]string{
			"a": "5/s, concurrency=3 weight=2 url=" + url + " secrets=1", "b": "weight=4 max-age=2h url=" + url + " secrets=1", "c": "7/s",
		} {
			equal(t, tenant, allFields(new(p.stored(policy.Tenant, tenant))), want)
		}
		contains(t, apply(file).stderr, "erased concurrency from 1 rule, url from 2 rules")

		// Every column is a field that a merge can unset.
		p.ok("limit set a --ttl 1m --max-attempts 2 --max-backoff 1m --pause-after 1d")
		equal(t, "changes by an export", len(asJSON[admin.Applied](p, "limit apply --merge", p.file("all.csv", p.ok("limit export"))).Changes), 0)
	})
}

func TestUndo(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		const url = "https://user:hunter2@example.test/hook"
		latest := func() string { return fmt.Sprint(asJSON[[]admin.Edit](p, "limit history")[0].ID) }
		p.fails("no edit to undo", "limit undo")
		p.ok("limit set --default 1/s")
		p.fails("no default limit", "limit undo")
		p.ok("plan set gold 5/s")
		for _, tenant := range []string{"a", "b"} {
			p.ok("limit set "+tenant+" --plan gold --url", url, "--secret-file", p.file("secret", secret))
		}
		before, want := p.ok("limit list"), p.stored(policy.Tenant, "a")

		p.ok("limit apply --prune", p.file("wrong.csv", "kind,tenant,limit\ndefault,,1/s\n,a,2/s\n,new,3/s\n"))
		apply := latest()
		p.ok("limit set a 9/s")
		p.ok("tenant pause --all")
		p.fails(`tenant "a" has been edited since`, "limit undo", apply)
		shown := p.ok("limit undo")
		contains(t, shown, `~ tenant "a": 9/s`)
		shown += p.ok("limit undo --dry-run", apply) + p.ok("limit undo --dry-run --json", apply)
		equal(t, "limit after a dry run", p.policy("a").Limit, "2/s")
		contains(t, p.ok("limit undo", apply), "2 added, 1 changed, 1 deleted")
		equal(t, "rules", p.ok("limit list"), before)
		equal(t, "secrets", p.stored(policy.Tenant, "a").Equal(want) && p.stored(policy.Tenant, "b").Equal(want), true)
		equal(t, "paused", p.policy("a").Paused, true)
		if shown += p.ok("limit history --json"); strings.Contains(shown, "hunter2") || strings.Contains(shown, secret) {
			t.Errorf("a secret is in:\n%s", shown)
		}

		p.fails("no edit 999", "limit undo 999")
		for _, id := range []string{"0", "acme"} {
			p.fails("not an ID", "limit undo", id)
		}
	})
}

func TestExportComesBackUnchanged(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		const url = "https://example.test/hook?key=hunter2"
		p.ok("limit set --default unlimited")
		p.ok("limit set --shared 2000/s")
		p.ok("plan set gold 20/s + 10000/day fixed --max-age 1d")
		p.ok("limit set =1+1 --plan gold --url", url, "--secret-file", p.file("secret", secret))
		p.ok("limit set --exact a*b 1/s")
		p.ok("limit set a*b 2/s --for 1h")
		for _, name := range []string{"limits.csv", "limits.yaml", "limits.json"} {
			file := p.file(name, "")
			p.ok("limit export", file)
			if text := string(must(os.ReadFile(file))(t)); strings.Contains(text, "hunter2") || strings.Contains(text, secret) {
				t.Errorf("a secret is in:\n%s", text)
			}
			if got := asJSON[admin.Applied](p, "limit apply --prune", file); len(got.Changes) > 0 || got.Unchanged != 6 {
				t.Errorf("%s: %+v", name, got)
			}
		}
		p.ok("limit apply", p.file("edited.csv", strings.Replace(p.ok("limit export"), "=1+1,", "=1+1,7/s", 1)))
		if got := p.stored(policy.Tenant, "=1+1"); got.Limit.String() != "7/s" || *got.URL != url || len(got.Secrets) != 1 || got.Secrets[0] != secret {
			t.Errorf("stored %v, %s and %q", got.Limit, *got.URL, got.Secrets)
		}
	})
}

// BenchmarkLargePool runs whole commands, which on Postgres start with no rule in memory.
func BenchmarkLargePool(b *testing.B) {
	const tenants = 100_000
	for way, open := range map[string]func(testing.TB) *pool{"postgres": onPostgres, "api": throughAPI} {
		b.Run(way, func(b *testing.B) {
			p := open(b)
			p.join()
			var rows strings.Builder
			var commit store.ShardCommit
			for i := range tenants {
				fmt.Fprintf(&rows, "t%d,%d/s\n", i, 1+i%500)
				commit.Tenants = append(commit.Tenants, waiting(fmt.Sprint("t", i), int64(i%1000)))
			}
			p.commitShard(commit)
			file := p.file("limits.csv", "tenant,limit\n"+rows.String())
			b.Run("apply", func(b *testing.B) { // only the first run stores anything: use -benchtime 1x
				for b.Loop() {
					p.ok("limit apply", file)
				}
			})
			p.ok("pool")
			for _, command := range []string{"tenant show t77", "tenant list", "pool", "limit set t77 3/s", "limit export"} {
				b.Run(command, func(b *testing.B) {
					for b.Loop() {
						p.ok(command)
					}
				})
			}
		})
	}
}

func TestABadLimitInAFileIsQuotedOnce(t *testing.T) {
	p := onPostgres(t)
	p.fails(`limit "100" is wrong: the period is missing`, "limit apply", p.file("rules.csv", "tenant,limit\nacme,100\n"))
}
