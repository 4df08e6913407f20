package cli

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/policy"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/throttle"
)

const secret = "whsec_c2lnbmluZy1rZXktZm9yLXRoZS10ZXN0cw=="

func (p *pool) policy(tenant string) admin.Policy {
	p.t.Helper()
	return asJSON[admin.Policy](p, "limit get", tenant)
}

func (p *pool) stored(kind policy.Kind, name string) policy.Settings {
	p.t.Helper()
	rules, _, err := p.db.Rules(p.t.Context(), 0)
	for _, r := range rules {
		if r.Key == (policy.Key{Kind: kind, Name: name}) {
			return r.Settings
		}
	}
	p.t.Fatalf("no rule for %s %q: %v", kind, name, err)
	return policy.Settings{}
}

func TestLimitSetChangesOnlyWhatIsGiven(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		limits := must(throttle.Parse("20/s + 10000/day fixed"))(t)
		contains(t, p.ok("limit set acme 20 per second + 10000/day fixed --concurrency 4"), limits.String(), limits.Describe())
		p.ok("limit set acme --weight 3 --max-backlog 1000 --max-age 2h --overflow Drop --adaptive --shadow")
		p.ok("limit set acme --shadow=false")
		got := p.policy("acme")
		equal(t, "source", *got.LimitFrom, admin.RuleName{Kind: policy.Tenant, Name: "acme"})
		equal(t, "version", got.Version, 3)
		got.LimitFrom, got.Version = nil, 0
		equal(t, "policy", fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", admin.Policy{
			Tenant: "acme", Limit: limits.String(), WorstCase: limits.Describe(), Concurrency: 4, Weight: 3,
			MaxBacklog: 1000, MaxAgeSeconds: 7200, Overflow: policy.OverflowDrop, Adaptive: true, Hours: "always",
		}))
		contains(t, p.ok("limit set acme --weight 3"), "Nothing changed")
		equal(t, "edits", len(asJSON[[]admin.Edit](p, "limit history acme")), 3)

		p.ok("limit set acme unlimited --unset concurrency,max_age")
		got = p.policy("acme")
		if got.Limit != "unlimited" || got.Concurrency != policy.DefaultConcurrency || got.MaxAgeSeconds != 0 || got.Weight != 3 {
			t.Errorf("after --unset: %+v", got)
		}
	})
}

func TestRetryFields(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		format := func() int { return asJSON[admin.Overview](p, "pool").Format }
		p.ok("limit set --default 1/s --max-age 3d")
		p.fails("attempts is 0", "limit set acme --max-attempts 0")
		p.fails("or unlimited", "limit set acme --max-attempts lots")
		p.fails("whole number of seconds", "limit set acme --max-backoff 500ms")
		equal(t, "format before any is used", format(), 1)

		const fields = "ttl=2m max-attempts=unlimited max-backoff=15m pause-after=5d"
		contains(t, p.ok("plan set hooks --max-attempts Unlimited --max-backoff 900s --pause-after 5d --ttl 2min"), fields)
		contains(t, p.ok("limit history hooks"), fields)
		equal(t, "format", format(), 2)
		shown := func() string {
			got := p.policy("acme")
			return fmt.Sprint(int(got.MaxAttempts), got.MaxBackoffSeconds, got.PauseAfterSeconds, got.TTLSeconds)
		}
		equal(t, "by default", shown(), "0 0 0 0")
		p.ok("limit set acme --plan hooks --max-attempts 3 --max-backoff 1m --pause-after 0 --ttl 0")
		equal(t, "its own", shown(), "3 60 0 0")
		p.ok("limit set acme --unset max-attempts,max_backoff,pause-after,ttl")
		equal(t, "the plan's", shown(), "-1 900 432000 120")
		contains(t, p.ok("limit get acme"), "unlimited", "15m", "5d", "2m")
	})
}

func TestAnEditOfAnOutdatedRuleIsRefused(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set acme 1/s --if-version 0")
		file := p.file("limits.csv", "tenant,limit\nother,3/s\nacme,3/s\n")
		seen := fmt.Sprint("--if-version=", p.policy("acme").Version)
		contains(t, p.ok("limit apply --dry-run", file), "--if-version 1,")
		p.ok("limit set bystander 9/s")
		p.ok("limit set acme 2/s", seen)
		for _, command := range []string{"limit set acme --weight 2", "limit delete acme", "limit apply " + file} {
			p.fails(`somebody has edited tenant "acme" since version 1`, command, seen)
		}
		p.fails("no version 99", "limit set acme 3/s --if-version 99")
		equal(t, "edits", len(asJSON[[]admin.Edit](p, "limit history")), 3)
	})
}

func TestAnEditCanWaitForTheWorkers(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		contains(t, run(t.Context(), "tenant", "pause", "--all", "--wait").stderr, "In force on 0 live workers")
		p.join()
		ctx, interrupt := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer interrupt()
		equal(t, "exit code while the worker is behind", run(ctx, "tenant", "pause", "--all", "--wait").code, 1)

		set := p.background("limit set acme 1/s --wait")
		p.eventually("the edit", func() bool { return p.policy("acme").Limit == "1/s" })
		p.commit(store.Commit{Status: store.WorkerStatus{RulesVersion: p.policy("acme").Version}})
		contains(t, set().stderr, "In force on 1 live worker.")
	})
}

func TestCalendarFields(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.fails("not a time zone", "limit set acme --timezone EST")
		p.fails("ambiguous", "limit set acme --hours 9-5")
		contains(t, p.ok("limit set --default 1000/month --timezone america/new_york --hours 9am-8pm"),
			"timezone=America/New_York hours='09:00-20:00'", "aligned to America/New_York")
		equal(t, "format", asJSON[admin.Overview](p, "pool").Format, 2)
		contains(t, p.ok("limit get acme"), "1000/month", "America/New_York", "09:00-20:00")
		p.ok("limit set acme --hours always --timezone utc")
		equal(t, "its own", fmt.Sprintln(p.policy("acme").Timezone, p.policy("acme").Hours), "UTC always\n")
		p.ok("limit set acme --unset hours,timezone")
		equal(t, "the default's", p.policy("acme").Hours, "09:00-20:00")
		contains(t, p.ok("limit set --shared 5000/day fixed --timezone Asia/Tokyo"), "aligned to Asia/Tokyo")
		p.fails("the cap takes", "limit set --shared --hours 9-17")
	})
}

func TestBadRulesChangeNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.fails("pause", "limit set acme 0/s")
		p.fails("1,000", "limit set acme 1,000/s")
		p.fails("nothing to set", "limit set 100/s")
		p.fails("name a tenant", "limit set")
		p.fails("concurrency is 0", "limit set acme 1/s --concurrency 0")
		p.fails(`no plan "gold"`, "limit set acme --plan gold")
		p.fails("cannot unset", "limit set acme 1/s --unset colour")
		p.fails("takes nothing else", "limit set --shared 1/s --weight 2")
		p.fails("there is no rule", "limit delete acme")
		p.fails("unexpected argument", "limit delete --default acme")
		equal(t, "history", p.ok("limit history --json"), "[]\n")
	})
}

func TestWhereALimitComesFrom(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set --default 1/s")
		p.ok("plan set gold 2/s")
		p.ok("limit set *:sms 3/s")
		p.ok("limit set --exact a*b 4/s")
		p.ok("limit set * 5/s")
		p.ok("limit set rich --plan gold")
		p.ok("limit set --shared 2000/s")
		for tenant, from := range map[string]string{
			"other": "the default", "axb": "the default", "rich": `plan "gold"`, "acme:sms": `pattern "*:sms"`,
			"a*b": `tenant "a*b"`, "*": `tenant "*"`,
		} {
			contains(t, p.ok("limit get", tenant), from, "2000/s")
		}
		p.ok("limit set --default --plan gold --unset limit")
		equal(t, "default limit", asJSON[admin.Policy](p, "limit get --default").Limit, "2/s")
		contains(t, p.ok("limit list --search SMS"), "*:sms")
		equal(t, "rules", len(asJSON[[]admin.Rule](p, "limit list")), 7)
		p.ok("limit delete --shared")
		contains(t, p.ok("limit get --shared"), "none")
	})
}

func TestTemporaryLimit(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set acme 500/s --for 2h")
		contains(t, p.ok("limit set acme 10/s"), "a temporary rule covers this one")
		got := p.policy("acme")
		if left := time.Until(got.LimitUntil); got.Limit != "500/s" || left < 110*time.Minute || left > 121*time.Minute {
			t.Errorf("got %s for %v", got.Limit, left)
		}
		p.ok("limit delete acme --temporary")
		equal(t, "limit", p.policy("acme").Limit, "10/s")
		p.fails("no temporary rule", "limit delete acme --temporary")
	})
}

func TestDeletionsThatWouldBreakThePool(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set --default 1/s")
		p.ok("plan set gold 2/s")
		p.ok("limit set acme --plan gold")
		p.fails(`in use by tenant "acme"`, "plan delete gold")
		p.fails("no default limit", "limit delete --default")
		p.fails("no default limit", "limit set --default --unset limit")
		equal(t, "limit on the plan", p.policy("acme").Limit, "2/s")
		equal(t, "default limit", p.policy("other").Limit, "1/s")

		p.ok("limit delete acme")
		contains(t, p.ok("plan delete gold"), "2/s")
		environment := policy.Rule{Key: policy.Key{Kind: policy.Environment}}
		environment.Settings.Limit = new(must(throttle.Parse("9/s"))(t))
		if err := p.db.EditRules(t.Context(), "worker", []policy.Rule{environment}); err != nil {
			t.Fatal(err)
		}
		p.ok("limit delete --default")
		contains(t, p.ok("limit get acme"), "9/s", "environment")
	})
}

func TestSecretsAreStoredAndNeverShown(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		const url = "https://user:hunter2@example.test/hook?key=hunter2"
		shown := p.ok("limit set acme 1/s --url", url, "--secret-file", p.file("secrets", "\uFEFF"+secret+"\r\n\r\n"))
		for _, command := range []string{"limit set acme 2/s", "limit get acme", "limit list", "limit history"} {
			shown += p.ok(command) + p.ok(command+" --json")
		}
		shown += p.fails("http://", "limit set acme --url ftp://user:hunter2@example.test")
		shown += p.fails("signing secret 1", "limit set acme --secret-file", p.file("bad", "hunter2!"))
		shown += p.fails("name of a file", "limit set acme --secret-file", secret)
		if got := p.stored(policy.Tenant, "acme"); *got.URL != url || len(got.Secrets) != 1 || got.Secrets[0] != secret {
			t.Errorf("stored %s and %q", *got.URL, got.Secrets)
		}
		shown += p.ok("limit delete acme --json")
		if strings.Contains(shown, "hunter2") || strings.Contains(shown, secret[6:]) {
			t.Errorf("a secret is in:\n%s", shown)
		}
		contains(t, shown, "example.test/hook", "1 secret")
	})
}
