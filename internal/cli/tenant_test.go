package cli

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/message"
	"github.com/weir/weir/internal/operate/admin"
	"github.com/weir/weir/internal/store"
	"github.com/weir/weir/sinks"
	"github.com/weir/weir/throttle"
)

func TestTenantShow(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set --default 10/s")
		p.fails("has had no message", "tenant show acme")
		p.ok("limit set acme --weight 2")
		fields := asJSON[map[string]any](p, "tenant show acme")
		for _, name := range []string{"backlog", "held", "oldest_seconds", "eta_seconds", "received", "delivered", "deferred", "dead"} {
			equal(t, name, fields[name], any(0.0))
		}
		equal(t, "the rest", fmt.Sprintln(fields["tenant"], fields["limit"], fields["waiting_on"]), "acme 10/s nothing\n")

		p.join()
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waiting("acme", 1010)}})
		got := asJSON[admin.Tenant](p, "tenant show acme")
		if got.Backlog != 1010 || got.Received != 1017 || got.OldestSeconds < 59 || got.OldestSeconds > 180 || *got.ETASeconds != 100 {
			t.Errorf("got %+v with ETA %v", got, *got.ETASeconds)
		}
		p.ok("limit set acme 101/s")
		equal(t, "ETA under the new limit", *asJSON[admin.Tenant](p, "tenant show acme").ETASeconds, 9)
		contains(t, p.ok("tenant show acme"), "1,010", "9s", "limit")

		p.commit(store.Commit{Leave: true})
		contains(t, p.ok("tenant show acme --json"), `"waiting_on": "owner"`, `"eta_seconds": null`)
	})
}

func TestPauses(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set --default 10/s")
		p.join()
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waiting("a", 50), waiting("b", 50)}})
		waits := func() (s string) {
			for _, tenant := range asJSON[[]admin.Tenant](p, "tenant list --sort name") {
				s += fmt.Sprintf("%s/%v ", tenant.WaitingOn, tenant.ETASeconds != nil)
			}
			return s
		}
		p.ok("tenant pause a")
		equal(t, "one paused", waits(), "pause/false limit/true ")
		p.ok("tenant pause --all")
		contains(t, p.ok("tenant resume b"), "no pause of its own", "still paused")
		equal(t, "all paused", waits(), "pause/false pause/false ")
		equal(t, "pool paused", asJSON[admin.Overview](p, "pool").Paused, true)
		contains(t, p.ok("tenant resume --all"), "by name: 1 tenant")
		p.ok("tenant resume a")
		equal(t, "resumed", waits(), "limit/true limit/true ")
	})
}

func TestPausesByPatternAndForATime(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.ok("limit set --default 10/s")
		p.join()
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waiting("a:campaign", 5), waiting("a:otp", 5), waiting("b:campaign", 5)}})
		paused := func() (names string) {
			for _, tenant := range asJSON[[]admin.Tenant](p, "tenant list --sort name") {
				names += when(tenant.Paused, tenant.Tenant+" ")
			}
			return names
		}
		p.ok("tenant pause --exact *:campaign")
		equal(t, "paused by one name", paused(), "")
		equal(t, "format", asJSON[admin.Overview](p, "pool").Format, 1)
		equal(t, "note", run(t.Context(), "tenant", "pause", "*:campaign").stderr, "")
		equal(t, "paused by pattern", paused(), "a:campaign b:campaign ")
		equal(t, "format", asJSON[admin.Overview](p, "pool").Format, 2)
		contains(t, run(t.Context(), "tenant", "pause", "*:Campaign").stderr, "no tenant that has had a message matches")
		equal(t, "resuming one", p.ok("tenant resume a:campaign"), "Tenant \"a:campaign\" had no pause of its own.\nStill paused by pattern: \"*:campaign\".\n")
		p.ok("limit apply --prune", p.file("rules.csv", "kind,limit\ndefault,10/s\n"))
		contains(t, p.ok("tenant show a:campaign"), `pattern "*:campaign"`)
		equal(t, "left by name", asJSON[admin.Pauses](p, "tenant resume *:campaign").TenantsPaused, 0)
		equal(t, "resumed", paused(), "")

		p.fails("is zero", "tenant pause a:otp --for 0")
		p.ok("tenant pause a:otp")
		until := asJSON[admin.Pauses](p, "tenant pause a:otp --for 2h").Until
		holds := asJSON[admin.Tenant](p, "tenant show a:otp").PausedBy
		if left := time.Until(until); left < 110*time.Minute || left > 121*time.Minute || len(holds) != 1 || !holds[0].Until.Equal(until) {
			t.Errorf("paused until %v by %+v", until, holds)
		}
		contains(t, p.ok("tenant resume a:otp"), "is resumed")
		equal(t, "resumed early", paused(), "")
	})
}

func TestAwkwardNames(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		names := []string{"a/b", ".", "..", "../pool", "100%", "%2F", "a b+c", "a&tenant=b", "a;b,c", "?#", "арбуз", "<script>", "x\x1b[2J\ny\tz"}
		p.join()
		var commit store.ShardCommit
		for i, name := range names {
			commit.Tenants = append(commit.Tenants, waiting(name, int64(i+1)))
		}
		p.commitShard(commit)
		for i, name := range names {
			limit := fmt.Sprintf("%d/s", i+1)
			p.ok("limit set", name, limit)
			if got := asJSON[admin.Tenant](p, "tenant show", name); got.Tenant != name || got.Limit != limit || got.Backlog != int64(i+1) {
				t.Errorf("%q: got %+v", name, got)
			}
		}
		list := p.ok("tenant list")
		contains(t, list, `x\x1b[2J\ny\tz`)
		equal(t, "lines", strings.Count(list, "\n"), len(names)+1)
		equal(t, "found", len(asJSON[[]admin.Tenant](p, "tenant list --search %")), 2)

		page := run(t.Context(), "tenant", "list", "--limit", "2", "--offset", "1")
		contains(t, page.stdout, "<script>", "арбуз")
		contains(t, page.stderr, "Showing 2 of 13")
		equal(t, "tenants with usage", len(asJSON[[]admin.Usage](p, "tenant usage --since 1h")), len(names))
		p.fails("cannot sort", "tenant list --sort size")
	})
}

func (p *pool) orders() []store.Order { return must(p.db.Orders(p.t.Context()))(p.t) }

func (p *pool) nextOrder() store.Order {
	p.eventually("order", func() bool { return len(p.orders()) > 0 })
	return p.orders()[0]
}

func TestPeekAndPurge(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.join()
		acme := waiting("acme", 30)
		acme.Status.Held, acme.Waits = 12, store.Waits(nil).With(64*time.Millisecond).With(131*time.Second)
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{acme}})
		contains(t, p.ok("tenant show acme"), "median 64ms, p90 2m11s, p99 2m11s, over the last 2 messages")
		small := &message.Message{Tenant: "acme", Subject: "events.sms", Body: []byte("hello\x1b")}
		large := &message.Message{Tenant: "acme", Origin: message.Origin{Offset: 2}, Body: []byte{0xff, 0}, ByReference: true}
		if err := p.db.PutBlob(t.Context(), large.Origin.ID(), message.Marshal(large)); err != nil {
			t.Fatal(err)
		}
		peek := p.background("tenant peek acme -n 2 --timeout 1m")
		order := p.nextOrder()
		equal(t, "order", order, store.Order{ID: order.ID, Kind: store.Peek, Tenant: "acme", Count: 2})
		p.commitShard(store.ShardCommit{Answers: []store.Answer{{Order: order.ID, Count: 2, Messages: message.Pack(message.Pack(nil, small), large)}}})
		contains(t, peek().stdout, "events.sms", `hello\x1b`, "(base64) /wA=")

		dryRun := p.background("tenant purge acme --dry-run --timeout 1m")
		order = p.nextOrder()
		equal(t, "kind", order.Kind, store.Count)
		p.commitShard(store.ShardCommit{Answers: []store.Answer{{Order: order.ID, Count: 40}}})
		contains(t, dryRun().stdout, "Would drop 40 messages")
		contains(t, p.ok("tenant purge acme --dry-run --timeout 1ms"), "Would drop 42 messages")
		p.fails("--yes", "tenant purge acme --timeout 1ms")
		equal(t, "orders", len(p.orders()), 0)
		purge := p.background("tenant purge acme --yes --timeout 1m")
		order = p.nextOrder()
		equal(t, "kind", order.Kind, store.Purge)
		p.commitShard(store.ShardCommit{Answers: []store.Answer{{Order: order.ID, Count: 40}}})
		contains(t, purge().stdout, "Dropped 40 messages")
	})
}

func TestFailingTenants(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.join()
		since := time.Now().Add(-2 * time.Hour).UTC().Truncate(time.Second)
		long, short := waiting("long", 9), waiting("short", 5)
		long.Status.FailingSince, long.Status.LastStatus, long.Status.Blocker = since, 503, "0a1b"
		short.Status.FailingSince = time.Now().Add(time.Minute) // by a clock that is ahead
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{long, short, waiting("well", 50)}})
		for flag, want := range map[string]string{"--failing": "long short ", "--failing=1h": "long ", "--failing=3h": "", "": "well long short "} {
			var names string
			for _, tenant := range asJSON[[]admin.Tenant](p, "tenant list "+flag) {
				names += tenant.Tenant + " "
			}
			equal(t, "listed with "+flag, names, want)
		}
		p.fails("no unit", "tenant list --failing=5")
		contains(t, p.ok("tenant list --failing"), moment(since), "503")
		contains(t, p.ok("tenant show long"), moment(since), "503", "message 0a1b")
		contains(t, p.ok("tenant show long --json"), `"failing_since": "`+moment(since), `"last_status": 503`, `"blocker": "0a1b"`)

		p.fails("has had no message", "tenant skip Long")
		for n, want := range []string{"Nothing was skipped", "Skipped 1 message"} {
			skip := p.background("tenant skip long --timeout 1m")
			order := p.nextOrder()
			equal(t, "order", order, store.Order{ID: order.ID, Kind: store.Skip, Tenant: "long"})
			p.commitShard(store.ShardCommit{Answers: []store.Answer{{Order: order.ID, Count: int64(n)}}})
			contains(t, skip().stdout, want)
		}
		p.ok("tenant resume long")
		order := p.nextOrder()
		equal(t, "order", order, store.Order{ID: order.ID, Kind: store.Wake, Tenant: "long"})
		equal(t, "format", asJSON[admin.Overview](p, "pool").Format, store.FirstFormat)
	})
}

func TestWhatIsLeftIsShownAndReset(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.join()
		p.ok("limit set acme 100/month fixed + 7/day log requests")
		p.ok("limit set --shared 9000/month fixed")
		limits, err := throttle.Parse("100/month fixed + 7/day log requests")
		equal(t, "error", err, nil)
		limiter, _ := throttle.New(limits)
		now := time.Now().UTC()
		limiter.Take(now, 30)
		acme := waiting("acme", 1)
		acme.Limiter, _ = limiter.MarshalBinary()
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{acme}})

		shown, nextMonth := asJSON[admin.Tenant](p, "tenant show acme").Limits, time.Date(now.Year(), now.Month()+1, 1, 0, 0, 0, 0, time.UTC)
		equal(t, "the budget", shown[0], admin.Quota{Limit: limits[0].String(), Remaining: 70, ResetsAt: nextMonth})
		equal(t, "requests left", shown[1].Remaining, 6)
		equal(t, "hours until they are back", shown[1].ResetsAt.Sub(now).Round(time.Hour), 24*time.Hour)
		contains(t, p.ok("tenant show acme"), "70 of 100/month", moment(nextMonth))
		contains(t, p.ok("pool"), "9,000 of 9000/month")
		p.ok("limit set --shared --class op* 500/min --concurrency 50 --adaptive")
		contains(t, p.ok("limit get --shared --class opus"), `9000/month`, `; 500/min, 50 in flight, adaptive for class "op*"`)
		equal(t, "caps of another class", len(asJSON[admin.Policy](p, "limit get acme --class haiku").Caps), 1)
		p.ok("limit set acme 500/month fixed")
		equal(t, "left of a raised budget", asJSON[admin.Tenant](p, "tenant show acme").Limits[0].Remaining, 470)

		p.fails("has had no message", "tenant reset Acme")
		p.fails("has no lane for class", "tenant reset acme --class ad")
		for n, want := range []string{"Nothing was reset", "Reset 1 limit"} {
			reset := p.background("tenant reset acme --timeout 1m")
			order := p.nextOrder()
			equal(t, "order", order, store.Order{ID: order.ID, Kind: store.Reset, Tenant: "acme"})
			p.commitShard(store.ShardCommit{Answers: []store.Answer{{Order: order.ID, Count: int64(n)}}})
			contains(t, reset().stdout, want)
		}
	})
}

func TestUnansweredPurgeIsWithdrawn(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.join()
		p.commitShard(store.ShardCommit{Tenants: []store.TenantCommit{waiting("acme", 42)}})
		p.fails("no worker answered", "tenant purge acme --yes --timeout 100ms")
		equal(t, "orders", len(p.orders()), 0)

		ctx, interrupt := context.WithCancel(t.Context())
		done := make(chan result)
		go func() { done <- run(ctx, "tenant", "purge", "acme", "--yes", "--timeout", "1m") }()
		p.nextOrder()
		interrupt()
		equal(t, "exit code", (<-done).code, 1)
		p.eventually("withdrawal", func() bool { return len(p.orders()) == 0 })
	})
}

func (p *pool) addDeadLetters() []admin.DeadLetter {
	p.join()
	m := message.Marshal(&message.Message{Subject: "events.sms", Body: []byte(`{"n":1}`), Headers: []sinks.Header{{Name: "Trace", Value: []byte("t1")}}})
	p.commitShard(store.ShardCommit{Dead: []store.DeadLetter{
		{Tenant: "a", At: time.Now().Add(-3 * time.Hour), Reason: "HTTP 422", Attempts: 1, Message: m},
		{Tenant: "a", At: time.Now(), Reason: "HTTP 500 \xff\x00\x1b", Attempts: 10, Message: m},
		{Tenant: "b", At: time.Now(), Reason: "HTTP 422", Attempts: 1, Message: m},
	}})
	return asJSON[[]admin.DeadLetter](p, "dlq list")
}

func TestDeadLetterFilters(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		all := p.addDeadLetters()
		ids := fmt.Sprint(all[0].ID, " ", all[1].ID)
		for filter, want := range map[string]int{"": 3, "--tenant a": 2, "--reason 422": 2, "--since 1h": 2, "--until 1h": 1, "--tenant a --reason 422 --since 1h": 0, ids: 2} {
			equal(t, "count with "+filter, len(asJSON[[]admin.DeadLetter](p, "dlq list "+filter)), want)
		}
		contains(t, p.ok("dlq list --json"), `"tenant": "a"`, `"reason": "HTTP 422"`, `"attempts": 10`)
		contains(t, p.ok(fmt.Sprint("dlq show ", all[1].ID)), `{"n":1}`, "Trace: t1", `\x00\x1b`)
		p.fails("no dead letter 999", "dlq show 999")
		p.fails("not before", "dlq list --since 1h --until 2h")

		p.fails("--all", "dlq delete")
		p.fails("--all", "dlq replay")
		p.fails("not both", "dlq delete --all --tenant a")
		p.fails("no dead letter 999", "dlq delete 999 "+ids)
		contains(t, p.ok("dlq delete --until 1h"), "Deleted 1 dead letter.")
		contains(t, p.ok("dlq delete --all"), "Deleted 2 dead letters.")
	})
}

func TestReplayWaitsForTheWorker(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.addDeadLetters()
		replay := p.background("dlq replay --tenant a --wait")
		var queued []store.Replay
		p.eventually("replays", func() bool {
			queued = must(p.db.Replays(t.Context(), 1<<20))(t)
			return len(queued) == 2
		})
		equal(t, "replaying", len(asJSON[[]admin.DeadLetter](p, "dlq list --replaying")), 2)
		if err := p.db.FinishReplays(t.Context(), queued[1].Serial); err != nil {
			t.Fatal(err)
		}
		r := replay()
		contains(t, r.stdout+r.stderr, "Queued 2 dead letters", "All are back")
		equal(t, "left", len(asJSON[[]admin.DeadLetter](p, "dlq list")), 1)

		p.ok("dlq replay --all")
		ctx, interrupt := context.WithTimeout(t.Context(), 600*time.Millisecond)
		defer interrupt()
		equal(t, "exit code while one is left", run(ctx, "dlq", "replay", "--all", "--wait").code, 1)
	})
}

func TestPoolShow(t *testing.T) {
	bothWays(t, func(t *testing.T, p *pool) {
		p.join()
		p.commit(store.Commit{
			Status: store.WorkerStatus{Problems: []string{"the delay log is full"}, Lag: &store.Lag{At: time.Now(), Source: 12, Inbox: []store.InboxLag{{Records: 3, OldestSeconds: 4}}}},
			Shards: []store.ShardCommit{{
				ShardState: store.ShardState{ShardSummary: store.ShardSummary{Backlog: 1500, Held: 2, Stalled: true}},
				Tenants:    []store.TenantCommit{waiting("acme", 1500)},
			}},
		})
		contains(t, p.ok("pool"), "nats:EVENTS", "12 messages in the source", "3 records", "1,500 messages of 1 tenant",
			"live, lead", "w1: the delay log is full", "cannot read on")
		got := asJSON[admin.Overview](p, "pool show")
		if got.Totals.Received != 1507 || got.Shards[0].Owner != int64(p.worker) || len(got.Workers[0].Shards) != 1 {
			t.Errorf("got %+v", got)
		}
	})
}
