package cli

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
)

func TestClassRules(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		terms := func(whose string) string {
			got := asJSON[admin.Policy](p, "limit get "+whose)
			return fmt.Sprintf("%s|%s|%d", got.Limit, got.TenantLimit, got.Priority)
		}
		p.ok("limit set --default 100/s")
		equal(t, "a class column", strings.Contains(p.ok("limit list"), "CLASS"), false)
		contains(t, p.ok("limit set --default --class otp --priority 9"), `class "otp" of the default: priority=9`)
		contains(t, p.ok("plan set gold --class ad-* 20/s"), `there is no plan "gold" yet`)
		p.ok("plan set gold 500/s")
		p.ok("limit set acme --plan gold")
		p.ok("limit set acme --class ad-2 5/s --for 1h")
		for whose, want := range map[string]string{
			"--default": "100/s||0", "--default --class otp": "|100/s|9", "--default --class ad-1": "|100/s|0",
			"acme": "500/s||0", "acme --class ad-1": "20/s|500/s|0", "acme --class ad-2": "5/s|500/s|0",
		} {
			equal(t, whose, terms(whose), want)
		}
		contains(t, p.ok("limit get acme --class ad-1"), `class "ad-*" of plan "gold"`)
		contains(t, p.ok("limit list"), "CLASS", "ad-*")
		equal(t, "rules for ad-2", len(asJSON[[]admin.Rule](p, "limit list --class ad-2")), 2)
		equal(t, "edits of otp", len(asJSON[[]admin.Edit](p, "limit history --class otp --limit 1")), 1)

		p.fails("only a class has a priority", "limit set acme --priority 1")
		p.fails("priority is 10", "limit set acme --class otp --priority 10")
		p.fails("whole tenant's", "limit set acme --class otp --weight 2")
		p.fails("is empty", "limit set acme 1/s --class", "")
		p.fails("more than 256", "limit get acme --class", strings.Repeat("x", 257))

		p.ok("plan delete gold --class ad-*") // although the plan is in use
		equal(t, "deleted", terms("acme --class ad-1"), "|500/s|0")
		p.ok("limit undo")
		equal(t, "undone", terms("acme --class ad-1"), "20/s|500/s|0")
		p.ok("limit set --default --class otp --unset priority")
		equal(t, "unset", terms("acme --class otp"), "|500/s|0")
		p.ok("limit set globex --class =1+1 --priority 3")
		p.ok("tenant show globex")

		rules := p.ok("limit list")
		for _, format := range []string{"csv", "yaml", "json"} {
			exported := p.file("rules."+format, p.ok("limit export --format "+format))
			p.ok("limit delete globex --class =1+1")
			p.ok("limit apply --prune", exported)
			equal(t, "rules after "+format, p.ok("limit list"), rules)
		}
		contains(t, p.ok("limit export"), "'=1+1,3")
		p.ok("limit apply --merge", p.file("merge.csv", "tenant,class,limit\nglobex,=1+1,7/s\nglobex,,8/s\n"))
		equal(t, "merged", terms("globex --class =1+1"), "7/s|8/s|3")
	})
}

func waitingIn(class string, backlog int64, drain time.Duration) store.TenantCommit {
	c := waiting("acme", backlog)
	c.Class, c.Status.DrainAt = class, time.Now().Add(drain)
	return c
}

func TestClassesOfATenant(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set --default 10/s")
		p.ok("limit set --default --class ad-1 1/min")
		p.join()
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waiting("acme", 42), waiting("plain", 1), waitingIn("ad-1", 31, time.Second), waitingIn("otp", 11, time.Hour)}})
		contains(t, p.ok("tenant show plain --json"), `"classes": []`)
		got := asJSON[admin.Tenant](p, "tenant show acme")
		ad, otp := got.Classes[0], got.Classes[1]
		// The owner expects otp to take far longer than any rule explains, so nothing is promised for it.
		if ad.Backlog != 31 || ad.Limit != "1/min" || *ad.ETASeconds != 1800 || otp.ETASeconds != nil ||
			*got.ETASeconds != 1800 || got.ETABound != admin.AtLeast || got.Crowded {
			t.Errorf("got %+v", got)
		}
		contains(t, p.ok("tenant show acme"), "CLASS", "ad-1", "30m00s")

		paused := func() string {
			got := asJSON[admin.Tenant](p, "tenant show acme")
			return fmt.Sprint(got.Paused, got.Classes[0].Paused, got.Classes[1].Paused, asJSON[admin.Overview](p, "pool").Paused)
		}
		contains(t, p.ok("tenant pause acme --class ad-*"), `Class "ad-*" of tenant "acme" is paused`)
		equal(t, "paused", paused(), "false true false false")
		p.ok("tenant pause --all --class otp")
		equal(t, "resuming all", p.ok("tenant resume --all"),
			"The pool had no pause of its own.\nStill paused: class \"otp\" of the pool.\nStill paused: class \"ad-*\" of tenant \"acme\".\n")
		equal(t, "paused", paused(), "false true true false")
		p.ok("tenant resume --all --class otp")
		equal(t, "paused", paused(), "false true false false")

		contains(t, p.ok("tenant purge acme --class ad-1 --dry-run"), "Would drop 31 messages")
		p.fails(`class "ad-1" of tenant "acme" (now 31)`, "tenant purge acme --class ad-1")
		p.fails("has no lane", "tenant purge acme --class ad-* --yes")
		p.fails("is empty", "tenant purge acme --yes --class", "")
		for kind, words := range map[store.OrderKind]string{store.Purge: "purge --yes", store.Skip: "skip", store.Peek: "peek"} {
			command := p.background("tenant " + words + " acme --class otp --timeout 1m")
			order := p.nextOrder()
			equal(t, "order", fmt.Sprint(order.Kind, order.Class), fmt.Sprint(kind, "otp"))
			p.commitShard(store.ShardCommit{Answers: []store.Answer{{Order: order.ID, Count: 1, Messages: message.Pack(nil, &message.Message{Tenant: "acme"})}}})
			equal(t, "exit of "+words, command().code, 0)
		}

		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waitingIn("*", 1, 0)}, Dead: []store.DeadLetter{
			{Tenant: "acme", Class: "otp", At: time.Now()}, {Tenant: "acme", Class: "ad-1", At: time.Now()}, {Tenant: "acme", At: time.Now()},
		}})
		contains(t, run(t.Context(), "tenant", "show", "acme").stderr, "too many active classes")
		contains(t, p.ok("dlq list"), "CLASS", "ad-1")
		contains(t, p.ok("dlq delete --class ad-1"), "Deleted 1 dead letter")
		contains(t, p.ok("dlq replay --tenant acme --class otp"), "Queued 1 dead letter")
		equal(t, "dead letters of otp", len(asJSON[[]admin.DeadLetter](p, "dlq list --class otp")), 1)
	})
}
