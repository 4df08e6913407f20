package cli

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
)

func TestHeadersComeFromFilesAndAreNeverShown(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		const want = "map[Authorization:Bearer hunter2 X-Team:7]"
		shown := p.ok("limit set flag --header-file", p.file("headers", "authorization: Bearer hunter2\r\nX-Team: 7"))
		for name, content := range map[string]string{
			"csv":  "tenant,headers\ncsv,\"Authorization: Bearer hunter2\nx-team: 7\"\n",
			"yaml": "- {tenant: yaml, headers: {authorization: Bearer hunter2, X-Team: 7}}",
			"json": `[{"tenant": "json", "headers": {"Authorization": "Bearer hunter2", "X-Team": 7}}]`,
		} {
			shown += p.ok("limit apply", p.file("rules."+name, content))
		}
		for _, format := range []string{"csv", "yaml", "json"} {
			exported := p.ok("limit export --format", format)
			shown += exported + p.ok("limit apply --prune", p.file("all."+format, exported))
		}
		for _, tenant := range []string{"flag", "csv", "yaml", "json"} {
			equal(t, tenant, fmt.Sprint(p.stored(policy.Tenant, tenant).Headers), want)
		}
		contains(t, p.ok("limit get flag"), "Authorization, X-Team")

		shown += p.fails("give the name of a file", "limit set flag --header-file", "Authorization: Bearer hunter2")
		shown += p.fails("--unset headers", "limit set flag --header-file", p.file("empty", "\n"))
		shown += p.fails("one line of text", "limit apply", p.file("two.json", `[{"tenant": "flag", "headers": {"A": "hunter2\nB: c"}}]`))
		shown += p.ok("limit set flag --unset headers")
		equal(t, "headers left", len(p.stored(policy.Tenant, "flag").Headers), 0)
		shown += p.ok("limit undo") + p.ok("limit history --json") + p.ok("limit list --json")
		equal(t, "after an undo", fmt.Sprint(p.stored(policy.Tenant, "flag").Headers), want)
		if strings.Contains(shown, "hunter2") {
			t.Errorf("a value is in:\n%s", shown)
		}
	})
}

func TestApplyWarnsOfShortSecrets(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		r := run(t.Context(), "limit", "apply", p.file("rules.csv", "tenant,secret\na,whsec_eA==\nb,whsec_eA==\n"))
		equal(t, "exit code", r.code, 0)
		contains(t, r.stderr, `line 2 (tenant "a")`, "shorter than 24 bytes", "2 rules")
	})
}

func TestForgetChangesNothingWithoutAWorker(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set acme 1/s")
		p.ok("tenant pause acme")
		p.ok("limit set ac* 2/s")
		p.join()
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waiting("acme", 5)}})
		p.commit(store.Commit{Leave: true})
		p.fails("no worker is running", "tenant forget acme --yes")
		equal(t, "what it has", asJSON[admin.Forgotten](p, "tenant forget acme --dry-run"), admin.Forgotten{Found: true, Rules: 2, Messages: 5})
		contains(t, p.ok("tenant forget ac* --dry-run"), "has nothing of")
	})
}
